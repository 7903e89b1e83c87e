//! Runs the real commit log, with the lake's state in it, on a storage that pauses, times out, lands calls late, fails
//! over and loses power, while its writers are killed at any call.
//!
//! A seed fixes a whole run. `LAKEFEED_SEEDS=100000` tries more of them.

mod disk;
mod pages;
mod process;
mod rules;
mod schema;
mod topic;
mod world;

use rules::ProtocolRule;
use world::{FileSystem, World};

const SEEDS: u64 = 1_000;

/// What the simulated writers do. Each scenario has a module of its name.
#[derive(Clone, Copy)]
enum Scenario {
    Topic,
    Schema,
    Pages,
}

/// Returns the first seed under which something goes wrong, and what that is.
fn search(
    scenario: Scenario,
    system: FileSystem,
    removed: Option<ProtocolRule>,
) -> Option<(u64, String)> {
    let seeds = std::env::var("LAKEFEED_SEEDS").map_or(SEEDS, |seeds| seeds.parse().unwrap());
    (0..seeds).find_map(|seed| {
        fastrand::seed(seed);
        let world = World::new(system, removed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        match scenario {
            Scenario::Topic => runtime.block_on(topic::run(world.clone())),
            Scenario::Schema => runtime.block_on(schema::run(world.clone())),
            Scenario::Pages => runtime.block_on(pages::run(world.clone())),
        }
        let violation = world.state().violation.take();
        violation.map(|violation| (seed, violation))
    })
}

#[test]
fn every_record_lands_once_on_hdfs() {
    assert_eq!(search(Scenario::Topic, FileSystem::Hdfs, None), None);
}

#[test]
fn every_record_lands_once_on_posix() {
    assert_eq!(search(Scenario::Topic, FileSystem::Posix, None), None);
}

#[test]
fn the_published_schema_only_grows_on_hdfs() {
    assert_eq!(search(Scenario::Schema, FileSystem::Hdfs, None), None);
}

#[test]
fn the_published_schema_only_grows_on_posix() {
    assert_eq!(search(Scenario::Schema, FileSystem::Posix, None), None);
}

#[test]
fn every_page_of_overlapping_pulls_lands_once_on_hdfs() {
    assert_eq!(search(Scenario::Pages, FileSystem::Hdfs, None), None);
}

#[test]
fn every_page_of_overlapping_pulls_lands_once_on_posix() {
    assert_eq!(search(Scenario::Pages, FileSystem::Posix, None), None);
}

/// Defines a test for each rule. It shows that the rule is needed, and that the seeds above would notice its loss.
macro_rules! it_fails_without {
    ($($test:ident: $scenario:ident, $system:ident, $rule:ident;)*) => {
        mod it_fails_without {
            use super::*;
            $(#[test]
            fn $test() {
                let (seed, violation) = search(Scenario::$scenario, FileSystem::$system, Some(ProtocolRule::$rule)).expect("no seed fails");
                println!("seed {seed}: {violation}");
            })*
        }
    };
}

it_fails_without! {
    a_commit_that_consumes_the_head: Topic, Hdfs, CommitConsumesTheHead;
    head_names_that_never_recur: Topic, Hdfs, HeadNamesNeverRecur;
    checking_from: Topic, Hdfs, CheckFrom;
    checking_every_partition: Topic, Hdfs, CheckEveryPartition;
    checking_the_epoch: Topic, Hdfs, CheckEpoch;
    from_being_the_readers_position: Topic, Hdfs, FromIsTheReadersPosition;
    repeating_a_failed_write: Topic, Hdfs, FailedWriteDoesNotCount;
    the_manifest_before_the_head: Topic, Hdfs, ManifestBeforeHead;
    a_fresh_manifest_for_each_attempt: Topic, Hdfs, NeverRewriteManifest;
    keeping_a_batch_after_an_error: Topic, Hdfs, ErrorNeverJustifiesDelete;
    finishing_before_committing: Topic, Hdfs, FinishBeforeCommitting;
    a_pass_on_assignment: Topic, Hdfs, PassOnAssignment;
    a_pass_on_a_timer: Topic, Hdfs, PassOnTimer;
    publishing_by_rename: Topic, Hdfs, PublishByRename;
    distrusting_not_found: Topic, Hdfs, NotFoundIsNotPublished;
    making_parents: Topic, Hdfs, MakeParents;
    syncing_the_head_on_hdfs: Topic, Hdfs, SyncTheHead;
    finishing_by_ones_own_delete: Topic, Hdfs, OnlyOwnDeleteFinishes;
    cleaning_by_offset: Topic, Hdfs, CleanByOffset;
    cleaning_only_what_is_strictly_behind: Topic, Hdfs, CleanOnlyStrictlyBehind;
    comparing_epochs_when_cleaning: Topic, Hdfs, CleanComparesEpoch;
    finishing_before_cleaning: Topic, Hdfs, CleanOnlyAfterFinish;
    cleaning_only_older_manifests: Topic, Hdfs, CleanOnlyOlderManifests;
    a_first_start_by_one_rename: Topic, Hdfs, FirstStartByOneRename;
    distrusting_an_empty_listing: Topic, Posix, EmptyListingIsNotNewLog;
    syncing_data: Topic, Posix, SyncData;
    syncing_staging: Topic, Posix, SyncStaging;
    syncing_manifests: Topic, Posix, SyncManifests;
    every_finisher_syncing_the_head: Topic, Posix, SyncTheHead;
    every_finisher_syncing_destinations: Topic, Posix, EveryFinisherSyncsDestinations;
    syncing_ancestors: Topic, Posix, SyncAncestors;
    knowing_ones_own_commit: Pages, Hdfs, KnowOwnCommit;
    consuming_a_schemas_one_copy: Schema, Hdfs, PublishByRename;
    finishing_a_schema_before_using_it: Schema, Hdfs, FinishBeforeCommitting;
    schema_versions_by_compare_and_swap: Schema, Hdfs, CommitConsumesTheHead;
}
