//! `lakefeed demo` lands sample topics from an embedded broker, and shows what it wrote.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;

use crate::config::Config;
use crate::lake::{DEAD_LETTERS, DeadLetter, Lake, reader};
use crate::pipeline::consume;
use crate::source::demo::{self, PRODUCTS};
use crate::source::kafka::embedded::Broker;
use crate::storage::found;

const ROWS_SHOWN: usize = 3;

/// Land sample Debezium and OData topics from an embedded broker, and show the result
///
/// It is the pipeline of `run`, and needs no server. A second time into the same lake it finds every message committed,
/// and lands nothing.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed demo
  lakefeed demo --lake ./lake && lakefeed ddl --lake ./lake")]
pub(crate) struct Args {
    /// Where to land them; by default a new temporary directory, which is kept
    #[arg(long, value_name = "DIR")]
    lake: Option<PathBuf>,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let lake = match args.lake {
        Some(directory) => directory,
        None => tempfile::Builder::new()
            .prefix("lakefeed-demo-")
            .tempdir()?
            .keep(),
    };
    let broker = Broker::start()?;
    // A new broker gives its topics new ids, so a second demo into the same lake would take them for re-created.
    broker.hide_topic_ids();
    let count = demo::fill(&broker)?;
    let settings = settings(
        broker.address(),
        lake.to_str().context("--lake must be UTF-8")?,
    );
    eprintln!(
        "An embedded broker holds {count} messages, one of them cut off. The settings:\n\n{settings}"
    );
    let config = Config::parse("the demo's settings", &settings)?;
    super::block_on(async {
        let pipeline = config.pipeline()?;
        let lake = pipeline.lake.clone();
        consume::run(
            pipeline,
            config.metrics.health(),
            consume::RunMode::UntilEnd,
            std::future::pending(),
        )
        .await?;
        show(&lake).await
    })
}

fn settings(brokers: &str, lake: &str) -> String {
    let lake = toml::Value::from(lake.replace('$', "$$"));
    format!(
        r#"name = "demo"
kafka.brokers = "{brokers}"
lake.url = {lake}

[[stream]]
topics = ["shop.public.*"]
input = "debezium"
table = "{{table}}"

[[stream]]
topics = ["{PRODUCTS}"]
input = "odata"
table = "products"
format = "json"
"#
    )
}

async fn show(lake: &Lake) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    for table in ["orders", "products", DEAD_LETTERS] {
        let mut first_rows = Vec::new();
        writeln!(out)?;
        for (file, size) in found(lake.root().join(table).walk().await)?
            .into_iter()
            .flatten()
        {
            let mut count = 0;
            reader::each_line(&file, |line| {
                count += 1;
                if first_rows.len() < ROWS_SHOWN {
                    first_rows.push(match table {
                        DEAD_LETTERS => describe(&DeadLetter::parse(line, &file)?),
                        _ => String::from_utf8_lossy(line).into_owned(),
                    });
                }
                Ok(())
            })?;
            writeln!(out, "{file}  (rows: {count}, bytes: {size})")?;
        }
        for row in &first_rows {
            writeln!(out, "  {row}")?;
        }
    }
    Ok(writeln!(
        out,
        "\nTo query these tables from Hive or Spark: lakefeed ddl --lake {}",
        lake.root()
    )?)
}

fn describe(letter: &DeadLetter<'_>) -> String {
    let topic = letter.topic.as_deref().unwrap_or_default();
    format!(
        "{topic}, offset {}: {}",
        letter.offset.unwrap_or_default(),
        letter.detail
    )
}
