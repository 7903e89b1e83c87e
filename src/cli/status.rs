use std::io::Write;
use std::path::PathBuf;

use jiff::Timestamp;

use super::grid;
use super::grid::or_dash;
use super::report::Report;
use crate::config::Config;
use crate::error::{ErrorKind, OrKind, Service};
use crate::inspect::status;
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
pub struct Args {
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

pub fn execute(args: Args) -> anyhow::Result<()> {
    let (topics, outcome) = super::block_on(gather(&args))?;
    let mut out = Report;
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
        let rows = rows.map(|(topic, it)| {
            [
                name(topic),
                it.partition.to_string(),
                or_dash(it.committed),
                or_dash(it.end),
                or_dash(it.lag),
                time(it.watermark),
            ]
        });
        grid::print(
            &mut out,
            ["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "WATERMARK"],
            &rows.collect::<Vec<_>>(),
        )?;
    } else {
        let rows = topics.iter().map(|it| {
            let committed = it
                .partitions
                .iter()
                .filter_map(|partition| partition.committed)
                .reduce(|sum, next| sum + next);
            let (rows, dead_letters) = (it.rows.to_string(), it.dead_letters.to_string());
            [
                name(it),
                or_dash(committed),
                or_dash(it.lag),
                rows,
                dead_letters,
                or_dash(it.last_commit.map(ago)),
                time(it.watermark),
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

/// With Kafka down, what the lake knows is still worth showing before the error.
async fn gather(args: &Args) -> anyhow::Result<(Vec<TopicStatus>, anyhow::Result<()>)> {
    if let Some(path) = &args.config {
        let pipeline = Config::load(path)?.pipeline()?;
        let (mut topics, outcome) = match status::of_pipeline(&pipeline).await {
            Ok(topics) => (topics, Ok(())),
            Err(error)
                if matches!(
                    ErrorKind::of(&error),
                    ErrorKind::Unavailable(Service::Lake)
                        | ErrorKind::StorageRefused
                        | ErrorKind::DamagedState
                ) =>
            {
                return Err(error);
            }
            Err(error) => (
                status::of_lake(&pipeline.lake, &pipeline.name).await?,
                Err(error),
            ),
        };
        status::add_notices(
            &pipeline.lake,
            &format!("-c {}", pipeline.file),
            &mut topics,
        )
        .await?;
        return Ok((topics, outcome));
    }
    let lake = Lake::open(&lake::Settings::new(args.lake.clone().unwrap_or_default()))
        .or_kind(ErrorKind::Usage)?;
    lake.root()
        .stat()
        .await
        .map_err(crate::error::Error::from)?;
    let mut topics = Vec::new();
    for pipeline in lake.pipelines().await? {
        topics.extend(status::of_lake(&lake, &pipeline).await?);
    }
    status::add_notices(&lake, &format!("--lake {}", lake.root()), &mut topics).await?;
    Ok((topics, Ok(())))
}

fn ago(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7_200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3_600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}
