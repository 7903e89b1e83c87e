//! Moves the watermark of a partition that gets no messages, so that it does not hold back its table's markers.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::member_context::MemberContext;
use crate::lake::{LakeBatch, LakeChange, LakeManifest, Span};
use crate::source::kafka::{OffsetSpec, by_topic};

/// No day or hour of any time zone ends between two multiples of this, so smaller steps are not worth a commit.
const STEP_MILLIS: i64 = 15 * 60 * 1000;

/// Returns a batch without files that moves the watermarks of `partitions`, if any of them is due.
///
/// A partition follows the topic's other partitions and its Debezium connector. So a producer that has stopped moves
/// nothing, unless `idle_after` is set.
pub(crate) async fn batch_for(
    shared: &MemberContext,
    topic: &str,
    partitions: Vec<i32>,
    manifest: &LakeManifest,
) -> Option<LakeBatch> {
    let pipeline = &shared.pipeline;
    let idle_after = pipeline.streams[pipeline.stream_of(topic)?].idle_after;
    let by_clock = idle_after
        .and_then(|after| Timestamp::now().checked_sub(after).ok())
        .map(Timestamp::as_millisecond);
    let connector = manifest.state.connector.as_ref();
    let by_connector = connector.and_then(|connector| shared.debezium.time_passed(connector));
    let by_source = manifest.state.latest_watermark().max(by_connector);
    let step = |time: Option<i64>| time.map(|millis| millis.div_euclid(STEP_MILLIS));

    let mut due = BTreeMap::new();
    for partition in partitions {
        let progress = manifest.state.partitions.get(&partition.into())?;
        let read_at = progress
            .read_at
            .unwrap_or(manifest.committed_at.as_millisecond());
        let watermark = by_source.max(by_clock.filter(|&time| read_at <= time));
        if step(watermark) > step(progress.watermark) && progress.truncated_at.is_none() {
            let span = Span {
                watermark,
                read_at: Some(read_at),
                ..Span::new(progress.next, progress.next)
            };
            due.insert(partition, span);
        }
    }

    // Kafka is asked after the watermark was chosen, so that all that the source sent before that time is known to be
    // committed. An open transaction hides the messages behind it from a reader, so it is the written end that counts.
    let asked = by_topic(topic, &due.keys().copied().collect());
    let cluster = &pipeline.cluster;
    let ends = cluster.available_offsets(&asked, OffsetSpec::Written).await;
    let ends = ends.ok()?;
    let mut spans = BTreeMap::new();
    for (partition, span) in due {
        if ends.offset(topic, partition) == Some(span.to) {
            spans.insert(partition.into(), span);
        }
    }
    (!spans.is_empty()).then(|| LakeBatch::new(manifest.epoch, LakeChange::new(spans)))
}
