//! What brokers do to a pipeline: logs that lose messages, partitions and topics that come and go, and refusals.

use std::collections::BTreeMap;
use std::ffi::CString;

use rdkafka::bindings::{self, rd_kafka_resp_err_t as Code};
use serde_json::Value;

use crate::support::assert_says;
use crate::support::pipeline::{ORDERS, Pipeline};

const FETCH: i16 = 1;
const METADATA: i16 = 3;
const JOIN_GROUP: i16 = 11;
const CONSUMER_GROUP_HEARTBEAT: i16 = 68;
const NO_LEADER: i32 = -1;

/// Raises the partition's leader epoch.
fn elect(pipeline: &Pipeline, topic: &str, partition: i32, broker: i32) {
    let topic = CString::new(topic).unwrap();
    // SAFETY: both pointers are valid for the call.
    unsafe {
        bindings::rd_kafka_mock_partition_set_leader(
            pipeline.broker.native(),
            topic.as_ptr(),
            partition,
            broker,
        )
    };
}

fn refuse(pipeline: &Pipeline, request: i16, code: Code, times: usize) {
    let errors = vec![code; times];
    // SAFETY: the count is the array's.
    unsafe {
        bindings::rd_kafka_mock_push_request_errors_array(
            pipeline.broker.native(),
            request,
            times,
            errors.as_ptr(),
        )
    };
}

/// librdkafka takes this for a leader that is about to move, and tries again without a word.
fn withhold_messages(pipeline: &Pipeline) {
    refuse(
        pipeline,
        FETCH,
        Code::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        10_000,
    );
}

/// Its topics have no ids, so one that is made again passes for the same with another log.
fn pipeline_without_topic_ids(partitions: i32) -> Pipeline {
    let pipeline = Pipeline::new(&[("orders", partitions)], ORDERS);
    pipeline.broker.hide_topic_ids();
    pipeline
}

fn make_again(pipeline: &mut Pipeline, partitions: i32) {
    pipeline.recreate("orders", partitions);
    pipeline.broker.reconnect().unwrap();
}

fn status(pipeline: &Pipeline) -> BTreeMap<String, Value> {
    let topics: Vec<Value> = serde_json::from_str(&pipeline.expect("status --json", 0)).unwrap();
    topics
        .into_iter()
        .map(|topic| (topic["topic"].as_str().unwrap().to_owned(), topic))
        .collect()
}

#[test]
fn a_truncated_log_pauses_its_topic_until_offsets_are_set() {
    let all = [
        ("audit", 1),
        ("run --until-end", 1),
        ("run --until-end", 1),
        ("status", 0),
    ];
    // More new messages than were lost, as many, and fewer. In the last case no member meets the truncation.
    for (new, commands) in [
        (100..180, &all[..]),
        (100..150, &all),
        (100..110, &all),
        (100..180, &all[..1]),
    ] {
        let mut pipeline = pipeline_without_topic_ids(1);
        pipeline.send_ids("orders", 1, 0..100);
        pipeline.land();
        make_again(&mut pipeline, 1);
        pipeline.send_ids("orders", 1, 0..50);
        elect(&pipeline, "orders", 0, 1);
        pipeline.send_ids("orders", 1, new.clone());

        let advice = [
            "lost offsets 50 to 99 of partition 0",
            "--topic orders --partition 0 --to 50",
        ];
        for &(command, code) in commands {
            assert_says(&pipeline.expect(command, code), &advice);
        }
        let plan = pipeline.expect("offsets --topic orders --partition 0 --to 50 --yes", 0);
        assert_says(
            &plan,
            &["0 offsets would land a second time, and 0 would never land"],
        );
        pipeline.land();
        pipeline.await_ids("orders", (0..100).chain(new));
        pipeline.expect("audit", 0);
    }
}

#[test]
fn a_new_leader_with_the_same_log_raises_no_alarm() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    for first in [0, 10, 20] {
        pipeline.send_ids("orders", 1, first..first + 10);
        pipeline.land();
        elect(&pipeline, "orders", 0, 1);
    }
    pipeline.land();
    pipeline.await_ids("orders", 0..30);
    pipeline.expect("audit", 0);
}

#[test]
fn a_new_partition_that_retention_has_reached_pauses_its_topic() {
    let mut pipeline = pipeline_without_topic_ids(1);
    pipeline.send_ids("orders", 1, 0..10);
    pipeline.land();
    make_again(&mut pipeline, 2);
    pipeline.send_ids("orders", 1, 0..10);
    for ids in [10..70, 70..80] {
        pipeline.send("orders", 1, ids.map(|id| format!(r#"{{"id":{id}}}"#)));
    }
    pipeline.expire("orders", 1, 60);
    for (command, code) in [("status", 0), ("run --until-end", 1)] {
        assert_says(
            &pipeline.expect(command, code),
            &["offsets 0 to 59 of partition 1", "--accept-gap"],
        );
    }
    assert_says(
        &pipeline.expect("offsets --accept-gap --yes", 0),
        &["60 would never land"],
    );
    pipeline.land();
    pipeline.await_ids("orders", (0..10).chain(70..80));
}

#[test]
fn a_first_start_for_one_partition_lets_the_others_begin_at_their_earliest() {
    let pipeline = Pipeline::new(&[("orders", 2)], ORDERS);
    pipeline.send_ids("orders", 2, 0..10);
    pipeline.send_ids("orders", 2, 10..14);
    pipeline.expire("orders", 1, 5);
    pipeline.expect("offsets --topic orders --partition 0 --to 5 --yes", 0);
    pipeline.land();
    pipeline.await_ids("orders", 10..14);
}

#[test]
fn an_offline_partition_holds_up_no_other() {
    let pipeline = Pipeline::new(
        &[("orders", 2), ("other", 1)],
        &ORDERS.replace("'orders'", "'o*'"),
    );
    pipeline.send_ids("orders", 2, 0..10);
    pipeline.send_ids("orders", 2, 10..20);
    pipeline.send_ids("other", 1, 0..5);
    // It is offline from the topic's first start on, and does not begin at 0.
    pipeline.expire("orders", 1, 5);
    elect(&pipeline, "orders", 1, NO_LEADER);
    assert_says(
        &pipeline.expect("run --until-end", 69),
        &["topic orders: partition 1 is offline"],
    );
    pipeline.await_ids("orders", (0..20).step_by(2));
    pipeline.await_ids("other", 0..5);

    assert_says(
        &pipeline.expect("audit", 1),
        &[
            "orders cannot be audited: partition 1 is offline",
            "1 of 2 topics",
        ],
    );

    pipeline.send("orders", 0, [r#"{"id":20}"#]);
    let topics = status(&pipeline);
    assert_eq!([&topics["orders"]["lag"], &topics["other"]["lag"]], [1, 0]);
    assert_says(
        topics["orders"]["problem"].as_str().unwrap(),
        &["partition 1 is offline"],
    );
    let member = pipeline.start();
    pipeline.await_ids("orders", (0..=20).step_by(2));
    member.await_page("/readyz", "topic orders is waiting: partition 1 is offline");
    member.await_page(
        "/metrics",
        "lakefeed_lag_messages{topic=\"orders\",partition=\"0\"} 0",
    );

    elect(&pipeline, "orders", 1, 1);
    pipeline.await_ids("orders", (0..=20).filter(|id| id % 2 == 0 || *id > 10));
    member.await_page("/readyz", "200 OK");
}

#[test]
fn a_slow_listing_of_topics_does_not_make_a_member_join_twice() {
    let pipeline = Pipeline::new(&[("orders", 1)], "");
    pipeline.configure_with(
        "'session.timeout.ms' = 10000",
        &ORDERS.replace("'orders'", "'o*'"),
    );
    pipeline.send_ids("orders", 1, 0..10);
    let broker = pipeline.broker.native();
    let no_error = Code::RD_KAFKA_RESP_ERR_NO_ERROR as i32;
    // A listing that is asked for along with the join comes back while the leader waits for its own metadata.
    for (request, millis) in [(JOIN_GROUP, 150)]
        .into_iter()
        .chain([(METADATA, 300); 100])
    {
        // SAFETY: one pair of an error and a delay is announced, and follows.
        unsafe {
            bindings::rd_kafka_mock_broker_push_request_error_rtts(
                broker, 1, request, 1, no_error, millis,
            )
        };
    }
    // SAFETY: the broker is alive.
    unsafe { bindings::rd_kafka_mock_start_request_tracking(broker) };
    pipeline.land();
    // SAFETY: the array has `count` requests, and is freed once.
    let joins = unsafe {
        let mut count = 0;
        let requests = bindings::rd_kafka_mock_get_requests(broker, &mut count);
        let keys =
            (0..count).map(|index| bindings::rd_kafka_mock_request_api_key(*requests.add(index)));
        let joins = keys.filter(|&key| key == JOIN_GROUP).count();
        bindings::rd_kafka_mock_request_destroy_array(requests, count);
        joins
    };
    assert_eq!(joins, 1);
}

#[test]
fn a_topic_that_is_deleted_ends_a_run_with_an_end() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send_ids("orders", 1, 0..10);
    withhold_messages(&pipeline);
    let mut member = pipeline.spawn("run --until-end", |_| {});
    member.await_page("/metrics", "lakefeed_committed_offset{topic=\"orders\"");
    pipeline.delete("orders");
    member.await_exit(1);
    assert_says(
        &member.log(),
        &["topic orders was deleted during this run, and 10 of its offsets had not landed"],
    );
}

#[test]
fn a_glob_leaves_out_the_topics_of_kafka_itself() {
    for protocol in ["classic", "consumer"] {
        let pipeline = Pipeline::new(&[("orders", 1), ("__consumer_offsets", 3)], "");
        pipeline.configure_with(
            &format!("'group.protocol' = '{protocol}'"),
            &ORDERS.replace("'orders'", "'*'"),
        );
        pipeline.send_ids("orders", 1, 0..10);
        let member = pipeline.start();
        pipeline.await_ids("orders", 0..10);
        assert_says(&member.log(), &["assigned topics=1 partitions=1"]);
    }
}

#[test]
fn a_topics_id_is_taken_once_it_is_given_and_needs_no_controller() {
    let mut pipeline = pipeline_without_topic_ids(1);
    pipeline.send_ids("orders", 1, 0..10);
    // SAFETY: the broker outlives the call.
    unsafe { bindings::rd_kafka_mock_set_controller_id(pipeline.broker.native(), -1) };
    let mut first = pipeline.spawn("run --until-end", |_| {});
    first.await_exit(0);
    // SAFETY: the broker outlives the call.
    unsafe { bindings::rd_kafka_mock_set_apiversion(pipeline.broker.native(), METADATA, 0, 12) };
    pipeline.land();
    make_again(&mut pipeline, 1);
    pipeline.send_ids("orders", 1, 10..30);
    assert_says(
        &pipeline.expect("run --until-end", 1),
        &["deleted and re-created"],
    );
}

#[test]
fn a_static_member_waits_until_its_old_session_has_ended() {
    let pipeline = Pipeline::new(&[("orders", 1)], "");
    pipeline.configure_with(
        "'group.protocol' = 'consumer', 'group.instance.id' = 'one'",
        ORDERS,
    );
    pipeline.send_ids("orders", 1, 0..10);
    refuse(
        &pipeline,
        CONSUMER_GROUP_HEARTBEAT,
        Code::RD_KAFKA_RESP_ERR_UNRELEASED_INSTANCE_ID,
        2,
    );
    assert_says(&pipeline.land(), &["whose session must end first"]);
    pipeline.await_ids("orders", 0..10);
}

#[test]
fn messages_that_are_never_read_fail_the_health_check() {
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("metrics.stuck_after = '1s'\n{ORDERS}"),
    );
    pipeline.send_ids("orders", 1, 0..10);
    withhold_messages(&pipeline);
    let member = pipeline.start();
    let page = member.await_page(
        "/healthz",
        "topic orders is stuck: partition 0 has messages from offset 0",
    );
    assert_says(&page, &["503"]);
    // SAFETY: the broker outlives the call.
    unsafe { bindings::rd_kafka_mock_clear_request_errors(pipeline.broker.native(), FETCH) };
    pipeline.await_ids("orders", 0..10);
    member.await_page("/healthz", "200 OK");
}

#[test]
fn reading_a_topic_does_not_wait_for_librdkafkas_timer() {
    let names: Vec<String> = (0..12).map(|number| format!("orders{number}")).collect();
    let pipeline = Pipeline::new(
        &names
            .iter()
            .map(|name| (name.as_str(), 1))
            .collect::<Vec<_>>(),
        "",
    );
    pipeline.configure_with("debug = 'metadata'", &ORDERS.replace("'orders'", "'o*'"));
    names
        .iter()
        .for_each(|name| pipeline.send_ids(name, 1, 0..3));
    let log = pipeline.expect("check --log-level debug", 0);
    let asked_by = |reason: &str| {
        log.lines()
            .filter(|it| it.contains("Request metadata") && it.contains(reason))
            .count()
    };
    // The timer comes round once a second, and may happen to meet a topic that has just been started.
    assert!(
        asked_by("refresh unavailable topics") < names.len() / 2,
        "{log}"
    );
    assert!(asked_by("application requested") >= names.len(), "{log}");
}
