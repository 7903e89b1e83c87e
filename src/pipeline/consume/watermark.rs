//! Moves the watermark of a partition that gets no messages, so that it does not hold back the table's.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::session::Session;
use super::topic::Topic;
use crate::lake::{Batch, Manifest, Span};
use crate::source::kafka::Point;

/// No day or hour of any time zone ends between two of these, so smaller steps are not worth a commit.
const STEP_MILLIS: i64 = 15 * 60 * 1000;
/// The topic commits nothing meanwhile, and a partition without a leader gives no answer.
const PATIENCE: Duration = Duration::from_secs(1);

/// A commit without files, if one is due. A stopped producer moves nothing unless `idle_after` is set.
pub async fn for_idle_partitions(topic: &Topic, session: &Session, manifest: &Manifest) -> Option<Batch> {
    let idle = session.survey(|cursor| cursor.idle_since.filter(|_| cursor.span.from == cursor.span.to)).await;
    let step = |time: Option<i64>| time.map(|millis| millis.div_euclid(STEP_MILLIS));
    let mut spans = BTreeMap::new();
    for (partition, since) in idle {
        let timeout = topic.settings().idle_after.filter(|after| since.elapsed() >= *after);
        let by_clock =
            timeout.and_then(|after| Timestamp::now().checked_sub(after).ok()).map(Timestamp::as_millisecond);
        let (watermark, progress) =
            (manifest.latest_watermark().max(by_clock), manifest.partitions.get(&partition.into())?);
        if step(watermark) > step(progress.watermark) {
            spans.insert(partition, Span { watermark, ..Span::new(progress.next, progress.next) });
        }
    }
    // Asked after the watermark was taken: what the source sent before that time is then known to be committed.
    let partitions = spans.keys().copied().collect();
    let ends = topic.shared.pipeline.cluster.topic_offsets(&topic.name, &partitions, Point::End);
    let ends = tokio::time::timeout(PATIENCE, ends).await.ok()?.ok()?;
    let spans = spans.into_iter().filter(|(partition, span)| ends.get(partition) == Some(&span.to));
    let spans: BTreeMap<_, _> = spans.map(|(partition, span)| (partition.into(), span)).collect();
    (!spans.is_empty()).then(|| Batch::new(manifest.epoch, spans))
}
