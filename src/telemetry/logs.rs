//! Logs on stderr, as text or JSON. A warning that repeats is written twice a minute, with a count.

use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

/// A warning is not written again for this long.
const QUIET_PERIOD: Duration = Duration::from_secs(30);
const REMEMBERED_LINES: usize = 4096;
const QUEUED_LINES: usize = 4096;
/// How long a process that is ending waits for the reader of its last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_RETRY_DELAY: Duration = Duration::from_millis(5);

/// Set once a thread of its own writes the lines.
static QUEUE: OnceLock<SyncSender<LogCommand>> = OnceLock::new();
static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

/// What the thread that writes the log is asked to do.
enum LogCommand {
    Line(String),
    /// The thread drops the sender when it has written the lines before it.
    Flush(Sender<()>),
}

/// How a log line is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Sends the events of `tracing` to stderr from now on, if they are at least as severe as `level`.
pub(crate) fn start(format: LogFormat, level: LevelFilter) {
    // Below warnings, libraries may log requests and their credentials.
    let libraries = level.min(LevelFilter::WARN);
    // The HDFS client dumps each failed try at a NameNode. If the last one fails too, we report it in words.
    let tries = if level > LevelFilter::INFO {
        libraries
    } else {
        libraries.min(LevelFilter::ERROR)
    };
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("hdfs_native::namenode::proxy", tries)
        .with_target("lakefeed", level);
    let lines = LineWriter {
        format,
        repeats: Mutex::default(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
}

/// From now on a thread of its own writes to stderr, so that a reader who has stopped holds up nothing else.
/// Lines that find the queue full are dropped, and counted.
pub(crate) fn write_in_background() -> io::Result<()> {
    let (queue, commands) = mpsc::sync_channel(QUEUED_LINES);
    let builder = std::thread::Builder::new().name("log".into());
    builder.spawn(move || write_queued(&commands))?;
    QUEUE.get_or_init(|| queue);
    Ok(())
}

fn write_queued(commands: &Receiver<LogCommand>) {
    while let Ok(first) = commands.recv() {
        for command in std::iter::once(first).chain(commands.try_iter()) {
            match command {
                LogCommand::Line(line) => write_now(&line),
                LogCommand::Flush(written) => drop(written),
            }
        }
        // The queue is empty, so there is room for this warning.
        let lines = DROPPED_LINES.swap(0, Ordering::Relaxed);
        if lines > 0 {
            tracing::warn!(
                lines,
                "dropped some of the log, because nothing was reading it"
            );
        }
    }
}

/// Writes `line` as it is, so it must have its line end.
pub(crate) fn write(line: String) {
    let Some(queue) = QUEUE.get() else {
        return write_now(&line);
    };
    if queue.try_send(LogCommand::Line(line)).is_err() {
        DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
    }
}

/// Waits a short while for the queued lines to be written. Call it before the process ends.
pub(crate) fn flush() {
    let Some(queue) = QUEUE.get() else { return };
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    let (written, wait) = mpsc::channel();
    let mut command = LogCommand::Flush(written);
    while let Err(TrySendError::Full(refused)) = queue.try_send(command) {
        if Instant::now() >= deadline {
            return;
        }
        command = refused;
        std::thread::sleep(FLUSH_RETRY_DELAY);
    }
    let _ = wait.recv_timeout(deadline.saturating_duration_since(Instant::now()));
}

fn write_now(line: &str) {
    // With stderr gone there is nowhere left to complain.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// The layer of `tracing` that turns each event into a line.
struct LineWriter {
    format: LogFormat,
    repeats: Mutex<RepeatFilter>,
}

impl<S: Subscriber> Layer<S> for LineWriter {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = *event.metadata().level();
        let mut entry = LogEntry::default();
        event.record(&mut entry);
        if level <= Level::WARN {
            let mut repeats = self.repeats.lock();
            match repeats.admit(entry.to_string(), Instant::now()) {
                None => return,
                Some(0) => {}
                Some(count) => {
                    entry.fields.insert("repeated".into(), count.into());
                }
            }
        }
        let time = format!("{:.3}", jiff::Timestamp::now());
        let line = match self.format {
            LogFormat::Text => format!("{time} {level:<5} {entry}\n"),
            LogFormat::Json => {
                let head = [
                    ("time", time),
                    ("level", level.as_str().to_lowercase()),
                    ("message", entry.message),
                ];
                let head = head
                    .into_iter()
                    .map(|(name, text)| (name.to_owned(), Value::from(text)));
                format!("{}\n", head.chain(entry.fields).collect::<Value>())
            }
        };
        write(line);
    }
}

/// The message and the fields of one event. It displays as a line of the text format, without time and level.
#[derive(Default)]
struct LogEntry {
    message: String,
    fields: Map<String, Value>,
}

impl LogEntry {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        match (field.name(), value.into()) {
            ("message", Value::String(text)) => self.message = text,
            // These say where a library's line came from.
            (name, _) if name.starts_with("log.") => {}
            (name, value) => {
                self.fields.insert(name.to_owned(), value);
            }
        }
    }
}

impl Visit for LogEntry {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Names out of messages end up here, and must not forge a line or drive the terminal.
        for c in self.message.chars() {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?
            } else {
                f.write_char(c)?
            }
        }
        for (name, value) in &self.fields {
            match value.as_str() {
                Some(word) if word.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    write!(f, " {name}={word}")?
                }
                _ => write!(f, " {name}={value}")?,
            }
        }
        Ok(())
    }
}

/// Holds back repeated lines. It keeps when each was last written, and how often it has been held back since.
#[derive(Default)]
struct RepeatFilter(HashMap<String, (Instant, u64)>);

impl RepeatFilter {
    /// Returns how many copies of the line were held back before this one, or `None` to hold this one back too.
    fn admit(&mut self, line: String, now: Instant) -> Option<u64> {
        if let Some((written, held)) = self.0.get_mut(&line) {
            if now - *written < QUIET_PERIOD {
                *held += 1;
                return None;
            }
            *written = now;
            return Some(std::mem::take(held));
        }
        if self.0.len() == REMEMBERED_LINES {
            self.0.clear();
        }
        self.0.insert(line, (now, 0));
        Some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_line_is_held_back_and_then_counted() {
        let (mut repeats, start) = (RepeatFilter::default(), Instant::now());
        assert_eq!(repeats.admit("down".into(), start), Some(0));
        assert_eq!(repeats.admit("down".into(), start), None);
        assert_eq!(repeats.admit("down".into(), start + QUIET_PERIOD / 2), None);
        assert_eq!(repeats.admit("other".into(), start), Some(0));
        assert_eq!(repeats.admit("down".into(), start + QUIET_PERIOD), Some(2));
    }

    #[test]
    fn a_message_cannot_forge_a_line() {
        let entry = LogEntry {
            message: "column a\nERROR b".into(),
            fields: Map::new(),
        };
        assert_eq!(entry.to_string(), "column a\\nERROR b");
    }
}
