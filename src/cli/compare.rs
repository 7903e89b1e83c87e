//! `lakefeed compare` prints how two sets of files differ.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;

use super::stdout::LenientStdout;
use crate::config::Config;
use crate::inspect::compare::{CompareOptions, compare};
use crate::pipeline::convert::Inputs;

const EXAMPLES: &str = "\
A side with meta columns is first folded to its current rows. Exits with 0 if the sides are the same, else 1.

Example:
  lakefeed compare hdfs:///lake/orders hdfs:///sqoop/orders --key id";

/// Tell whether two sets of Avro or JSON files have the same columns and rows
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A file or directory, local or hdfs://
    a: String,
    /// The same for the other side
    b: String,
    /// The column that identifies a row; repeat it or use commas for several
    #[arg(long, required = true, value_name = "COL", value_delimiter = ',')]
    key: Vec<String>,
    /// Leave a column out of the comparison
    #[arg(long, value_name = "COL", value_delimiter = ',')]
    ignore: Vec<String>,
    /// How many rows to show of each kind of difference; 0 keeps all values out of the report
    #[arg(long, default_value_t = 5, value_name = "N")]
    examples: usize,
    /// Take how to reach HDFS from this settings file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let runtime = super::runtime()?;
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let hdfs = config
        .as_ref()
        .map(Config::lake)
        .transpose()?
        .map(|lake| lake.hdfs.clone())
        .unwrap_or_default();
    let find = |side: String| {
        let mut inputs = Inputs::find(&[side], &hdfs, runtime.handle())?;
        inputs.keep_pipes().map(|()| inputs)
    };
    let a = find(args.a)?;
    let b = find(args.b)?;
    let report = compare(
        [&a, &b],
        &CompareOptions {
            key: args.key,
            ignore: args.ignore,
            examples: args.examples,
        },
    )?;
    write!(LenientStdout, "{report}")?;
    ensure!(report.is_same(), "the two sides differ");
    Ok(())
}
