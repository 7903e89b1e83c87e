//! When a day gets its `_SUCCESS`, and when it must not.

use std::fs;
use std::process::Command;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::pipeline::{ORDERS, Pipeline};
use crate::support::wait_until;

const MARCH_1: i64 = 1_709_287_200_000;
const DAY: i64 = 86_400_000;

/// Preloaded, it puts the clock of a process two days ahead.
const CLOCK_AHEAD: &str = "
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += 2 * 86400;
    return outcome;
}";

fn is_marked(pipeline: &Pipeline, table: &str, millis: i64) -> bool {
    let day = Timestamp::from_millisecond(millis).unwrap().strftime("%F");
    pipeline
        .lake()
        .join(format!("{table}/dt={day}/_SUCCESS"))
        .exists()
}

fn watermark(pipeline: &Pipeline) -> Option<Timestamp> {
    let status: Value = serde_json::from_str(&pipeline.expect("status --json", 0)).unwrap();
    status[0]["watermark"]
        .as_str()
        .map(|time| time.parse().unwrap())
}

#[test]
fn a_message_without_a_timestamp_closes_no_day() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_at("orders", -1, r#"{"id":0}"#);
    pipeline.send_at("orders", MARCH_1, r#"{"id":1}"#);
    pipeline.land();
    assert!(!is_marked(&pipeline, "orders", MARCH_1));
    assert_eq!(watermark(&pipeline).unwrap().as_millisecond(), MARCH_1);
}

#[test]
fn what_a_clock_that_was_ahead_has_closed_is_opened_again() {
    let pipeline = Pipeline::new(&[("orders", 1)], &format!("{ORDERS}idle_after = '1h'"));
    let source = pipeline.home.path().join("clock.c");
    let library = pipeline.home.path().join("clock.so");
    fs::write(&source, CLOCK_AHEAD).unwrap();
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    // Its day is open for another hour at least, whenever this runs.
    let soon = Timestamp::now().as_millisecond() + DAY / 24;
    pipeline.send_at("orders", MARCH_1, r#"{"id":1}"#);
    pipeline.send_at("orders", soon, r#"{"id":2}"#);
    pipeline.land();
    pipeline
        .spawn("run --until-end", |command| {
            _ = command.env("LD_PRELOAD", &library)
        })
        .await_exit(0);
    assert!(
        is_marked(&pipeline, "orders", soon),
        "the clock was not ahead"
    );

    pipeline.land();
    assert!(watermark(&pipeline) <= Some(Timestamp::now()));
    assert!(!is_marked(&pipeline, "orders", soon) && is_marked(&pipeline, "orders", MARCH_1));
    pipeline
        .spawn("run --until-end", |command| {
            _ = command.env("LD_PRELOAD", &library)
        })
        .await_exit(0);
    assert!(
        is_marked(&pipeline, "orders", soon),
        "the day does not await its marker again"
    );
}

#[test]
fn idleness_outlasts_a_restart() {
    let pipeline = Pipeline::new(&[("orders", 2)], &format!("{ORDERS}idle_after = '1h'"));
    pipeline.send_at("orders", MARCH_1, r#"{"id":1}"#);
    pipeline.land();
    // An old timestamp is no sign of idleness: the producer may be working through old data.
    assert!(!is_marked(&pipeline, "orders", MARCH_1));
    pipeline.configure("shop", &format!("{ORDERS}idle_after = '3s'"));
    wait_until("a run marks the day", || {
        pipeline.land();
        is_marked(&pipeline, "orders", MARCH_1)
    });
}

#[test]
fn a_quiet_table_is_closed_by_later_changes_of_its_own_connector() {
    let topics = ["cdc.shop.quiet", "cdc.shop.busy", "cdc.billing.busy"];
    let stream =
        "[[stream]]\ntopics = 'cdc.*'\ninput = 'debezium'\ntable = '{table}'\nroll.age = '200ms'";
    let pipeline = Pipeline::new(&topics.map(|topic| (topic, 1)), stream);
    let send = |topic: &str, op: &str, time: i64| {
        let (name, table) = topic.rsplit_once('.').unwrap();
        let source = json!({"name": name, "db": "db", "table": format!("{table}_{}", &name[4..]), "ts_ms": time});
        pipeline.send(
            topic,
            0,
            [json!({"op": op, "after": {"id": 1}, "source": source}).to_string()],
        );
    };
    send("cdc.shop.quiet", "c", MARCH_1);
    send("cdc.billing.busy", "c", MARCH_1 + 5 * DAY);
    send("cdc.shop.busy", "r", MARCH_1 + 5 * DAY);
    pipeline.land();
    assert!(
        !is_marked(&pipeline, "quiet_shop", MARCH_1),
        "another connector or a snapshot has closed the day"
    );
    send("cdc.shop.busy", "c", MARCH_1 + DAY);
    pipeline.land();
    assert!(is_marked(&pipeline, "quiet_shop", MARCH_1));

    let _member = pipeline.start();
    send("cdc.shop.quiet", "c", MARCH_1 + 2 * DAY);
    send("cdc.shop.busy", "c", MARCH_1 + 3 * DAY);
    wait_until("a running member marks the day", || {
        is_marked(&pipeline, "quiet_shop", MARCH_1 + 2 * DAY)
    });
}

#[test]
fn a_day_that_only_a_load_has_filled_is_marked_when_the_topic_has_passed_it() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    fs::write(pipeline.home.path().join("extract.json"), r#"{"id":1}"#).unwrap();
    pipeline.expect(
        "convert --lake lake --table orders --as-of 2024-03-02T02:00:00Z extract.json",
        0,
    );
    pipeline.send_at("orders", MARCH_1, r#"{"id":2}"#);
    pipeline.land();
    assert!(!is_marked(&pipeline, "orders", MARCH_1 + DAY));
    pipeline.send_at("orders", MARCH_1 + 2 * DAY, r#"{"id":3}"#);
    pipeline.land();
    assert!(is_marked(&pipeline, "orders", MARCH_1 + DAY));
}

#[test]
fn a_load_that_has_broken_off_gets_no_marker_until_one_ends() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    fs::write(pipeline.home.path().join("a.json"), r#"{"id":1}"#).unwrap();
    fs::write(pipeline.home.path().join("b.json"), "1\n".repeat(2000)).unwrap();
    let convert =
        "convert --lake lake --table orders --set roll.age=1ns --as-of 2024-03-01T02:00:00Z a.json";
    pipeline.expect(&format!("{convert} b.json"), 1);
    pipeline.send_at("orders", MARCH_1 + DAY, r#"{"id":2}"#);
    pipeline.land();
    assert_eq!(
        (
            pipeline.ids("orders"),
            is_marked(&pipeline, "orders", MARCH_1)
        ),
        (vec![1, 2], false)
    );
    pipeline.expect(convert, 0);
    pipeline.land();
    assert!(is_marked(&pipeline, "orders", MARCH_1));
}
