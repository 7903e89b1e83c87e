//! `lakefeed ddl` prints the SQL that declares the lake.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;

use super::args::one_of;
use crate::catalog::{DdlOptions, SqlDialect, ddl};
use crate::config::Config;
use crate::error::{ErrorKind, OrKind};
use crate::lake;
use crate::lake::Lake;

const EXAMPLES: &str = "\
Examples:
  lakefeed ddl -c shop.toml > shop.sql && beeline -f shop.sql
  lakefeed ddl --lake hdfs://namenode:8020/lake --dialect spark --table orders";

/// Print the SQL for the lake's tables, their partitions and views
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The settings file
    #[arg(short, long, value_name = "FILE", required_unless_present = "lake")]
    config: Option<PathBuf>,
    /// The lake: a directory or an hdfs:// URL
    #[arg(long, value_name = "URL")]
    lake: Option<String>,
    /// The engine that will run it [default: hive.dialect, else hive]
    #[arg(long, value_parser = one_of::<SqlDialect>())]
    dialect: Option<SqlDialect>,
    /// Put everything in this database [default: hive.database, else the session's]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Only this table; repeat it for several
    #[arg(long = "table", value_name = "NAME")]
    tables: Vec<String>,
    /// Drop and declare each table again, so that it takes new columns. An external table's files stay
    #[arg(long)]
    replace: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let configured = config.as_ref().map(Config::lake).transpose()?.cloned();
    let mut settings = configured.unwrap_or_else(|| lake::Settings::new(""));
    settings.url = args.lake.unwrap_or(settings.url);
    let lake = Lake::open(&settings).or_kind(ErrorKind::Settings)?;

    let hive = config.and_then(|config| config.hive);
    let options = DdlOptions {
        dialect: args
            .dialect
            .or(hive.as_ref().map(|hive| hive.dialect))
            .unwrap_or_default(),
        database: args.database.or(hive.map(|hive| hive.database)),
        tables: args.tables,
        replace: args.replace,
    };
    let statements = super::runtime()?.block_on(ddl(&lake, &options))?;
    ensure!(
        !statements.is_empty(),
        "{} has no tables yet; they appear with the first commit",
        lake.root()
    );
    Ok(writeln!(io::stdout(), "{};", statements.join(";\n\n"))?)
}
