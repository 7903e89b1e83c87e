//! `demo`, `check`, `status`, `offsets`, `replay`, `audit` and `completions`.

use std::fs;
use std::process::Command;

use rdkafka::Offset;
use rdkafka::producer::BaseRecord;
use serde_json::Value;

use crate::support::assert_says;
use crate::support::pipeline::{ORDERS, Pipeline, files_in, rows_of};

const MARCH_1: i64 = 1_709_251_200_000;
const DAY: i64 = 86_400_000;

fn lakefeed(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_lakefeed"))
        .args(arguments)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Ten ids a day from the first of March.
fn send_days(pipeline: &Pipeline, days: i64) {
    for id in 0..days * 10 {
        let value = format!(r#"{{"id":{id}}}"#);
        pipeline
            .broker
            .send(
                BaseRecord::to("orders")
                    .payload(value.as_bytes())
                    .timestamp(MARCH_1 + id / 10 * DAY),
            )
            .unwrap();
    }
    pipeline.broker.flush().unwrap();
}

#[test]
fn the_demo_works_twice_and_doubles_nothing() {
    let home = tempfile::tempdir().unwrap();
    let lake = home.path().join("it's a \"$lake\"");
    for _ in 0..2 {
        assert_says(
            &lakefeed(&["demo", "--lake", lake.to_str().unwrap()]),
            &[r#""total":"34.52""#, "Teapot"],
        );
        let count = |table| {
            files_in(&lake.join(table))
                .iter()
                .map(|file| rows_of(file).len())
                .sum::<usize>()
        };
        assert_eq!(
            ["orders", "products", "dead_letters"].map(count),
            [1270, 40, 1]
        );
    }
    assert_says(
        &lakefeed(&["status", "--lake", lake.to_str().unwrap()]),
        &["demo/erp.products"],
    );
}

#[test]
fn check_previews_and_changes_nothing() {
    let pipeline = Pipeline::new(
        &[("orders", 2)],
        &format!("{ORDERS}columns.Total.type = 'decimal(8,2)'"),
    );
    pipeline
        .broker
        .send(
            BaseRecord::to("orders")
                .payload(&br#"{"id":1,"total":19.9}"#[..])
                .timestamp(MARCH_1),
        )
        .unwrap();
    pipeline.send("orders", 1, ["{"]);
    let output = pipeline.expect("check", 0);
    let expected = [
        "2 messages read, 1 rejected",
        "decimal(8,2)",
        "lake/orders/dt=2024-03-01/*.avro",
        r#""total":"19.90""#,
    ];
    assert_says(&output, &expected);
    assert_eq!(fs::read_dir(pipeline.home.path()).unwrap().count(), 1);
    assert_eq!(pipeline.group_offset("shop", "orders", 0), Offset::Invalid);
}

#[test]
fn check_finds_what_would_go_wrong() {
    let pipeline = Pipeline::new(&[("orders", 1)], &format!("{ORDERS}key = 'id'"));
    pipeline.send("orders", 0, [r#"{"id":1,"total":2}"#]);
    pipeline.land();
    for (settings, complaint) in [
        (
            format!("{ORDERS}columns.totl.drop = true"),
            "column total of table orders is spelled almost like",
        ),
        (
            format!("{ORDERS}columns.totl.type = 'long'"),
            "columns.totl matches no column; did you mean `total`?",
        ),
        (
            ORDERS.replace("orders", "ordres"),
            "no topic matches `ordres`; did you mean `orders`?",
        ),
        (
            ORDERS.replace("records", "debezium"),
            "every message that was read is rejected",
        ),
        (
            format!("{ORDERS}format = 'json'"),
            "table orders has format = avro",
        ),
        (
            format!("lake.spill_dir = 'shop.toml/spill'\n{ORDERS}"),
            "set `lake.spill_dir`",
        ),
        (format!("{ORDERS}key = 'total'"), "key"),
        (format!("{ORDERS}schema = 'none.avsc'"), "none.avsc"),
        (
            format!("{ORDERS}fromat = 'json'"),
            "shop.toml:10: stream.fromat: unknown key `fromat`; did you mean `format`?",
        ),
    ] {
        pipeline.configure("shop", &settings);
        assert_says(&pipeline.expect("check", 78), &[complaint]);
    }
}

#[test]
fn status_shows_offsets_lag_and_dead_letters() {
    let pipeline = Pipeline::new(&[("orders", 2)], ORDERS);
    pipeline.send_ids("orders", 2, 0..10);
    pipeline.send("orders", 1, ["{"]);
    let status =
        || serde_json::from_str::<Value>(&pipeline.expect("status --json", 0)).unwrap()[0].clone();
    assert_eq!(
        (&status()["lag"], &status()["last_commit"]),
        (&11.into(), &Value::Null)
    );
    pipeline.land();
    pipeline.send_ids("orders", 2, 10..14);
    let status = status();
    assert_eq!(
        [
            &status["lag"],
            &status["rows"],
            &status["dead_letters"],
            &status["partitions"][1]["committed"]
        ],
        [4, 10, 1, 6]
    );
    assert_says(
        &pipeline.expect("status", 0),
        &["DEAD LETTERS", "orders", "s ago"],
    );
}

#[test]
fn status_shows_a_pause_that_only_a_member_has_seen_until_it_is_over() {
    let stream = ORDERS.replace("records", "debezium");
    let pipeline = Pipeline::new(&[("orders", 2)], &format!("{stream}meta = false"));
    pipeline.send(
        "orders",
        1,
        [r#"{"op":"d","before":{"id":1},"source":{"table":"orders","ts_ms":1}}"#],
    );
    let member = pipeline.start();
    member.await_page("/readyz", "paused");
    member.stop();
    let pause = [
        "orders: paused: partition 1, offset 0",
        "remove `meta = false`",
    ];
    assert_says(&pipeline.expect("status", 0), &pause);
    assert_says(
        &lakefeed(&["status", "--lake", pipeline.lake().to_str().unwrap()]),
        &pause,
    );

    pipeline.configure("shop", &format!("{stream}table = 'changes'"));
    pipeline.land();
    assert!(!pipeline.expect("status", 0).contains("paused"));
}

#[test]
fn offsets_shows_its_plan_and_moves_a_running_member() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    send_days(&pipeline, 3);
    pipeline.set_group_offset("connect", "orders", 0, 25);
    pipeline.expect("offsets --to group:conect", 2);
    pipeline.expect("offsets --to 31", 2);
    assert_says(
        &pipeline.expect("offsets --to latest", 0),
        &["30 offsets would not be read", "Nothing was changed"],
    );
    assert!(!pipeline.lake().exists());
    pipeline.expect("offsets --to group:connect --yes", 0);
    let _member = pipeline.start();
    pipeline.await_ids("orders", 25..30);
    assert_says(
        &pipeline.expect("offsets --to 20 --yes", 0),
        &["5 offsets would land a second time"],
    );
    pipeline.await_ids("orders", (20..25).chain((25..30).flat_map(|id| [id, id])));
    assert_says(
        &pipeline.expect("audit", 1),
        &["orders, partition 0, doubled: 25 to 29"],
    );
}

#[test]
fn a_hundred_rejected_messages_are_replayed_once() {
    let pipeline = Pipeline::new(
        &[("orders", 2)],
        &format!("{ORDERS}columns.total.type = 'decimal(4,2)'"),
    );
    let message = |id: i64| {
        format!(
            r#"{{"id":{id},"total":"{}.50"}}"#,
            if id % 2 == 0 { 1 } else { 1000 }
        )
    };
    pipeline.send("orders", 0, (0..100).map(message));
    pipeline.send("orders", 1, (100..200).map(message));
    pipeline.land();
    assert_eq!(pipeline.rows("dead_letters").len(), 100);
    assert_says(
        &pipeline.expect("replay", 65),
        &["replayed 0 dead letters", "100 still rejected"],
    );

    pipeline.configure(
        "shop",
        &format!("{ORDERS}columns.total.type = 'decimal(8,2)'"),
    );
    assert_says(
        &pipeline.expect("replay --dry-run", 0),
        &["would replay 100"],
    );
    assert_eq!(pipeline.ids("orders").len(), 100);
    assert_says(
        &pipeline.expect("replay", 0),
        &["replayed 100 dead letters into 100 rows"],
    );
    // As a user's compaction would.
    pipeline
        .files("dead_letters")
        .iter()
        .for_each(|file| fs::rename(file, file.with_extension("merged.json")).unwrap());
    assert_says(
        &pipeline.expect("replay", 0),
        &["replayed 0 dead letters", "100 replayed before"],
    );
    assert_eq!(pipeline.ids("orders"), Vec::from_iter(0..200));
    pipeline.expect("audit", 0);
}

#[test]
fn a_finished_day_of_replayed_rows_gets_its_marker() {
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("{ORDERS}columns.total.type = 'decimal(2,0)'"),
    );
    pipeline.send_at("orders", MARCH_1, r#"{"total":"100"}"#);
    pipeline.send_at("orders", MARCH_1 + DAY, r#"{"total":"1"}"#);
    pipeline.land();
    pipeline.configure(
        "shop",
        &format!("{ORDERS}columns.total.type = 'decimal(4,0)'"),
    );
    pipeline.expect("replay", 0);
    assert!(
        pipeline
            .lake()
            .join("orders/dt=2024-03-01/_SUCCESS")
            .exists()
    );
}

#[test]
fn audit_names_missing_and_doubled_offsets() {
    for format in [
        "format = 'avro'",
        "format = 'json'\ncodec = 'gzip'",
        "format = 'json'\njson_style = 'hadoop'",
    ] {
        let pipeline = Pipeline::new(
            &[("orders", 1)],
            &format!("[[stream]]\ntopics = 'orders'\ninput = 'records'\n{format}"),
        );
        send_days(&pipeline, 3);
        pipeline.send("orders", 0, ["{"]);
        pipeline.land();
        let words = pipeline
            .expect("audit", 0)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        assert_says(&words, &["orders 30 1 0 0 0"]);

        let files = pipeline.files("orders");
        fs::remove_file(&files[0]).unwrap();
        assert_says(
            &pipeline.expect("audit", 1),
            &["orders, partition 0, missing: 0 to 9"],
        );
        fs::copy(&files[2], &files[0]).unwrap();
        assert_says(
            &pipeline.expect("audit", 1),
            &["orders, partition 0, doubled: 20 to 29"],
        );
    }
}

#[test]
fn a_reader_that_has_gone_changes_neither_a_verdict_nor_what_is_done() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    let unread = |mut command: Command| {
        let (_, stdout) = std::io::pipe().unwrap();
        command
            .stdout(stdout)
            .output()
            .unwrap()
            .status
            .code()
            .unwrap()
    };
    send_days(&pipeline, 2);
    pipeline.send("orders", 0, ["{"]);
    pipeline.land();
    assert_eq!(unread(pipeline.command("audit")), 0);
    assert_eq!(unread(pipeline.command("replay")), 65);
    let files = pipeline.files("orders");
    let mut compare = pipeline.command("compare --key id");
    compare.args(&files);
    assert_eq!(unread(compare), 1);
    fs::remove_file(&files[0]).unwrap();
    assert_eq!(unread(pipeline.command("audit")), 1);

    assert_eq!(unread(pipeline.command("offsets --to 10 --yes")), 0);
    assert_says(
        &pipeline.expect("status --json", 0),
        &[r#""committed": 10"#],
    );
    pipeline.configure("shop", &ORDERS.replace("orders", "ordres"));
    assert_eq!(unread(pipeline.command("check")), 78);
}

#[test]
fn logs_can_be_json() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..3);
    let log = pipeline.expect("run --until-end --log-format json", 0);
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "committed" && line["rows"] == 3),
        "{log}"
    );
    assert!(lines.iter().all(|line| line["level"] == "info"), "{log}");
}

#[test]
fn every_command_has_examples_completions_and_a_place_in_the_manual() {
    let help = lakefeed(&["--help"]);
    let script = lakefeed(&["completions", "bash"]);
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands
        .filter(|command| !["", "help"].contains(command))
        .collect();
    assert!(commands.len() >= 8);
    for command in commands {
        assert_says(
            &lakefeed(&[command, "--help"]),
            &["Example", &format!("lakefeed {command}")],
        );
        assert_says(&script, &[command]);
        assert_says(
            include_str!("../../docs/commands.md"),
            &[&format!("`{command}")],
        );
    }
}
