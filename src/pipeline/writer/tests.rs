//! Tests what the writer adds to the log, on a local directory.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::{CommitCounter, LakeWriter, MarkerDuty, ONE_ATTEMPT, WriteMonitor};
use crate::commit::CommitOutcome;
use crate::error::Result;
use crate::lake::{FileKind, Lake, LakeBatch, LayoutSettings, LogName, NewFile, Settings};
use crate::table::{Record, Schema, Table};

const LOG: LogName<'static> = LogName::Replay {
    pipeline: "p",
    topic: "a",
};

/// Takes a file out of the way after a failure, as an operator would, and then tries again.
struct MendingMonitor(PathBuf);

#[async_trait]
impl WriteMonitor for MendingMonitor {
    type Attempts = PathBuf;

    fn attempts(&self) -> PathBuf {
        self.0.clone()
    }

    async fn value_or_wait<T: Send>(
        obstacle: &mut PathBuf,
        result: Result<T>,
    ) -> anyhow::Result<Option<T>> {
        if result.is_err() {
            std::fs::remove_file(obstacle)?;
        }
        Ok(result.ok())
    }
}

/// Makes a lake that has an empty table `t`.
async fn new_lake() -> (tempfile::TempDir, Lake) {
    let directory = tempfile::tempdir().unwrap();
    let lake = Lake::open(&Settings::new(directory.path().to_str().unwrap())).unwrap();
    let schema = Schema {
        record: Record {
            name: "t".into(),
            ..Record::default()
        },
        file_header: Default::default(),
    };
    let table = Arc::new(Table::new("t".into(), schema));
    let tables = lake.tables(None, LayoutSettings::default());
    tables.grow(None, &table).await.unwrap();
    (directory, lake)
}

/// Opens a writer, and makes its next batch: one file of one row, for a day that the source has passed.
async fn writer_and_batch<M: WriteMonitor>(
    lake: &Lake,
    markers: MarkerDuty,
    monitor: M,
    file: &str,
) -> (LakeWriter<M>, LakeBatch) {
    let log = lake.open_or_create_log(&LOG, None).await.unwrap();
    let mut batch = CommitCounter::after(log.manifest()).next_batch(json!(file), Some(2));
    batch.change.files.push(NewFile {
        kind: FileKind::Rows,
        records: 1,
        period_end: Some(1),
        ..NewFile::metadata(format!("t/dt=1/{file}"), "row")
    });
    (LakeWriter::new(lake, log, markers, None, monitor), batch)
}

#[tokio::test]
async fn the_duty_decides_when_markers_are_written() {
    for (duty, expected) in [
        (MarkerDuty::Continuous, [true, true]),
        (MarkerDuty::AtFinish, [false, true]),
        (MarkerDuty::LeftToRun, [false, false]),
    ] {
        let (directory, lake) = new_lake().await;
        let marker = directory.path().join("t/dt=1/_SUCCESS");
        let (mut writer, mut batch) = writer_and_batch(&lake, duty, ONE_ATTEMPT, "a").await;
        writer.commit(&mut batch).await.unwrap();
        let after_commit = marker.exists();
        writer.finish().await.unwrap();
        assert_eq!([after_commit, marker.exists()], expected, "{duty:?}");
    }
}

#[tokio::test]
async fn another_runs_commit_of_the_same_offsets_is_not_ones_own() {
    let (directory, lake) = new_lake().await;
    let duty = MarkerDuty::LeftToRun;
    let (mut winner, mut won) = writer_and_batch(&lake, duty, ONE_ATTEMPT, "won").await;
    let (mut loser, mut lost) = writer_and_batch(&lake, duty, ONE_ATTEMPT, "lost").await;
    assert_eq!(
        winner.commit(&mut won).await.unwrap(),
        CommitOutcome::Committed
    );
    assert_eq!(loser.commit(&mut lost).await.unwrap(), CommitOutcome::Stale);
    assert!(!directory.path().join("t/dt=1/lost").exists());
}

#[tokio::test]
async fn a_commit_that_fails_after_the_head_has_moved_lands_once() {
    let (directory, lake) = new_lake().await;
    let obstacle = directory.path().join("t/dt=1");
    std::fs::create_dir(directory.path().join("t")).unwrap();
    std::fs::write(&obstacle, "in the way").unwrap();
    let monitor = MendingMonitor(obstacle.clone());
    let (mut writer, mut batch) =
        writer_and_batch(&lake, MarkerDuty::LeftToRun, monitor, "a").await;
    assert_eq!(
        writer.commit(&mut batch).await.unwrap(),
        CommitOutcome::Committed
    );
    assert_eq!(writer.manifest().state.totals.rows, 1);
    assert!(obstacle.join("a").exists());
}
