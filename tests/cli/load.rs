//! `convert` into a lake.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::scratch::{FinishedRun, Scratch, numbers};
use crate::support::registry::{MockRegistry, RegistryFault};

const LOAD: &str = "convert --input records --lake lake --table Parts";

fn records(ids: impl IntoIterator<Item = i64>) -> String {
    ids.into_iter()
        .map(|id| format!("{{\"id\":{id}}}\n"))
        .collect()
}

fn landed(scratch: &Scratch) -> Vec<i64> {
    let mut ids = numbers(&scratch.rows("lake/parts"), "id");
    ids.sort_unstable();
    ids
}

#[test]
fn a_file_is_known_by_its_content_and_time() {
    let scratch = Scratch::new();
    scratch
        .write("in/part-0", records([1, 2]))
        .run(&format!("{LOAD} in"), 0);
    scratch
        .write("copy", records([1, 2]))
        .run(&format!("{LOAD} in copy"), 0)
        .says("copy: the same content");
    assert_eq!(landed(&scratch), [1, 2]);
    scratch
        .write("in/part-0", records([3]))
        .run(&format!("{LOAD} in"), 0);
    scratch.run(&format!("{LOAD} in --as-of 2024-03-01T00:00:00Z"), 0);
    scratch.run(&format!("{LOAD} in --as-of 2024-03-01T01:00:00+01:00"), 0);
    assert_eq!(landed(&scratch), [1, 2, 3, 3]);
}

#[test]
fn a_load_that_is_killed_and_repeated_adds_no_row_twice() {
    let scratch = Scratch::new();
    for file in 0..30 {
        scratch.write(
            &format!("in/{file:02}"),
            records(file * 500..(file + 1) * 500),
        );
    }
    let line = format!("{LOAD} in --set roll.age=1ns");
    for files in [1, 5, 10] {
        let mut child = scratch
            .command(&line)
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while scratch.files("lake/parts").len() < files && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap();
    }
    scratch.run(&line, 0).says("already loaded");
    assert_eq!(landed(&scratch), Vec::from_iter(0..15_000));
}

#[test]
fn a_file_read_as_the_wrong_kind_can_be_loaded_again() {
    let scratch = Scratch::new();
    scratch
        .write("few", records([1, 2]))
        .write("many", records(3..2000));
    scratch
        .run("convert --input debezium --lake lake --table parts few", 65)
        .says("wrote no row");
    scratch
        .run("convert --input debezium --lake lake --table parts many", 1)
        .says("check --input");
    scratch.run(&format!("{LOAD} few many"), 0);
    assert_eq!(landed(&scratch), Vec::from_iter(1..2000));
    assert!(scratch.files("lake/dead_letters").is_empty());
}

#[test]
fn only_an_explicit_empty_table_retires_every_key() {
    let scratch = Scratch::new();
    scratch
        .write("in", records([1]))
        .run(&format!("{LOAD} in --as-of 2024-03-01T00:00:00Z"), 0);
    let later = format!("{LOAD} in --as-of 2024-03-02T00:00:00Z");
    for blank in ["", " \n", "null\n"] {
        let output = scratch
            .write("in", blank)
            .command(&format!("{later} --complete"))
            .output()
            .unwrap();
        assert!(!output.status.success(), "{blank:?}");
    }
    scratch.write("in", "\n").run(&later, 0);
    scratch
        .run(&format!("{later} --complete"), 1)
        .says("would retire every key");
    assert_eq!(scratch.rows("lake/parts").len(), 1);
    scratch
        .write("in", "[]")
        .run(&format!("{later} --complete"), 0);
    assert_eq!(
        scratch.rows("lake/parts/dt=2024-03-02")[0]["meta_op"],
        "truncate"
    );
}

#[test]
fn offsets_go_on_from_load_to_load() {
    let scratch = Scratch::new();
    for ids in [[0, 1], [2, 3]] {
        scratch
            .write("in", records(ids))
            .run(&format!("{LOAD} in"), 0);
    }
    let rows = scratch.rows("lake/parts");
    assert_eq!(
        (rows.len(), numbers(&rows, "meta_offset")),
        (4, numbers(&rows, "id"))
    );
}

#[test]
fn a_row_that_no_partition_can_hold_is_rejected_alone() {
    let scratch = Scratch::new();
    scratch.write(
        "in",
        format!(
            "{{\"id\":1,\"bin\":\"a\"}}\n{{\"id\":2,\"bin\":\"{}\"}}\n",
            "x".repeat(300)
        ),
    );
    scratch
        .run(&format!("{LOAD} in --set partition_by=['bin']"), 65)
        .says("in:2:1: rejected");
    assert_eq!(
        (landed(&scratch), scratch.rows("lake/dead_letters").len()),
        (vec![1], 1)
    );
}

#[test]
fn a_cut_off_file_lands_no_row() {
    let scratch = Scratch::new();
    let array = format!("[{}", records(0..40_000).replace('\n', ","));
    scratch
        .write("in.json", array)
        .run(&format!("{LOAD} in.json --set roll.age=1ns"), 1)
        .says("cut off");
    assert!(landed(&scratch).is_empty());
}

#[test]
fn an_extract_for_a_table_with_changes_needs_its_time() {
    let scratch = Scratch::new();
    scratch.write(
        "change",
        r#"{"database":"d","table":"t","type":"insert","ts":1709251200,"data":{"id":1}}"#,
    );
    scratch.run(
        "convert --input maxwell --lake lake --table parts change",
        0,
    );
    scratch
        .write("extract", records([2]))
        .run(&format!("{LOAD} extract"), 2)
        .says("--as-of");
    assert_eq!(landed(&scratch), [1]);
    scratch.run(&format!("{LOAD} extract --as-of 2024-02-01T00:00:00Z"), 0);
    assert_eq!(
        scratch.rows("lake/parts/dt=2024-02-01")[0]["meta_op"],
        "snapshot"
    );
}

#[test]
fn a_complete_extract_retires_the_keys_that_it_lacks_unless_it_had_rejections() {
    let scratch = Scratch::new();
    let complete =
        |file: &str, day: u8| format!("{LOAD} {file} --as-of 2024-03-0{day}T00:00:00Z --complete");
    scratch
        .write("first", records([1, 2]))
        .run(&complete("first", 1), 0);
    scratch.write("second", records([2, 3]));
    for _ in 0..2 {
        scratch.run(&complete("second", 2), 0);
    }
    scratch.run("compare lake/parts second --key id", 0);

    scratch.write("third", records([3]) + "{\"id\":");
    for _ in 0..2 {
        scratch
            .run(&complete("third", 3), 65)
            .says("not marked complete");
    }
    scratch.run("compare lake/parts second --key id", 0);
    assert_eq!(
        scratch
            .rows("lake/parts")
            .iter()
            .filter(|row| row["meta_op"] == "truncate")
            .count(),
        2
    );
    assert_eq!(scratch.rows("lake/dead_letters")[0]["source"], "third:2:7");
}

#[test]
fn the_files_of_one_large_input_roll_at_their_size() {
    let scratch = Scratch::new();
    scratch.write("in", records(0..60_000)).run(
        &format!("{LOAD} in --set roll.size=256KiB --set codec=null"),
        0,
    );
    let sizes: Vec<_> = scratch
        .files("lake/parts")
        .iter()
        .map(|file| file.metadata().unwrap().len())
        .collect();
    assert!(
        sizes.len() > 2 && sizes.iter().all(|&size| size < 400 << 10),
        "{sizes:?}"
    );
    assert_eq!(landed(&scratch), Vec::from_iter(0..60_000));
}

#[test]
fn many_inputs_stay_known_and_leave_the_manifest_small() {
    let scratch = Scratch::new();
    for round in 0..2 {
        for id in round * 300..(round + 1) * 300 {
            scratch.write(&format!("in/{id}"), records([id]));
        }
        scratch.run(&format!("{LOAD} in"), 0).says(": 300 rows");
    }
    scratch
        .write("in/last", records([600]))
        .run(&format!("{LOAD} in"), 0)
        .says(": 1 row");
    assert_eq!(landed(&scratch), Vec::from_iter(0..=600));
    let latest = scratch.files("lake/_state/loads").pop().unwrap();
    assert!(
        latest.parent().unwrap().ends_with("manifests"),
        "{latest:?}"
    );
    assert!(latest.metadata().unwrap().len() < 2_000);
}

/// Loads the row with id -1 from the file `framed`. After that load has read the load log, `meanwhile` runs.
fn load_overlapped_by(scratch: &Scratch, code: i32, meanwhile: impl FnOnce(&str)) -> FinishedRun {
    let schema =
        json!({"type": "record", "name": "part", "fields": [{"name": "id", "type": "long"}]});
    let [slow, quick] = [MockRegistry::start(), MockRegistry::start()];
    [&slow, &quick]
        .iter()
        .for_each(|registry| registry.register(1, &schema));
    slow.state.lock().unwrap().fault = Some(RegistryFault::Status(503));
    let mut command = scratch
        .write("framed", [0, 0, 0, 0, 1, 1])
        .command(&format!("{LOAD} framed --registry {}", slow.url));
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    slow.fail_once_asked(RegistryFault::Status(503));
    meanwhile(&format!("{LOAD} --registry {}", quick.url));
    slow.state.lock().unwrap().fault = None;
    FinishedRun::of(child.wait_with_output().unwrap(), code)
}

#[test]
fn overlapping_loads_land_each_input_once_even_if_the_log_is_archived_between_them() {
    for (others, code) in [("in", 0), ("in framed", 1)] {
        let scratch = Scratch::new();
        (0..250).for_each(|id| _ = scratch.write(&format!("in/{id}"), records([id])));
        let done = load_overlapped_by(&scratch, code, |load| {
            _ = scratch.run(&format!("{load} {others}"), 0)
        });
        assert_eq!(done.stderr.contains("another run"), code == 1);
        assert_eq!(landed(&scratch), Vec::from_iter(-1..250));
    }
}

#[test]
fn a_load_keeps_what_an_overlapping_one_has_noted() {
    let scratch = Scratch::new();
    load_overlapped_by(&scratch, 0, |load| {
        _ = scratch
            .write("in", records(0..5))
            .run(&format!("{load} in"), 0)
    });
    scratch
        .write("later", records([5]))
        .run(&format!("{LOAD} later"), 0);
    let rows = scratch.rows("lake/parts");
    assert_eq!(
        rows.iter().find(|row| row["id"] == 5).unwrap()["meta_offset"],
        5
    );
}

#[test]
fn files_never_take_a_mode_that_their_owner_cannot_read() {
    let scratch = Scratch::new();
    let set_mode = |mode| {
        std::fs::set_permissions(scratch.path("lake/parts"), PermissionsExt::from_mode(mode))
            .unwrap()
    };
    scratch
        .write("in", records([1]))
        .run(&format!("{LOAD} in"), 0);
    set_mode(0o000);
    scratch
        .write("in", records([2]))
        .run(&format!("{LOAD} in"), 1)
        .says("lets nobody read it");
    set_mode(0o755);
    scratch.run(&format!("{LOAD} in"), 0);
    assert_eq!(landed(&scratch), [1, 2]);
    assert!(
        scratch.files("lake/parts").iter().all(|file| file
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o600
            == 0o600)
    );
}

/// Runs `line` to its end, and gives the most memory that it was seen to hold, in MiB.
fn peak_mebibytes(scratch: &Scratch, line: &str) -> u64 {
    let mut child = scratch
        .command(line)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kibibytes = status
            .split("RssAnon:")
            .nth(1)
            .and_then(|rest| rest.split_whitespace().next());
        peak = peak.max(kibibytes.map_or(0, |number| number.parse().unwrap()));
        std::thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().unwrap().success(), "{line}");
    peak >> 10
}

#[test]
fn a_new_column_in_each_message_does_not_hold_every_version_of_the_table() {
    const COLUMNS: usize = 300;
    // Long names make a version large, so that few columns show the growth.
    let name = |number: usize| format!("c{number:0>200}");
    let scratch = Scratch::new();
    scratch.write(
        "many",
        (0..COLUMNS)
            .map(|number| format!("{}\n", json!({ name(number): number })))
            .collect::<String>(),
    );
    for (output, written) in [
        ("", None),
        ("--out out.avro", Some("out.avro")),
        ("--lake lake --table parts", Some("lake/parts")),
    ] {
        let peak = peak_mebibytes(
            &scratch,
            &format!("convert --input records --set meta=false many {output}"),
        );
        assert!(peak < 35, "{output}: {peak} MiB");
        if let Some(rows) = written.map(|path| scratch.rows(path)) {
            assert!(
                (0..COLUMNS).all(|number| numbers(&rows, &name(number)) == [number as i64]),
                "{output}"
            );
        }
    }
}
