//! `lakefeed audit` prints the result of an audit.

use std::io::{self, Write};

use super::args::{ConfigFile, TopicArgs};
use super::grid;
use super::stdout::LenientStdout;
use super::time::parse_time;
use crate::inspect::audit::{OffsetRanges, audit};
use crate::inspect::pick_topics;

const RANGES_SHOWN: usize = 20;

/// Show that each committed offset is in the lake once, is a dead letter, or gives no row
///
/// It reads again what Kafka still holds, and all the files of the topics' tables. It goes by the meta columns, so
/// compacted files are fine. It exits with 1, and lists the offsets, if any is missing or doubled.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed audit -c shop.toml
  lakefeed audit -c shop.toml --topic shop.public.orders --since 7d")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    topics: TopicArgs,
    /// Leave out messages and rows from before this time or age, such as those that you have expired
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let audits = super::block_on(async {
        let pipeline = config.pipeline()?;
        audit(
            &pipeline,
            &pick_topics(&pipeline, &args.topics.names).await?,
            args.since,
        )
        .await
    })?;
    let mut out = LenientStdout;
    let rows = audits
        .iter()
        .filter(|(_, audit)| audit.obstacle.is_none())
        .map(|(topic, audit)| {
            let [landed, dead_letters, without_rows] =
                [audit.landed, audit.dead_letters, audit.without_rows]
                    .map(|count| count.to_string());
            [
                topic.clone(),
                landed,
                dead_letters,
                without_rows,
                audit.missing.count().to_string(),
                audit.doubled.count().to_string(),
            ]
        });
    grid::print(
        &mut out,
        [
            "TOPIC",
            "LANDED",
            "DEAD LETTERS",
            "NO ROW",
            "MISSING",
            "DOUBLED",
        ],
        &rows.collect::<Vec<_>>(),
    )?;
    let mut failed = 0;
    for (topic, audit) in &audits {
        print_ranges(&mut out, topic, "missing", &audit.missing)?;
        print_ranges(&mut out, topic, "doubled", &audit.doubled)?;
        print_ranges(
            &mut out,
            topic,
            "left out without --since, as a truncated log or a deleted topic used them too",
            &audit.ambiguous,
        )?;
        if let Some(obstacle) = &audit.obstacle {
            writeln!(out, "{topic} cannot be audited: {obstacle}")?;
        }
        if audit.missing.count() + audit.doubled.count() > 0 || audit.obstacle.is_some() {
            failed += 1;
        }
    }
    anyhow::ensure!(
        failed == 0,
        "{failed} of {} topics did not pass",
        audits.len()
    );
    Ok(())
}

fn print_ranges(
    out: &mut impl Write,
    topic: &str,
    what: &str,
    ranges: &OffsetRanges,
) -> io::Result<()> {
    for (partition, ranges) in &ranges.0 {
        let shown = ranges
            .iter()
            .take(RANGES_SHOWN)
            .map(|range| match range.end - 1 {
                last if last == range.start => last.to_string(),
                last => format!("{} to {last}", range.start),
            });
        let hidden = ranges.len().saturating_sub(RANGES_SHOWN);
        let more = (hidden > 0).then(|| format!("and {hidden} more ranges"));
        writeln!(
            out,
            "{topic}, partition {partition}, {what}: {}",
            shown.chain(more).collect::<Vec<_>>().join(", ")
        )?;
    }
    Ok(())
}
