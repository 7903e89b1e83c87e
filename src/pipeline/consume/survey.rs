//! What a member looks up now and then for all its topics together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::watch;

use super::MemberContext;
use crate::error::Backoff;
use crate::source::kafka::{OffsetSpec, Partitions};
use crate::telemetry::{Cause, ProblemGuard, meters};

const ENDS_INTERVAL: Duration = Duration::from_secs(5);
const ENDS_INTERVAL_PER_TOPIC: Duration = Duration::from_millis(30);
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// Markers are looked after about as often as files roll, within these bounds.
const MARKERS_INTERVAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const MARKERS_INTERVAL_PER_LOG: Duration = Duration::from_millis(600);

/// Keeps the end offsets fresh for the lag, which also shows whether Kafka and each partition are reachable.
pub async fn follow_ends(shared: Arc<MemberContext>, mut owned: watch::Receiver<Partitions>) {
    let (pipeline, health) = (&shared.pipeline, &shared.health);
    let mut unreachable = health.problem_guard(None);
    let mut offline: BTreeMap<String, ProblemGuard> = BTreeMap::new();
    let mut retries = Backoff::new(FIRST_RETRY, ENDS_INTERVAL);
    loop {
        let partitions = owned.borrow_and_update().clone();
        meters::note_buffered(pipeline.lake.buffered());
        let outcome = async {
            if partitions.is_empty() && pipeline.topics().await?.is_empty() {
                bail!("no topic matches {} yet", pipeline.patterns().join(", "));
            }
            pipeline
                .cluster
                .available_offsets(&partitions, OffsetSpec::Written)
                .await
        };
        let pause = match outcome.await {
            Ok(listing) => {
                let outages: BTreeMap<&str, String> = listing.outages().collect();
                let recovered =
                    offline.extract_if(.., |topic, _| !outages.contains_key(topic.as_str()));
                recovered.for_each(|(_, mut trouble)| trouble.clear());
                for (topic, outage) in outages {
                    let trouble = offline
                        .entry(topic.to_owned())
                        .or_insert_with(|| health.problem_guard(Some(&topic.into())));
                    trouble.report(Cause::Kafka, outage);
                }
                listing
                    .offsets
                    .into_iter()
                    .for_each(|(topic, ends)| health.set_ends(&topic, ends));
                unreachable.clear();
                retries.reset();
                ENDS_INTERVAL.max(ENDS_INTERVAL_PER_TOPIC * partitions.len() as u32)
            }
            Err(error) => {
                unreachable.report(Cause::Kafka, &error);
                retries.next_delay()
            }
        };
        let _ = tokio::time::timeout(pause, owned.changed()).await;
    }
}

/// Does what markers need beyond one topic: it follows the connectors, and marks the days that loads have filled.
pub async fn follow_markers(shared: Arc<MemberContext>) {
    let shortest_age = shared
        .pipeline
        .streams
        .iter()
        .map(|stream| stream.roll.age)
        .min()
        .unwrap_or_default();
    let mut logs = 0;
    loop {
        let interval = shortest_age.clamp(MARKERS_INTERVAL.0, MARKERS_INTERVAL.1);
        tokio::time::sleep(interval.max(MARKERS_INTERVAL_PER_LOG * logs as u32)).await;
        let outcome = async {
            let topics = shared.connectors.refresh(&shared.pipeline).await?;
            anyhow::Ok(
                topics
                    + shared
                        .pipeline
                        .lake
                        .markers()
                        .write_for_loads(&shared.pipeline.name)
                        .await?,
            )
        };
        match outcome.await {
            Ok(count) => logs = count,
            Err(error) => tracing::warn!(
                "the `_SUCCESS` markers are late, and will be tried again: {error:#}"
            ),
        }
    }
}
