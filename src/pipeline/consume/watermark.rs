//! Moves the watermark of a partition that gets no messages, so that it does not hold back the table's.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::MemberContext;
use crate::lake::{LakeBatch, LakeChange, LakeManifest, Span};
use crate::source::kafka::{OffsetSpec, by_topic};

/// No day or hour of any time zone ends between two of these, so smaller steps are not worth a commit.
const STEP_MILLIS: i64 = 15 * 60 * 1000;

/// A commit without files, if one is due for any of `partitions`. A stopped producer moves nothing unless `idle_after`
/// is set.
pub async fn for_idle_partitions(
    shared: &MemberContext,
    topic: &str,
    partitions: Vec<i32>,
    manifest: &LakeManifest,
) -> Option<LakeBatch> {
    let pipeline = &shared.pipeline;
    let idle_after = pipeline.streams[pipeline.stream_of(topic)?].idle_after;
    let idle_limit = idle_after
        .and_then(|after| Timestamp::now().checked_sub(after).ok())
        .map(Timestamp::as_millisecond);
    let by_connector = manifest
        .state
        .connector
        .as_ref()
        .and_then(|connector| shared.connectors.passed(connector));
    let by_source = manifest.state.latest_watermark().max(by_connector);
    let step = |time: Option<i64>| time.map(|millis| millis.div_euclid(STEP_MILLIS));
    let mut spans = BTreeMap::new();
    for partition in partitions {
        let progress = manifest.state.partitions.get(&partition.into())?;
        let read_at = progress
            .read_at
            .unwrap_or(manifest.committed_at.as_millisecond());
        let watermark = by_source.max(idle_limit.filter(|&limit| read_at <= limit));
        if step(watermark) > step(progress.watermark) && progress.truncated_at.is_none() {
            let span = Span {
                watermark,
                read_at: Some(read_at),
                ..Span::new(progress.next, progress.next)
            };
            spans.insert(partition, span);
        }
    }
    // Asked after the watermark was taken: what the source sent before that time is then known to be committed. An open
    // transaction hides the messages behind it from a reader, so it is the written end that counts.
    let partitions = by_topic(topic, &spans.keys().copied().collect());
    let ends = pipeline
        .cluster
        .available_offsets(&partitions, OffsetSpec::Written)
        .await
        .ok()?;
    let spans = spans
        .into_iter()
        .filter(|(partition, span)| ends.offset(topic, *partition) == Some(span.to));
    let spans: BTreeMap<_, _> = spans
        .map(|(partition, span)| (partition.into(), span))
        .collect();
    (!spans.is_empty()).then(|| LakeBatch::new(manifest.epoch, LakeChange::new(spans)))
}
