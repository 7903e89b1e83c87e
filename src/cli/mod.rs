//! The command line: arguments, printing and exit codes, with one file for each command.
//!
//! The doc comments of the types that derive from clap are the text of `--help`.

mod args;
mod audit;
mod batch;
mod check;
mod compare;
mod completions;
mod convert;
mod ddl;
mod demo;
mod grid;
mod log_args;
mod odata2avro;
mod offsets;
mod pull;
mod replay;
mod retire;
mod run;
mod status;
mod stdout;
mod time;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::error::ErrorKind;
use crate::telemetry::logs;

const EXAMPLES: &str = "\
Examples:
  lakefeed demo                                   See it work, with no servers
  lakefeed check -c shop.toml                     Try the settings and preview the tables
  lakefeed run -c shop.toml                       Land the topics
  lakefeed convert --input debezium changes.json  Normalize a file

Exit codes: 0 done, 1 failed, 2 usage, 65 some input was rejected, 69 a service is unreachable, 78 bad settings";

/// Lands Kafka change streams and OData records in HDFS as Avro or JSON files, exactly once
#[derive(Debug, Parser)]
#[command(name = "lakefeed", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    #[command(flatten)]
    logs: log_args::Args,
}

#[derive(Debug, Subcommand)]
enum CliCommand {
    Run(run::Args),
    Demo(demo::Args),
    Convert(convert::Args),
    Odata2avro(odata2avro::Args),
    Pull(pull::Args),
    Compare(compare::Args),
    Ddl(ddl::Args),
    Check(check::Args),
    Status(status::Args),
    Audit(audit::Args),
    Offsets(offsets::Args),
    Replay(replay::Args),
    Retire(retire::Args),
    Completions(completions::Args),
}

impl CliCommand {
    fn execute(self) -> anyhow::Result<()> {
        match self {
            Self::Run(args) => run::execute(args),
            Self::Convert(args) => convert::execute(args),
            Self::Odata2avro(args) => odata2avro::execute(args),
            Self::Pull(args) => pull::execute(args),
            Self::Compare(args) => compare::execute(args),
            Self::Ddl(args) => ddl::execute(args),
            Self::Demo(args) => demo::execute(args),
            Self::Check(args) => check::execute(args),
            Self::Status(args) => status::execute(args),
            Self::Audit(args) => audit::execute(args),
            Self::Offsets(args) => offsets::execute(args),
            Self::Replay(args) => replay::execute(args),
            Self::Retire(args) => retire::execute(args),
            Self::Completions(args) => completions::execute(args),
        }
    }
}

/// Runs the command that the process's arguments name, and reports its error if it fails.
pub fn main() -> ExitCode {
    // Without this, OpenSSL frees its state at exit while threads of librdkafka still use it, and they crash.
    openssl_sys::init();
    let cli = Cli::parse();
    logs::start(cli.logs.log_format, cli.logs.log_level);
    let failure = cli
        .command
        .execute()
        .err()
        .filter(|error| !is_closed_pipe(error));
    if let Some(error) = &failure {
        match cli.logs.log_format {
            logs::LogFormat::Text => logs::write(format!("error: {error:#}\n")),
            logs::LogFormat::Json => tracing::error!("{error:#}"),
        }
    }
    logs::flush();
    ExitCode::from(failure.map_or(0, |error| exit_code(ErrorKind::of(&error))))
}

/// The exit code for each kind of error. The codes above 2 are those of `sysexits.h`.
fn exit_code(kind: ErrorKind) -> u8 {
    match kind {
        ErrorKind::Usage => 2,
        ErrorKind::Rejected => 65,
        ErrorKind::Unavailable(_) => 69,
        ErrorKind::Settings | ErrorKind::Conflict => 78,
        ErrorKind::StorageRefused
        | ErrorKind::SpillFailed
        | ErrorKind::DamagedState
        | ErrorKind::Other => 1,
    }
}

/// Whether `error` only means that the reader of stdout has gone, as `head` does. A broken connection to a server
/// gives the same error code, so stdout itself is checked too.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let is_broken_pipe = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe);
    if !is_broken_pipe {
        return false;
    }
    // With no events asked for, `poll` reports only an error or a hang-up.
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::event::poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// Builds the runtime for storage and HTTP. Polling Kafka and normalizing run on other threads.
pub(crate) fn runtime() -> io::Result<tokio::runtime::Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // Blocking threads are limited because each keeps a heap of its own, and hundreds of topics would start one each.
    builder
        .worker_threads(cores.min(4))
        .max_blocking_threads(32)
        .thread_name("io")
        .enable_all()
        .build()
}

/// Runs `work` on a new runtime. Afterwards it does not wait for calls that were given up on, which may never end.
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = runtime()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
