//! `lakefeed replay` sends dead letters through the normalizer again.

use std::io::Write;

use super::args::{ConfigFile, TopicArgs};
use super::stdout::LenientStdout;
use crate::error::ErrorKind;
use crate::pipeline::replay::{ReplaySummary, replay};

/// Send dead letters through the normalizer again, after the settings are fixed
///
/// Each lands once, however often this runs. Those that are still rejected stay for the next time, and make it exit
/// with 65. It needs no Kafka, and members may keep running.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed replay -c shop.toml --dry-run
  lakefeed replay -c shop.toml --topic shop.public.orders")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten)]
    topics: TopicArgs,
    /// Count what would land, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    let ReplaySummary {
        replayed,
        rows,
        replayed_before,
        still_rejected,
        left_alone,
    } = super::block_on(async {
        let pipeline = config.pipeline()?;
        if let Some(topic) = args
            .topics
            .names
            .iter()
            .find(|topic| pipeline.stream_of(topic).is_none())
        {
            return Err(
                ErrorKind::Usage.because(format_args!("--topic {topic}: no stream reads it"))
            );
        }
        replay(&pipeline, &args.topics.names, args.dry_run).await
    })?;
    let verb = if args.dry_run {
        "would replay"
    } else {
        "replayed"
    };
    writeln!(
        LenientStdout,
        "{verb} {replayed} dead letters into {rows} rows; {replayed_before} replayed before, {still_rejected} still \
         rejected, {left_alone} of other topics or sources"
    )?;
    match still_rejected {
        0 => Ok(()),
        count => {
            Err(ErrorKind::Rejected
                .because(format_args!("{count} dead letters are still rejected")))
        }
    }
}
