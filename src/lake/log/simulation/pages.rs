//! The scenario of overlapping pulls. A pull's offset only counts commits, so two batches with equal offsets can hold
//! different pages.

use std::time::Duration;

use super::process::supervise;
use super::rules::ProtocolRule;
use super::topic::{retry, rows_file};
use super::world::World;
use crate::commit::CommitOutcome;
use crate::lake::{Lake, LakeBatch, LakeChange, LakeManifest, LogName, Span};

const NAME: LogName<'static> = LogName::Pull {
    table: "t",
    source: "s",
};
const PAGES: i64 = 5;

pub(crate) async fn run(world: World) {
    futures::future::join_all((0..2).map(|_| supervise(world.clone(), pull))).await;
    // Late calls land, and then the next pull finishes what they have committed.
    tokio::time::sleep(Duration::from_secs(1)).await;
    supervise(world.clone(), pull).await;
    world.state().take_published();
    let mut pages = world.state().taken.clone();
    pages.sort();
    world.check(
        pages == Vec::from_iter((0..PAGES).map(|page| page.to_string())),
        || format!("published {pages:?}"),
    );
}

async fn pull(world: World, lake: Lake) {
    let position = |manifest: &LakeManifest| {
        (
            manifest.state.next(0),
            manifest.state.cursor.as_i64().unwrap_or(0),
        )
    };
    let mut log = retry(&world, async || lake.open_or_create_log(&NAME, None).await).await;
    let (mut commits, mut page) = position(log.manifest());
    while page < PAGES {
        let end = (page + fastrand::i64(1..=3)).min(PAGES);
        let mut batch = LakeBatch::new(
            0,
            LakeChange::new([(0, Span::new(commits, commits + 1))].into()),
        );
        batch.change.cursor = Some(end.into());
        batch.change.files.push(rows_file(
            0,
            (page..end).map(|page| format!("{page}\n")).collect(),
        ));
        world.delay().await;
        let outcome = retry(&world, async || log.commit(&mut batch).await).await;
        let ends_at_the_same_place = batch.is_offered() && log.state().next(0) == commits + 1;
        let goes_on = outcome == CommitOutcome::Committed
            || (world.lacks(ProtocolRule::KnowOwnCommit) && ends_at_the_same_place);
        (commits, page) = if goes_on {
            (commits + 1, end)
        } else {
            position(log.manifest())
        };
    }
}
