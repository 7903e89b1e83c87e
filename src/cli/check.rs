//! `lakefeed check` prints the outcome of each probe, and a preview of the tables.

use std::fmt::Display;
use std::io::{self, Write};

use super::args::{ConfigFile, TopicArgs};
use super::stdout::LenientStdout;
use crate::config::Config;
use crate::inspect::check::{self, Probe};
use crate::inspect::pick_topics;
use crate::inspect::preview::{TopicPreview, preview};
use crate::pipeline::Pipeline;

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
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    topics: TopicArgs,
    /// How many messages of each topic to read
    #[arg(long, value_name = "COUNT", default_value_t = 1000)]
    messages: u32,
    /// Validate the settings only, and call no service
    #[arg(long)]
    offline: bool,
}

/// Prints the outcome of each check, and keeps the failures. The first of them decides the exit code.
#[derive(Default)]
struct Findings {
    failures: Vec<anyhow::Error>,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let mut findings = Findings::default();
    super::block_on(examine(&args, &config, &mut findings))?;
    let count = findings.failures.len();
    match findings.failures.into_iter().next() {
        None => Ok(()),
        Some(only) if count == 1 => Err(only),
        Some(first) => Err(first.context(format!("{count} checks failed, the first"))),
    }
}

async fn examine(args: &Args, config: &Config, findings: &mut Findings) -> anyhow::Result<()> {
    let pipeline = config.pipeline()?;
    if args.offline {
        check::compile_streams(&pipeline)?;
        return Ok(findings.note("settings", Ok(&pipeline.file))?);
    }
    let probes = check::probe_all(&pipeline, config.registry.as_ref(), config.lake()?).await;
    let can_preview = !probes.iter().any(Probe::prevents_preview);
    for probe in probes {
        findings.note(probe.subject.into(), probe.outcome)?;
    }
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
        for fault in faults {
            findings.fail(&topic, fault)?;
        }
    }
    // These are column rules that matched nothing. If topics were left out, the columns may be in those.
    if args.topics.names.is_empty() {
        for fault in preview.faults {
            findings.fail("settings", fault)?;
        }
    }
    Ok(())
}

impl Findings {
    fn note(&mut self, subject: &str, outcome: anyhow::Result<impl Display>) -> io::Result<()> {
        match outcome {
            Ok(detail) => writeln!(LenientStdout, "ok      {subject:<9} {detail}"),
            Err(error) => self.fail(subject, error),
        }
    }

    fn fail(&mut self, subject: &str, error: anyhow::Error) -> io::Result<()> {
        writeln!(LenientStdout, "FAILED  {subject:<9} {error:#}")?;
        self.failures.push(error);
        Ok(())
    }
}

fn show(pipeline: &Pipeline, topic: &str, preview: &TopicPreview) -> io::Result<()> {
    let mut out = LenientStdout;
    writeln!(
        out,
        "\ntopic {topic}: {} messages read, {} rejected",
        preview.messages, preview.rejected
    )?;
    for rejection in &preview.rejections {
        writeln!(out, "  rejected: {rejection}")?;
    }
    for (name, sample) in &preview.tables {
        let key = if sample.table.key.is_empty() {
            "no key".into()
        } else {
            format!("key {}", sample.table.key.join(", "))
        };
        writeln!(out, "  table {name}, {key}")?;
        let fields = sample.table.schema.source_fields();
        let width = fields
            .iter()
            .map(|field| field.name.len())
            .max()
            .unwrap_or(0);
        for field in fields {
            writeln!(out, "    {:width$}  {}", field.name, field.slot.ty)?;
        }
        for path in &sample.paths {
            writeln!(out, "  {}/{path}", pipeline.lake.root())?;
        }
        for row in &sample.rows {
            writeln!(out, "    {row}")?;
        }
        for warning in &sample.warnings {
            writeln!(out, "  warning: {warning}")?;
        }
    }
    Ok(())
}
