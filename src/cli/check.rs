use std::fmt::Display;
use std::io::{self, Write};

use super::args::{ConfigFile, Topics};
use super::report::Report;
use crate::config::Config;
use crate::error::{ErrorKind, Service};
use crate::inspect::pick_topics;
use crate::inspect::preview::{TopicPreview, preview};
use crate::lake;
use crate::lake::Lake;
use crate::pipeline::{Pipeline, StreamSettings, rules};
use crate::storage::{FileAccess, found};

/// Validate the settings, probe each service, and preview the tables
///
/// It reads a sample of each topic, and shows the columns, paths and first rows that it would give. It lands no data
/// and moves no offset.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed check -c shop.toml
  lakefeed check -c shop.toml --topic shop.public.orders --messages 10000
  lakefeed check -c shop.toml --offline")]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    topics: Topics,
    /// How many messages of each topic to read
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    messages: u32,
    /// Validate the settings only, and call no service
    #[arg(long)]
    offline: bool,
}

/// The findings so far. The first failure decides the exit code.
#[derive(Default)]
struct Findings {
    failures: Vec<anyhow::Error>,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let (config, mut findings) = (args.config.load()?, Findings::default());
    super::block_on(examine(&args, &config, &mut findings))?;
    let (count, Some(first)) = (
        findings.failures.len(),
        findings.failures.into_iter().next(),
    ) else {
        return Ok(());
    };
    Err(if count == 1 {
        first
    } else {
        first.context(format!("{count} checks failed, the first"))
    })
}

async fn examine(args: &Args, config: &Config, findings: &mut Findings) -> anyhow::Result<()> {
    let pipeline = config.pipeline()?;
    if args.offline {
        // What `schema` names decides whether the other keys make sense.
        for stream in pipeline
            .streams
            .iter()
            .filter(|stream| stream.schema.is_none())
        {
            rules::compile(stream, stream.normalizing())?;
        }
        return Ok(findings.note("settings", Ok(&pipeline.file))?);
    }
    let streams = async {
        for stream in &pipeline.streams {
            rules::prepare(stream, pipeline.registry.as_deref()).await?;
        }
        Ok(&pipeline.file)
    };
    let registry = async {
        let (registry, settings) = pipeline.registry.as_ref().zip(config.registry.as_ref())?;
        Some(
            registry
                .count_subjects()
                .await
                .map(|count| format!("{}, {count} subjects", settings.url)),
        )
    };
    let metastore = async {
        let probed = crate::catalog::probe(pipeline.hive.as_ref()?).await;
        Some(
            probed
                .map(|()| "it answers")
                .map_err(|error| ErrorKind::Unavailable(Service::Metastore).wrap(error)),
        )
    };
    let (streams, kafka, registry, lake, metastore) = tokio::join!(
        streams,
        probe_kafka(&pipeline),
        registry,
        probe_lake(&pipeline.lake),
        metastore
    );
    findings.note("settings", streams)?;
    findings.note("kafka", kafka)?;
    registry.map_or(Ok(()), |outcome| findings.note("registry", outcome))?;
    findings.note("lake", lake)?;
    findings.note("spill", probe_spill(config.lake()?))?;
    let can_preview = findings.failures.is_empty();
    metastore.map_or(Ok(()), |outcome| findings.note("metastore", outcome))?;
    if !can_preview {
        return Ok(());
    }
    let preview = preview(
        &pipeline,
        &pick_topics(&pipeline, &args.topics.names).await?,
        args.messages,
    )
    .await?;
    for (topic, mut preview) in preview.topics {
        let faults = std::mem::take(&mut preview.faults);
        show(&pipeline, &topic, &preview)?;
        faults
            .into_iter()
            .try_for_each(|fault| findings.note(&topic, Err::<&str, _>(fault)))?;
    }
    // A column of a topic that was left out has had no chance to match.
    let faults = preview
        .faults
        .into_iter()
        .filter(|_| args.topics.names.is_empty());
    Ok(faults
        .into_iter()
        .try_for_each(|fault| findings.note("settings", Err::<&str, _>(fault)))?)
}

impl Findings {
    fn note(&mut self, subject: &str, outcome: anyhow::Result<impl Display>) -> io::Result<()> {
        match outcome {
            Ok(detail) => writeln!(Report, "ok      {subject:<9} {detail}"),
            Err(error) => {
                writeln!(Report, "FAILED  {subject:<9} {error:#}")?;
                self.failures.push(error);
                Ok(())
            }
        }
    }
}

async fn probe_kafka(pipeline: &Pipeline) -> anyhow::Result<String> {
    let all = pipeline.cluster.topics().await?;
    for stream in &pipeline.streams {
        let is_missing = |name: &&String| !name.contains(['*', '?']) && !all.contains_key(*name);
        // A glob is no mistake if other streams have taken all of its topics.
        let is_matched = |topic: &String| {
            StreamSettings::reader_of(std::slice::from_ref(stream), topic).is_some()
        };
        let missing = stream.topics.iter().find(is_missing).or_else(|| {
            stream
                .topics
                .first()
                .filter(|_| !all.keys().any(is_matched))
        });
        if let Some(name) = missing {
            let nearest = crate::lists::nearest(name, all.keys().map(String::as_str));
            let hint = nearest
                .map(|topic| format!("; did you mean `{topic}`?"))
                .unwrap_or_default();
            return Err(ErrorKind::Settings.because(format_args!(
                "{}: no topic matches `{name}`{hint}",
                stream.place
            )));
        }
    }
    let matching = all
        .keys()
        .filter(|topic| pipeline.stream_of(topic).is_some())
        .count();
    Ok(format!(
        "{}, {matching} of {} topics",
        pipeline.kafka.brokers.join(","),
        all.len()
    ))
}

/// Makes and removes one hidden directory in the lake, or where the lake would be made.
async fn probe_lake(lake: &Lake) -> anyhow::Result<String> {
    let probe = async {
        let mut home = lake.root().clone();
        while found(home.stat().await)?.is_none() {
            let Some(parent) = home.parent() else { break };
            home = parent;
        }
        let probe = home.join(&format!(
            ".lakefeed-check-{}",
            uuid::Uuid::new_v4().simple()
        ));
        probe.make_directory(&FileAccess::default()).await?;
        probe.delete().await?;
        Ok::<_, crate::error::Error>(if home.path() == lake.root().path() {
            "writable"
        } else {
            "will be created"
        })
    };
    match probe.await.map_err(anyhow::Error::new) {
        Ok(state) => Ok(format!("{}, {state}", lake.root())),
        Err(error) => Err(ErrorKind::Settings.wrap(error)),
    }
}

fn probe_spill(settings: &lake::Settings) -> anyhow::Result<String> {
    let directory = settings
        .spill_dir
        .clone()
        .unwrap_or_else(std::env::temp_dir);
    let existing = directory
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(".".as_ref());
    match tempfile::tempfile_in(existing) {
        Ok(_) => Ok(format!("{}, writable", directory.display())),
        Err(error) => Err(ErrorKind::Settings.because(format_args!(
            "cannot write to {}: {error}; set `lake.spill_dir`",
            directory.display()
        ))),
    }
}

fn show(pipeline: &Pipeline, topic: &str, preview: &TopicPreview) -> io::Result<()> {
    let mut out = Report;
    writeln!(
        out,
        "\ntopic {topic}: {} messages read, {} rejected",
        preview.messages, preview.rejected
    )?;
    preview
        .rejections
        .iter()
        .try_for_each(|rejection| writeln!(out, "  rejected: {rejection}"))?;
    for (name, it) in &preview.tables {
        let key = if it.table.key.is_empty() {
            "no key".into()
        } else {
            format!("key {}", it.table.key.join(", "))
        };
        writeln!(out, "  table {name}, {key}")?;
        let fields = it.table.schema.source_fields();
        let width = fields
            .iter()
            .map(|field| field.name.len())
            .max()
            .unwrap_or(0);
        fields
            .iter()
            .try_for_each(|field| writeln!(out, "    {:width$}  {}", field.name, field.slot.ty))?;
        it.paths
            .iter()
            .try_for_each(|path| writeln!(out, "  {}/{path}", pipeline.lake.root()))?;
        it.rows
            .iter()
            .try_for_each(|row| writeln!(out, "    {row}"))?;
        it.warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "  warning: {warning}"))?;
    }
    Ok(())
}
