use std::time::{Duration, Instant};

use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::args::ConfigFile;
use crate::pipeline::consume;
use crate::telemetry::{logs, server};

/// Wrappers such as `timeout` signal the process and then its group, which is one request.
const ECHO: Duration = Duration::from_secs(1);

/// Land Kafka topics in the lake, as a member of a consumer group
///
/// Start the same command on more machines to share the partitions. SIGTERM, SIGHUP or Ctrl-C commits what has been
/// read and leaves the group; a second signal exits at once, which loses nothing either.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  lakefeed run -c shop.toml
  lakefeed run -c shop.toml --until-end --log-format json")]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Commit everything up to the end offsets seen at the start, then exit
    #[arg(long)]
    until_end: bool,
}

pub fn execute(args: Args) -> anyhow::Result<()> {
    let config = args.config.load()?;
    logs::write_in_background()?;
    super::block_on(async {
        let (stop, pipeline, health) =
            (stop_signal()?, config.pipeline()?, config.metrics.health());
        server::start(&config.metrics, health.clone()).await?;
        tracing::info!(pipeline = pipeline.name, lake = %pipeline.lake.root(), version = env!("CARGO_PKG_VERSION"), "starting");
        consume::run(pipeline, health, args.until_end, stop).await
    })
}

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
        while first.elapsed() < ECHO {
            next_of(&mut signals).await;
        }
        std::process::exit(1);
    });
    Ok(async move { drop(stopped.await) })
}

async fn next_of(signals: &mut [Signal]) {
    select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}

/// `nohup` starts a process with SIGHUP ignored, and a handler would undo that.
fn is_under_nohup() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
