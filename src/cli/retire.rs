//! `lakefeed retire` shows which rows a truncate would retire, asks, and commits it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;

use super::args::confirm;
use super::batch::{destination, open_lake};
use super::stdout::LenientStdout;
use super::time::parse_past_time;
use crate::config;
use crate::config::Config;
use crate::error::ErrorKind;
use crate::inspect::compare;
use crate::normalize::InputKind;
use crate::pipeline::convert::{Inputs, Setup, counted};
use crate::pipeline::retire::Retirement;

/// Retire the current rows that a new full snapshot did not repeat
///
/// It shows how many current rows were last sent before the time, and then asks. No file is changed: the table gains
/// one `truncate` row at that time. Members may keep running.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  lakefeed retire -c shop.toml --table orders --before 2024-03-01T02:00:00Z")]
pub(crate) struct Args {
    /// The settings file
    #[arg(short, long, value_name = "FILE", required_unless_present = "lake")]
    config: Option<PathBuf>,
    /// The lake: a directory or an hdfs:// URL
    #[arg(long, value_name = "URL")]
    lake: Option<String>,
    /// The table, by its name in the lake
    #[arg(long, value_name = "NAME")]
    table: String,
    /// When the snapshot began, as `lakefeed status` shows it
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    before: i64,
    /// Do not ask. Without it and without a terminal, only the plan is shown
    #[arg(short, long)]
    yes: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let runtime = super::runtime()?;
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let lake = open_lake(args.lake.as_deref(), config.as_ref())?;
    let lake = lake.ok_or_else(|| {
        ErrorKind::Usage.because("the settings name no lake; give one with --lake")
    })?;
    // A truncate has no columns, so none of a stream's keys bear on it.
    let stream = config::stream(None, Some(&args.table), Some(InputKind::Records), &[])?;
    let setup = Setup::new(stream, None, runtime.handle())?;
    let plan = Retirement::plan(&setup, &lake, args.before)?;
    let files = Inputs::under(&lake.root().join(&plan.table.name), runtime.handle())?;
    let rows = compare::count_current(&files, &plan.table, args.before)
        .with_context(|| format!("cannot read table {}", plan.table.name))?;
    let all = counted(rows.all, "current row");
    let older = rows.older;
    let time = Timestamp::from_millisecond(args.before)?;
    writeln!(
        LenientStdout,
        "{} has {all}. {older} of them were last sent before {time}, and would be retired.",
        args.table
    )?;
    if !args.yes && !confirm()? {
        eprintln!("Nothing was changed. Add --yes to carry out this plan.");
        return Ok(());
    }
    plan.carry_out(&setup, &destination(config.as_ref(), lake))?;
    eprintln!("Done.");
    Ok(())
}
