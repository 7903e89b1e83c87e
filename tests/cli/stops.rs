//! The outages that `run` must wait out, and the faults that it must stop for.

use std::ffi::CString;
use std::fs;

use rdkafka::bindings::{self, rd_kafka_resp_err_t as Code};

use crate::support::assert_says;
use crate::support::pipeline::{ORDERS, Pipeline};

const FETCH: i16 = 1;

#[test]
fn a_thousand_rejections_pause_that_topic_and_a_restart_goes_on() {
    let pipeline = Pipeline::new(
        &[("orders", 1), ("other", 1)],
        &ORDERS.replace("'orders'", "'o*'"),
    );
    pipeline.send("orders", 0, ["{"; 1200]);
    pipeline.send_ids("orders", 1, 0..5);
    let member = pipeline.start();
    let page = member.await_page("/readyz", "topic orders is paused");
    assert_says(
        &page,
        &[
            "503",
            "1000 messages in a row",
            "lakefeed replay -c shop.toml",
        ],
    );
    assert_says(
        &member.get("/metrics"),
        &["lakefeed_paused{topic=\"orders\",cause=\"rejections\"} 1"],
    );
    pipeline.send_ids("other", 1, 0..5);
    pipeline.await_ids("other", 0..5);
    assert_eq!(pipeline.rows("dead_letters").len(), 1000);
    member.stop();

    pipeline.land();
    assert_eq!(pipeline.rows("dead_letters").len(), 1200);
    pipeline.await_ids("orders", 0..5);
}

#[test]
fn retention_stops_the_topic_until_the_gap_is_accepted() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    pipeline.land();
    pipeline.send_ids("orders", 1, 10..30);
    pipeline.send_ids("orders", 1, 30..40);
    pipeline.expire("orders", 0, 30);
    let advice = [
        "offsets 10 to 29 of partition 0",
        "lakefeed offsets -c shop.toml --topic orders --accept-gap",
    ];
    assert_says(&pipeline.expect("run --until-end", 1), &advice);
    assert_says(&pipeline.expect("status", 0), &advice);

    let member = pipeline.start();
    assert_says(&member.await_page("/readyz", "paused"), &advice);
    assert_says(
        &pipeline.expect("offsets --topic orders --accept-gap --yes", 0),
        &["20 would never land"],
    );
    pipeline.await_ids("orders", (0..10).chain(30..40));
    member.await_page("/readyz", "200 OK");
    pipeline.expect("audit", 0);
}

#[test]
fn a_recreated_topic_stops_even_if_it_has_grown_past_the_offset() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    let member = pipeline.start();
    pipeline.await_ids("orders", 0..10);
    member.signal(libc::SIGSTOP);
    pipeline.recreate("orders", 1);
    pipeline.send_ids("orders", 1, 100..130);
    member.signal(libc::SIGCONT);
    let page = member.await_page("/readyz", "paused");
    assert_says(
        &page,
        &[
            "re-created",
            "offset 10 of partition 0",
            "--topic orders --to earliest",
        ],
    );
    assert_eq!(pipeline.ids("orders").len(), 10);
    pipeline.expect("offsets --to earliest --yes", 0);
    pipeline.await_ids("orders", (0..10).chain(100..130));
}

#[test]
fn a_deleted_state_is_not_taken_for_a_first_start() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    let member = pipeline.start();
    pipeline.await_ids("orders", 0..10);
    member.await_page("/metrics", "lakefeed_rows_total{topic=\"orders\"} 10");
    fs::rename(
        pipeline.lake().join("_state"),
        pipeline.home.path().join("moved"),
    )
    .unwrap();
    pipeline.send_ids("orders", 1, 10..20);
    member.await_page("/readyz", "--to group:shop");
    member.stop();

    assert_says(
        &pipeline.expect("run --until-end", 1),
        &["has no commit log", "--to group:shop"],
    );
    pipeline.expect("offsets --to group:shop --yes", 0);
    pipeline.land();
    pipeline.await_ids("orders", 0..20);
}

#[test]
fn a_corrupt_batch_is_read_again_and_then_stops_the_topic() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    let topic = CString::new("orders").unwrap();
    let corrupt = Code::RD_KAFKA_RESP_ERR_INVALID_MSG as i32;
    let spoil_a_fetch = || {
        // SAFETY: one error is announced, and one follows.
        unsafe {
            bindings::rd_kafka_mock_partition_push_request_errors(
                pipeline.broker.native(),
                topic.as_ptr(),
                0,
                FETCH,
                1,
                corrupt,
            )
        };
    };
    pipeline.send_ids("orders", 1, 0..10);
    spoil_a_fetch();
    pipeline.land();
    pipeline.send_ids("orders", 1, 10..20);
    (0..50).for_each(|_| spoil_a_fetch());
    assert_says(
        &pipeline.expect("run --until-end", 1),
        &[
            "the batch at offsets 10 to",
            "of partition 0 is corrupt",
            "--partition 0 --to",
        ],
    );
    pipeline.await_ids("orders", 0..10);
}

#[test]
fn a_second_pipeline_into_the_same_table_is_refused_until_its_start_is_set() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    pipeline.land();
    pipeline.send_ids("orders", 1, 10..20);
    pipeline.configure("renamed", ORDERS);
    for command in ["check", "run"] {
        assert_says(
            &pipeline.expect(command, 78),
            &["pipeline shop has already landed topic orders"],
        );
    }
    pipeline.expect("offsets --to group:shop --yes", 0);
    pipeline.land();
    pipeline.await_ids("orders", 0..20);
}

#[test]
fn a_table_that_cannot_be_written_holds_up_no_other_and_recovers() {
    let pipeline = Pipeline::new(
        &[("orders", 2), ("other", 1)],
        &(ORDERS.replace("'orders'", "'o*'") + "roll.size = '64KiB'"),
    );
    fs::create_dir(pipeline.lake()).unwrap();
    fs::write(pipeline.lake().join("orders"), "in the way").unwrap();
    // More than may be on its way to the partition workers.
    pipeline.send_ids("orders", 2, 0..60_000);
    let member = pipeline.start();
    member.await_page("/readyz", "topic orders is waiting");
    pipeline.send_ids("other", 1, 0..10);
    pipeline.await_ids("other", 0..10);
    fs::remove_file(pipeline.lake().join("orders")).unwrap();
    member.await_page("/metrics", "lakefeed_rows_total{topic=\"orders\"} 60000");
    pipeline.await_ids("orders", 0..60_000);
    member.await_page("/readyz", "200 OK");
}

#[test]
fn a_broker_outage_is_reported_and_ridden_out() {
    let mut pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    let member = pipeline.start();
    pipeline.await_ids("orders", 0..10);
    // SAFETY: the broker outlives both calls.
    unsafe { bindings::rd_kafka_mock_broker_set_down(pipeline.broker.native(), 1) };
    assert_says(
        &pipeline.expect("run --until-end", 69),
        &["Kafka at 127.0.0.1:", "refused"],
    );
    member.await_page("/readyz", "Kafka at 127.0.0.1:");
    assert_says(&member.get("/healthz"), &["200 OK"]);
    // SAFETY: the broker outlives the call.
    unsafe { bindings::rd_kafka_mock_broker_set_up(pipeline.broker.native(), 1) };
    pipeline.broker.reconnect().unwrap();
    pipeline.send_ids("orders", 1, 10..20);
    pipeline.await_ids("orders", 0..20);
    member.await_page("/readyz", "200 OK");
}

#[test]
fn without_a_spill_directory_files_get_smaller_and_the_topic_goes_on() {
    let lake = "lake.memory = '1MiB'\nlake.spill_dir = 'shop.toml/spill'\n";
    let stream = "[[stream]]\ntopics = 'orders'\ninput = 'records'\nformat = 'json'";
    let pipeline = Pipeline::new(&[("orders", 1)], &format!("{lake}{stream}"));
    pipeline.send_ids("orders", 1, 0..20_000);
    let member = pipeline.start();
    member.await_log("recovered");
    assert!(!pipeline.files("orders").is_empty());
    assert_says(&member.log(), &["cannot spill", "files are smaller"]);
    member.await_page("/metrics", "lakefeed_rows_total{topic=\"orders\"} 20000");
    pipeline.await_ids("orders", 0..20_000);
}
