//! `lakefeed status` prints where each topic stands.

use std::io::Write;
use std::path::PathBuf;

use jiff::Timestamp;

use super::grid;
use super::grid::or_dash;
use super::stdout::LenientStdout;
use crate::config::Config;
use crate::error::{ErrorKind, OrKind};
use crate::inspect::overview::Overview;
use crate::inspect::status::TopicStatus;
use crate::lake;
use crate::lake::Lake;

/// Show each topic's committed offsets, lag, last commit, watermark and dead letters
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed status -c shop.toml
  lakefeed status -c shop.toml --json | jq '.[] | {topic, lag}'
  lakefeed status --lake hdfs://namenode:8020/lake --partitions")]
pub(crate) struct Args {
    /// The settings file
    #[arg(short, long, value_name = "FILE", required_unless_present = "lake")]
    config: Option<PathBuf>,
    /// Show every pipeline of this lake, without asking Kafka for the lag
    #[arg(long, value_name = "URL", conflicts_with = "config")]
    lake: Option<String>,
    /// One line for each partition
    #[arg(long)]
    partitions: bool,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let Overview {
        topics,
        kafka_error,
    } = super::block_on(gather(&args))?;
    let outcome = kafka_error.map_or(Ok(()), Err);
    let mut out = LenientStdout;
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&topics)?)?;
        return outcome;
    }
    let name = |status: &TopicStatus| match args.lake {
        Some(_) => format!("{}/{}", status.pipeline, status.topic),
        None => status.topic.clone(),
    };
    let time = |time: Option<Timestamp>| or_dash(time.map(|time| format!("{time:.0}")));
    if args.partitions {
        let rows = topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(move |partition| (topic, partition))
        });
        let rows = rows.map(|(topic, status)| {
            [
                name(topic),
                status.partition.to_string(),
                or_dash(status.committed),
                or_dash(status.end),
                or_dash(status.lag),
                time(status.watermark),
            ]
        });
        grid::print(
            &mut out,
            ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "WATERMARK"],
            &rows.collect::<Vec<_>>(),
        )?;
    } else {
        let rows = topics.iter().map(|status| {
            let committed = status
                .partitions
                .iter()
                .filter_map(|partition| partition.committed)
                .reduce(|sum, next| sum + next);

            [
                name(status),
                or_dash(committed),
                or_dash(status.lag),
                status.rows.to_string(),
                status.dead_letters.to_string(),
                or_dash(status.last_commit.map(ago)),
                time(status.watermark),
            ]
        });
        let head = [
            "TOPIC",
            "COMMITTED",
            "LAG",
            "ROWS",
            "DEAD LETTERS",
            "LAST COMMIT",
            "WATERMARK",
        ];
        grid::print(&mut out, head, &rows.collect::<Vec<_>>())?;
    }
    for status in &topics {
        for remark in status.problem.iter().chain(&status.notices) {
            writeln!(out, "\n{}: {remark}", name(status))?;
        }
    }
    outcome
}

async fn gather(args: &Args) -> anyhow::Result<Overview> {
    if let Some(path) = &args.config {
        return Overview::of_pipeline(&Config::load(path)?.pipeline()?).await;
    }
    let settings = lake::Settings::new(args.lake.clone().unwrap_or_default());
    Overview::of_lake(&Lake::open(&settings).or_kind(ErrorKind::Usage)?).await
}

fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7_200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3_600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}
