//! Every metric's name and meaning, and the counters of a topic.

use std::time::Duration;

use metrics::{
    Counter, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::Cause;

const COMMIT_BUCKETS: [f64; 12] = [
    0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
];

/// The name and the help text of every metric.
pub(crate) const METRICS: [(&str, &str); 27] = [
    (
        "lakefeed_build_info",
        "Always 1, with the version as a label",
    ),
    ("lakefeed_ready", "1 if /readyz answers 200"),
    ("lakefeed_paused", "1 while a topic waits for a person"),
    (
        "lakefeed_waiting",
        "1 while a topic or the member waits for a service",
    ),
    (
        "lakefeed_committed_offset",
        "The first offset that is not in the lake",
    ),
    (
        "lakefeed_lag_messages",
        "Offsets between the committed one and the partition's last message",
    ),
    (
        "lakefeed_last_commit_age_seconds",
        "Time since the topic's last commit",
    ),
    (
        "lakefeed_watermark_timestamp_seconds",
        "The source time that every partition has passed",
    ),
    (
        "lakefeed_messages_total",
        "Messages read, also those read again",
    ),
    (
        "lakefeed_message_bytes_total",
        "Bytes of the keys and values read",
    ),
    (
        "lakefeed_skipped_messages_total",
        "Messages read that give no row",
    ),
    (
        "lakefeed_rejected_messages_total",
        "Messages read that were rejected",
    ),
    (
        "lakefeed_cut_times_total",
        "Times that lost digits below their column's unit",
    ),
    ("lakefeed_rows_total", "Rows committed"),
    (
        "lakefeed_late_rows_total",
        "Rows committed for a day or hour that the watermark had passed",
    ),
    ("lakefeed_dead_letters_total", "Dead letters committed"),
    ("lakefeed_files_total", "Files committed"),
    ("lakefeed_file_bytes_total", "Bytes of the files committed"),
    (
        "lakefeed_commits_total",
        "Batches committed, or found stale and read again",
    ),
    (
        "lakefeed_commit_duration_seconds",
        "Time to upload, commit and publish a batch",
    ),
    (
        "lakefeed_schema_changes_total",
        "Times that a topic created or grew a table",
    ),
    (
        "lakefeed_rebalances_total",
        "Times that the group gave or took partitions",
    ),
    (
        "lakefeed_buffered_bytes",
        "Bytes of open files, in memory and spilled to disk",
    ),
    (
        "lakefeed_storage_calls_total",
        "Calls to HDFS or the local file system",
    ),
    (
        "lakefeed_metastore_behind",
        "1 while the metastore lacks a table, a column or a partition",
    ),
    (
        "lakefeed_metastore_errors_total",
        "Failed attempts to update the metastore",
    ),
    ("lakefeed_errors_total", "Failed attempts and pauses"),
];

pub(super) fn help(name: &str) -> &'static str {
    METRICS
        .iter()
        .find(|(known, _)| *known == name)
        .map_or("", |(_, help)| help)
}

/// Installs the process's recorder of metrics. Until this is called, nothing is counted.
pub(super) fn install() -> anyhow::Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new()
        .set_buckets(&COMMIT_BUCKETS)?
        .install_recorder()?;
    for (name, help) in METRICS {
        match name {
            "lakefeed_commit_duration_seconds" => describe_histogram!(name, help),
            _ if name.ends_with("_total") => describe_counter!(name, help),
            _ => describe_gauge!(name, help),
        }
    }
    gauge!("lakefeed_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}

pub(super) fn count_error(cause: Cause) {
    counter!("lakefeed_errors_total", "cause" => cause.label()).increment(1);
}

pub(crate) fn count_rebalance() {
    counter!("lakefeed_rebalances_total").increment(1);
}

pub(crate) fn note_buffered((memory, disk): (u64, u64)) {
    gauge!("lakefeed_buffered_bytes", "place" => "memory").set(memory as f64);
    gauge!("lakefeed_buffered_bytes", "place" => "disk").set(disk as f64);
}

pub(crate) fn time_commit(duration: Duration) {
    histogram!("lakefeed_commit_duration_seconds").record(duration);
}

/// The counters of one topic, which are looked up only once. They all start at 0, so that Prometheus's `increase` sees
/// the first event.
pub(crate) struct TopicMeters {
    pub messages: Counter,
    pub message_bytes: Counter,
    pub skipped: Vec<Counter>,
    pub rejected: Vec<Counter>,
    pub cut_times: Counter,
    pub rows: Counter,
    pub late_rows: Counter,
    pub dead_letters: Counter,
    pub files: Counter,
    pub file_bytes: Counter,
    pub commits: Counter,
    pub stale_commits: Counter,
    pub schema_changes: Counter,
}

impl TopicMeters {
    /// `skipped` and `rejected` get a counter for each of `kinds` and `reasons`, in order.
    pub(crate) fn new(topic: &str, kinds: &[&'static str], reasons: &[&'static str]) -> Self {
        let plain = |name: &'static str| counter!(name, "topic" => topic.to_owned());
        let with = |name: &'static str, label: &'static str, value: &'static str| {
            let topic = topic.to_owned();
            counter!(name, "topic" => topic, label => value)
        };
        Self {
            messages: plain("lakefeed_messages_total"),
            message_bytes: plain("lakefeed_message_bytes_total"),
            skipped: kinds
                .iter()
                .map(|kind| with("lakefeed_skipped_messages_total", "kind", kind))
                .collect(),
            rejected: reasons
                .iter()
                .map(|reason| with("lakefeed_rejected_messages_total", "reason", reason))
                .collect(),
            cut_times: plain("lakefeed_cut_times_total"),
            rows: plain("lakefeed_rows_total"),
            late_rows: plain("lakefeed_late_rows_total"),
            dead_letters: plain("lakefeed_dead_letters_total"),
            files: plain("lakefeed_files_total"),
            file_bytes: plain("lakefeed_file_bytes_total"),
            commits: with("lakefeed_commits_total", "outcome", "committed"),
            stale_commits: with("lakefeed_commits_total", "outcome", "stale"),
            schema_changes: plain("lakefeed_schema_changes_total"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_manual_lists_exactly_these_metrics() {
        let rows = include_str!("../../docs/metrics.md")
            .lines()
            .filter_map(|line| line.strip_prefix("| `"));
        let listed = rows
            .filter_map(|row| row.split('`').next())
            .filter(|name| name.starts_with("lakefeed_"));
        assert_eq!(
            listed.collect::<BTreeSet<_>>(),
            super::METRICS.map(|(name, _)| name).into()
        );
    }
}
