//! The scenario in which several writers all believe that they own a topic's partitions, and an operator may rewind it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::process::supervise;
use super::rules::{ProtocolRule, seq};
use super::world::{World, one_in};
use crate::commit::CommitOutcome;
use crate::error::{ErrorKind, Result};
use crate::lake::{
    FileKind, Lake, LakeBatch, LakeChange, LakeLog, LakeManifest, LogName, NewFile,
    SourcePartition, Span,
};
use crate::storage::FileContent;

const NAME: LogName<'static> = LogName::Topic {
    pipeline: "p",
    topic: "t",
};
const PARTITIONS: [SourcePartition; 2] = [0, 1];
const RECORDS: i64 = 3;

pub(crate) async fn run(world: World) {
    let writers = (0..fastrand::u8(2..=3)).map(|_| supervise(world.clone(), write));
    let operator = async {
        if one_in(3) {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..600))).await;
            supervise(world.clone(), rewind).await;
        }
    };
    futures::join!(futures::future::join_all(writers), operator);
    // Late calls land, and then a timer makes an idle owner look again.
    tokio::time::sleep(Duration::from_secs(1)).await;
    if !world.lacks(ProtocolRule::PassOnTimer) {
        supervise(world.clone(), write).await;
    }
    judge(&world);
}

/// Repeats a call as the pipeline does. Any error but an outage is a violation.
pub(crate) async fn retry<T>(world: &World, mut call: impl AsyncFnMut() -> Result<T>) -> T {
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) => world.check(
                matches!(
                    error.kind(),
                    ErrorKind::Unavailable(_) | ErrorKind::StorageRefused
                ),
                || error.to_string(),
            ),
        }
    }
}

async fn write(world: World, lake: Lake) {
    if world.lacks(ProtocolRule::PassOnAssignment)
        && retry(&world, async || lake.read_manifest(&NAME).await)
            .await
            .is_some_and(|log| is_done(&log))
    {
        return;
    }
    let mut log = retry(&world, async || lake.open_or_create_log(&NAME, None).await).await;
    // A new owner seeks; one that has just committed goes on from where it stands.
    let mut reader = log.manifest().clone();
    while !is_done(&reader) {
        let batches = [read(&mut reader), read(&mut reader)];
        world.delay().await;
        for mut batch in batches
            .into_iter()
            .filter(|batch| !batch.change.spans.is_empty())
        {
            let outcome = retry(&world, async || commit(&world, &mut log, &mut batch).await).await;
            if outcome == CommitOutcome::Stale
                && !world.lacks(ProtocolRule::FromIsTheReadersPosition)
            {
                reader = log.manifest().clone();
                break;
            }
        }
        if one_in(2) {
            let _ = clean(&world, &lake, &log).await;
        }
    }
}

async fn rewind(world: World, lake: Lake) {
    let mut log = retry(&world, async || lake.open_or_create_log(&NAME, None).await).await;
    let offsets = PARTITIONS.map(|partition| (partition, 0)).into();
    retry(&world, async || {
        log.reset(0, |state| state.move_partitions(&offsets, None))
            .await
            .map(drop)
    })
    .await;
}

fn is_done(position: &LakeManifest) -> bool {
    PARTITIONS
        .iter()
        .all(|&partition| position.state.next(partition) >= RECORDS)
}

/// Takes some records of some partitions. Each is a line that names itself.
fn read(reader: &mut LakeManifest) -> LakeBatch {
    let mut batch = LakeBatch::new(reader.epoch, LakeChange::new(BTreeMap::new()));
    for partition in PARTITIONS {
        let from = reader.state.next(partition);
        let to = (from + fastrand::i64(0..=2)).min(RECORDS);
        if to > from {
            let lines: String = (from..to)
                .map(|offset| format!("{} {partition} {offset}\n", reader.epoch))
                .collect();
            reader.state.partitions.entry(partition).or_default().next = to;
            batch.change.spans.insert(partition, Span::new(from, to));
            batch.change.files.push(rows_file(partition, lines));
        }
    }
    batch
}

pub(crate) fn rows_file(partition: SourcePartition, lines: String) -> NewFile {
    NewFile {
        path: format!("t/p={partition}/{}", uuid::Uuid::new_v4()),
        kind: FileKind::Rows,
        records: lines.lines().count() as u64,
        bytes: 0.into(),
        period_end: None,
        content: Box::new(move || FileContent::of(lines.clone())),
    }
}

/// Commits a batch. If one of the checks is removed, the batch is first relabelled so that it passes that check.
async fn commit(world: &World, log: &mut LakeLog, batch: &mut LakeBatch) -> Result<CommitOutcome> {
    let removed = world.state().removed;
    if let Some(
        rule @ (ProtocolRule::CheckFrom
        | ProtocolRule::CheckEveryPartition
        | ProtocolRule::CheckEpoch
        | ProtocolRule::FromIsTheReadersPosition),
    ) = removed
    {
        let manifest = log.refresh().await?;
        if rule == ProtocolRule::CheckEpoch {
            batch.epoch = manifest.epoch;
        }
        for (index, (&partition, span)) in batch.change.spans.iter_mut().enumerate() {
            let next = manifest.state.next(partition);
            let relabel = match rule {
                ProtocolRule::CheckFrom => next > span.from,
                ProtocolRule::CheckEveryPartition => next > span.from && index > 0,
                ProtocolRule::FromIsTheReadersPosition => next < span.from,
                _ => false,
            };
            if relabel && next < span.to {
                span.from = next;
            }
        }
    }
    log.commit(batch).await
}

/// Cleans as the log does, or without one of the rules of cleaning.
async fn clean(world: &World, lake: &Lake, log: &LakeLog) -> Result<()> {
    let Some(rule) = world.state().removed else {
        return log.clean().await;
    };
    let peeked = if rule == ProtocolRule::CleanOnlyAfterFinish {
        lake.read_manifest(&NAME).await?
    } else {
        None
    };
    let manifest = peeked.as_ref().unwrap_or(log.manifest());
    for entry in log.directory().join("staging").list().await? {
        let (epoch, partition, from) = parse_staging_name(&entry.name);
        let start = (epoch, from);
        let next = (manifest.epoch, manifest.state.next(partition));
        let goes = match rule {
            ProtocolRule::CleanByOffset => true,
            ProtocolRule::CleanOnlyStrictlyBehind => start <= next,
            ProtocolRule::CleanComparesEpoch => start.1 < next.1,
            _ => start < next,
        };
        if goes {
            log.directory()
                .join("staging")
                .join(&entry.name)
                .delete_tree()
                .await?;
        }
    }
    if rule == ProtocolRule::CleanOnlyOlderManifests {
        for entry in log.directory().join("manifests").list().await? {
            if seq(&entry.name) != manifest.seq {
                log.directory()
                    .join("manifests")
                    .join(&entry.name)
                    .delete()
                    .await?;
            }
        }
    }
    Ok(())
}

/// Reads `<epoch>_<partition>_<from>_<uuid>`, which also holds the log to that stored form.
fn parse_staging_name(name: &str) -> (u64, SourcePartition, i64) {
    let [epoch, partition, from, _id] = name.split('_').collect::<Vec<_>>()[..] else {
        panic!("{name} is not the name of a staging directory")
    };
    (
        epoch.parse().unwrap(),
        partition.parse().unwrap(),
        from.parse().unwrap(),
    )
}

/// Checks, from the disk alone, that there is one head and that every record it covers was published once.
fn judge(world: &World) {
    let (heads, mut lines) = {
        let mut state = world.state();
        state.take_published();
        let heads = state
            .disk
            .files("/lake/_state/pipelines/p/t")
            .into_iter()
            .filter(|file| file.contains("/head/"));
        let manifests = heads.map(|head| {
            state
                .disk
                .read(&format!("{}.json", head.replace("/head/", "/manifests/")))
        });
        (
            manifests
                .map(|bytes| serde_json::from_slice::<LakeManifest>(&bytes.ok()?).ok())
                .collect::<Vec<_>>(),
            state.taken.clone(),
        )
    };
    let [Some(manifest)] = &heads[..] else {
        return world.check(false, || format!("the heads are {heads:?}"));
    };
    let mut expected = Vec::new();
    for (epoch, partition) in
        (0..=manifest.epoch).flat_map(|epoch| PARTITIONS.map(|partition| (epoch, partition)))
    {
        let prefix = format!("{epoch} {partition} ");
        let published = lines
            .iter()
            .filter(|line| line.starts_with(&prefix))
            .count() as i64;
        let end = if epoch == manifest.epoch {
            RECORDS
        } else {
            published
        };
        expected.extend((0..end).map(|offset| format!("{prefix}{offset}")));
    }
    lines.sort();
    world.check(lines == expected, || {
        format!("published {lines:?}, not {expected:?}")
    });
    world.check(lines.len() as u64 == manifest.state.totals.rows, || {
        format!("published {lines:?} of {:?}", manifest.state.totals)
    });
}
