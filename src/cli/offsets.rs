//! `lakefeed offsets` shows a plan for moving offsets, asks, and carries it out.

use std::io::{self, Write};

use super::args::{ConfigFile, TopicArgs, confirm};
use super::grid;
use super::grid::or_dash;
use super::stdout::LenientStdout;
use super::time::parse_time;
use crate::error::ErrorKind;
use crate::inspect::pick_topics;
use crate::pipeline::offsets;
use crate::pipeline::offsets::{OffsetPlan, OffsetTarget};

/// Choose where topics go on from
///
/// It shows the plan, with the offsets that would land twice or never, and then asks. Members may keep running: they
/// notice within seconds, drop what they have not committed, and go on from the new offsets.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed offsets -c shop.toml --to group:connect-hdfs-sink     Take over from Kafka Connect
  lakefeed offsets -c shop.toml --topic shop.public.orders --to 2024-03-01T00:00:00Z
  lakefeed offsets -c shop.toml --topic shop.public.orders --partition 2 --to 41000 --yes
  lakefeed offsets -c shop.toml --accept-gap                     Go on after retention has removed messages")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    topics: TopicArgs,
    /// Only this partition; may be given several times
    #[arg(long = "partition", value_name = "NUMBER", requires = "names")]
    partitions: Vec<i32>,
    /// earliest, latest, an offset, a time or an age like 2h, or group:NAME for a consumer group's offsets
    #[arg(long, value_name = "PLACE", value_parser = parse_target, required_unless_present = "accept_gap")]
    to: Option<OffsetTarget>,
    /// Skip the messages that retention has removed
    #[arg(long, conflicts_with = "to")]
    accept_gap: bool,
    /// Do not ask. Without it and without a terminal, only the plan is shown
    #[arg(short, long)]
    yes: bool,
}

fn parse_target(text: &str) -> Result<OffsetTarget, String> {
    if text.eq_ignore_ascii_case("earliest") {
        return Ok(OffsetTarget::Earliest);
    }
    if text.eq_ignore_ascii_case("latest") {
        return Ok(OffsetTarget::Latest);
    }
    if let Some(group) = text.strip_prefix("group:")
        && !group.is_empty()
    {
        return Ok(OffsetTarget::Group(group.to_owned()));
    }
    if let Ok(offset @ 0..) = text.parse() {
        return Ok(OffsetTarget::Offset(offset));
    }
    parse_time(text)
        .map(OffsetTarget::Time)
        .map_err(|time| format!("write earliest, latest, an offset or group:NAME; or {time}"))
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let target = args.to.unwrap_or(OffsetTarget::PastGap);
    super::block_on(async {
        let pipeline = config.pipeline()?;
        let mut plans = Vec::new();
        for (topic, mut partitions) in pick_topics(&pipeline, &args.topics.names).await? {
            if let Some(partition) = args
                .partitions
                .iter()
                .find(|partition| !partitions.contains(partition))
            {
                return Err(
                    ErrorKind::Usage.because(format_args!("{topic} has no partition {partition}"))
                );
            }
            partitions.retain(|partition| {
                args.partitions.is_empty() || args.partitions.contains(partition)
            });
            plans.push(offsets::plan(&pipeline, &topic, &partitions, &target).await?);
        }
        plans.retain(|plan| !plan.moves.is_empty());
        if plans.is_empty() {
            eprintln!("There is nothing to move.");
            return Ok(());
        }
        show(&plans)?;
        if !args.yes && !confirm()? {
            eprintln!("Nothing was changed. Add --yes to carry out this plan.");
            return Ok(());
        }
        for plan in &plans {
            plan.apply(&pipeline).await?;
        }
        eprintln!("Done.");
        Ok(())
    })
}

fn show(plans: &[OffsetPlan]) -> io::Result<()> {
    let mut out = LenientStdout;
    let moves = || {
        plans.iter().flat_map(|plan| {
            plan.moves
                .iter()
                .map(move |(partition, step)| (plan, partition, step))
        })
    };
    let rows = moves().map(|(plan, partition, step)| {
        let [repeated, skipped] =
            [step.repeated(), step.skipped()].map(|count| or_dash(step.from.and(Some(count))));
        [
            plan.topic.clone(),
            partition.to_string(),
            or_dash(step.from),
            step.to.to_string(),
            repeated,
            skipped,
        ]
    });
    grid::print(
        &mut out,
        ["TOPIC", "PARTITION", "FROM", "TO", "DUPLICATES", "GAP"],
        &rows.collect::<Vec<_>>(),
    )?;
    let repeated: i64 = moves().map(|(.., step)| step.repeated()).sum();
    let skipped: i64 = moves().map(|(.., step)| step.skipped()).sum();
    writeln!(out)?;
    if moves().any(|(.., step)| step.from.is_some()) {
        writeln!(
            out,
            "{repeated} offsets would land a second time, and {skipped} would never land."
        )?;
    }
    for plan in plans {
        if plan.is_recreated {
            writeln!(
                out,
                "{} was re-created, so the old topic's offsets are forgotten.",
                plan.topic
            )?;
        } else if plan.moves.values().any(|step| step.from.is_none()) {
            let unknown = plan.moves.values().filter(|step| step.from.is_none());
            let before: i64 = unknown.map(|step| step.to - step.first).sum();
            writeln!(
                out,
                "{} has no commit log to tell what has landed; {before} offsets would not be read.",
                plan.topic
            )?;
        }
    }
    Ok(())
}
