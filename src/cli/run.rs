//! `lakefeed run` runs a member of the consumer group until a signal stops it.

use std::time::{Duration, Instant};

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::args::ConfigFile;
use crate::pipeline::consume;
use crate::telemetry::{logs, server};

/// Signals within this time of the first count as the same request to stop, because wrappers such as `timeout` signal
/// the process and then its group.
const REPEATED_SIGNAL_PERIOD: Duration = Duration::from_secs(1);

/// Land Kafka topics in the lake, as a member of a consumer group
///
/// Start the same command on more machines to share the partitions. SIGTERM, SIGHUP or Ctrl-C commits what has been
/// read and leaves the group; a second signal exits at once, which loses nothing either.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed run -c shop.toml
  lakefeed run -c shop.toml --until-end --log-format json")]
pub(crate) struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Commit everything up to the end offsets seen at the start, then exit
    #[arg(long)]
    until_end: bool,
}

pub(crate) fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    logs::write_in_background()?;
    super::block_on(async {
        let stop = stop_signal()?;
        let pipeline = config.pipeline()?;
        let health = config.metrics.health();
        server::start(&config.metrics, health.clone()).await?;
        tracing::info!(pipeline = pipeline.name, lake = %pipeline.lake.root(), version = env!("CARGO_PKG_VERSION"), "starting");
        let mode = if args.until_end {
            consume::RunMode::UntilEnd
        } else {
            consume::RunMode::Forever
        };
        consume::run(pipeline, health, mode, stop).await
    })
}

/// Returns a future that ends at the first signal to stop. A later signal ends the process at once.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut signals = vec![
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    ];
    if !is_under_nohup() {
        signals.push(signal(SignalKind::hangup())?);
    }
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        next_of(&mut signals).await;
        tracing::info!("committing and leaving the group; another signal exits at once");
        drop(stop);
        let first = Instant::now();
        while first.elapsed() < REPEATED_SIGNAL_PERIOD {
            next_of(&mut signals).await;
        }
        std::process::exit(1);
    });
    Ok(async move {
        let _ = stopped.await;
    })
}

async fn next_of(signals: &mut [Signal]) {
    select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}

/// Whether the process was started with SIGHUP ignored, as `nohup` does. Installing a handler would undo that.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    // The line holds a mask in hexadecimal, whose lowest bit stands for signal 1.
    let bit = 1 << (SignalKind::hangup().as_raw_value() - 1);
    status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))
        .and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & bit != 0)
}
