//! `run` against an embedded broker and a local lake.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use rdkafka::Offset;
use rdkafka::bindings::{self, rd_kafka_resp_err_t as Code};
use rdkafka::producer::BaseRecord;

use crate::support::pipeline::{ORDERS, Pipeline};
use crate::support::{assert_says, wait_until};

const SLOW_ORDERS: &str = "[[stream]]\ntopics = ['orders']\ninput = 'records'\n";

#[test]
fn one_file_spans_the_partitions_and_a_second_run_adds_nothing() {
    let pipeline = Pipeline::new(
        &[("orders", 4), ("empty", 1)],
        "[[stream]]\ntopics = '*'\ninput = 'records'",
    );
    pipeline.send_ids("orders", 4, 0..1000);
    pipeline.land();
    assert_eq!(pipeline.files("orders").len(), 1);
    pipeline.await_ids("orders", 0..1000);
    assert_eq!(
        pipeline.group_offset("shop", "orders", 3),
        Offset::Offset(250)
    );

    fs::remove_dir_all(pipeline.lake().join("orders")).unwrap();
    pipeline.send_ids("orders", 4, 1000..1010);
    pipeline.land();
    pipeline.await_ids("orders", 1000..1010);
}

#[test]
fn files_roll_by_size() {
    let pipeline = Pipeline::new(
        &[("orders", 2)],
        &format!("{SLOW_ORDERS}format = 'json'\nroll.size = '256KiB'"),
    );
    pipeline.send_ids("orders", 2, 0..20_000);
    pipeline.land();
    pipeline.await_ids("orders", 0..20_000);
    let sizes: Vec<u64> = pipeline
        .files("orders")
        .iter()
        .map(|file| fs::metadata(file).unwrap().len())
        .collect();
    assert!(
        sizes.len() >= 4 && sizes.iter().all(|&size| size < 1 << 20),
        "{sizes:?}"
    );
}

#[test]
fn one_record_on_a_new_topic_becomes_visible_and_is_counted() {
    let pipeline = Pipeline::new(
        &[("shop.a", 1), ("shopxb", 1)],
        &ORDERS.replace("orders", "shop.*"),
    );
    pipeline.send_ids("shopxb", 1, 0..1);
    let member = pipeline.start();
    member.await_page("/readyz", "200 OK");
    pipeline.broker.create_topic("shop.b", 1).unwrap();
    pipeline.send("shop.b", 0, [r#"{"id":7}"#, "{"]);
    pipeline.await_ids("shop_b", [7]);
    member.await_page(
        "/metrics",
        "lakefeed_dead_letters_total{topic=\"shop.b\"} 1",
    );
    let page = member.await_page(
        "/metrics",
        "lakefeed_lag_messages{topic=\"shop.b\",partition=\"0\"} 0",
    );
    assert_says(
        &page,
        &[
            "lakefeed_rows_total{topic=\"shop.b\"} 1",
            "lakefeed_messages_total{topic=\"shop.b\"} 2",
        ],
    );
    assert_says(&member.get("/healthz"), &["200 OK"]);
    assert!(pipeline.files("shopxb").is_empty());

    let manual = include_str!("../../docs/metrics.md");
    for name in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{name}`")),
            "docs/metrics.md lacks {name}"
        );
    }
    member.stop();
}

#[test]
fn sigterm_commits_what_was_read() {
    let pipeline = Pipeline::new(&[("orders", 2)], SLOW_ORDERS);
    pipeline.send_ids("orders", 2, 0..100);
    let member = pipeline.start();
    member.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 100");
    assert!(pipeline.files("orders").is_empty());
    // Twice, as `timeout` sends it.
    member.signal(libc::SIGTERM);
    std::thread::sleep(std::time::Duration::from_millis(1));
    member.stop();
    assert_eq!(pipeline.ids("orders"), Vec::from_iter(0..100));
    assert_eq!(
        pipeline.group_offset("shop", "orders", 1),
        Offset::Offset(50)
    );
}

#[test]
fn sighup_commits_what_was_read_and_is_ignored_under_nohup() {
    let pipeline = Pipeline::new(&[("orders", 1)], SLOW_ORDERS);
    let start = |hangup: libc::sighandler_t| {
        let set_up = move || {
            // SAFETY: `signal` may be called between `fork` and `exec`.
            unsafe { libc::signal(libc::SIGHUP, hangup) };
            Ok(())
        };
        pipeline.spawn("run", |command| {
            // SAFETY: `set_up` neither allocates nor takes a lock.
            unsafe { command.pre_exec(set_up) };
        })
    };
    pipeline.send_ids("orders", 1, 0..10);
    let mut member = start(libc::SIG_DFL);
    member.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 10");
    member.signal(libc::SIGHUP);
    member.await_exit(0);
    assert_eq!(pipeline.ids("orders"), Vec::from_iter(0..10));

    let member = start(libc::SIG_IGN);
    member.await_page("/readyz", "200 OK");
    member.signal(libc::SIGHUP);
    pipeline.send_ids("orders", 1, 10..15);
    member.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 5");
    member.stop();
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_landing_nor_stopping() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    let (mut stderr, mut reader) = UnixStream::pair().unwrap();
    stderr.set_nonblocking(true).unwrap();
    while stderr.write(b"\n").is_ok() {}
    stderr.set_nonblocking(false).unwrap();
    pipeline.send_ids("orders", 1, 0..10);
    let member = pipeline.spawn("run", |command| {
        _ = command.stderr(std::os::fd::OwnedFd::from(stderr))
    });
    pipeline.await_ids("orders", 0..10);
    member.stop();
    let mut log = String::new();
    reader.read_to_string(&mut log).unwrap();
    assert_eq!(log.trim(), "", "the socket was not full");
}

#[test]
fn a_rebalance_commits_before_it_gives_partitions_up() {
    let pipeline = Pipeline::new(&[("orders", 4)], SLOW_ORDERS);
    pipeline.send_ids("orders", 4, 0..100);
    let first = pipeline.start();
    first.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 100");
    let second = pipeline.start();
    second.await_log("assigned topics=1 partitions=2");
    assert_eq!(pipeline.ids("orders"), Vec::from_iter(0..100));
    pipeline.send_ids("orders", 4, 100..200);
    second.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 50");
    first.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 150");
    [first, second].into_iter().for_each(|member| member.stop());
    pipeline.await_ids("orders", 0..200);
}

#[test]
fn a_member_that_wakes_after_losing_its_partitions_doubles_nothing() {
    let pipeline = Pipeline::new(&[("orders", 2)], SLOW_ORDERS);
    pipeline.send_ids("orders", 2, 0..100);
    let zombie = pipeline.start();
    zombie.await_page("/metrics", "lakefeed_messages_total{topic=\"orders\"} 100");
    zombie.signal(libc::SIGSTOP);
    pipeline.send_ids("orders", 2, 100..150);
    pipeline.land();
    zombie.signal(libc::SIGCONT);
    zombie.await_log("another writer has moved the log");
    zombie.stop();
    assert_eq!(pipeline.ids("orders"), Vec::from_iter(0..150));
}

#[test]
fn group_offsets_that_were_refused_are_sent_again() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    let offset_commit = 8;
    let errors = [Code::RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS; 4];
    // SAFETY: the count is the array's.
    unsafe {
        bindings::rd_kafka_mock_push_request_errors_array(
            pipeline.broker.native(),
            offset_commit,
            4,
            errors.as_ptr(),
        )
    };
    pipeline.send_ids("orders", 1, 0..10);
    let _member = pipeline.start();
    wait_until("the group has the offset", || {
        pipeline.group_offset("shop", "orders", 0) == Offset::Offset(10)
    });
}

#[test]
fn other_group_protocols_work() {
    for property in [
        "'partition.assignment.strategy' = 'range'",
        "'group.protocol' = 'consumer'",
    ] {
        let pipeline = Pipeline::new(&[("orders", 2)], "");
        pipeline.configure_with(property, ORDERS);
        pipeline.send_ids("orders", 2, 0..10);
        pipeline.land();
        pipeline.await_ids("orders", 0..10);
    }
}

#[test]
fn a_tombstone_is_paired_with_its_delete_across_a_restart() {
    let pipeline = Pipeline::new(&[("orders", 1)], &ORDERS.replace("records", "debezium"));
    let send = |key: &str, value: Option<&str>| {
        let record = BaseRecord::to("orders").key(key.as_bytes());
        pipeline
            .broker
            .send(BaseRecord {
                payload: value.map(str::as_bytes),
                ..record
            })
            .unwrap();
        pipeline.broker.flush().unwrap();
    };
    send(
        r#"{"id":1}"#,
        Some(r#"{"op":"d","before":{"id":1},"after":null,"source":{"table":"orders","ts_ms":1}}"#),
    );
    pipeline.land();
    send(r#"{"id":1}"#, None);
    send(r#"{"id":2}"#, None);
    pipeline.land();
    assert_eq!(pipeline.ids("orders"), [1, 2]);
    assert!(
        pipeline
            .rows("orders")
            .iter()
            .all(|row| row["meta_op"] == "delete")
    );
    pipeline.expect("audit", 0);
}

#[test]
fn a_dead_letter_keeps_the_message_and_the_log_does_not() {
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("{ORDERS}columns.id.type = 'long'"),
    );
    let headers = rdkafka::message::OwnedHeaders::new().insert(rdkafka::message::Header {
        key: "h",
        value: Some("v"),
    });
    pipeline
        .broker
        .send(
            BaseRecord::to("orders")
                .key(&b"k"[..])
                .payload(&br#"{"id":"hunter2"}"#[..])
                .headers(headers),
        )
        .unwrap();
    pipeline.send_ids("orders", 1, 1..2);
    let log = pipeline.land();
    assert_says(&log, &["rejected: column id", "partition=0 offset=0"]);
    assert!(!log.contains("hunter2"));
    let letter = &pipeline.rows("dead_letters")[0];
    assert_eq!(
        [
            &letter["key"],
            &letter["value"],
            &letter["headers"][0]["value"]
        ],
        ["aw==", "eyJpZCI6Imh1bnRlcjIifQ==", "dg=="]
    );
    assert_eq!(pipeline.ids("orders"), [1]);
}

#[test]
fn qlik_data_waits_for_metadata_on_another_topic_and_finds_it_after_a_restart() {
    let settings = "[[stream]]\ntopics = ['data', 'metadata']\ninput = 'qlik'\ntable = 'orders'\nformat = 'json'";
    let pipeline = Pipeline::new(&[("data", 1), ("metadata", 1)], settings);
    let metadata = |table: &str| {
        format!(
            r#"{{"lineage":{{"schema":"dbo","table":"{table}","tableVersion":1}},"tableStructure":{{"tableColumns":{{
                "id":{{"ordinal":1,"type":"INT4","primaryKeyPosition":1}},
                "total":{{"ordinal":2,"type":"NUMERIC","precision":8,"scale":2,"primaryKeyPosition":0}}}}}}}}"#
        )
    };
    let data = |id: i64| {
        let headers = r#"{"operation":"INSERT","timestamp":"2024-03-01T10:00:00.000"}"#;
        format!(
            r#"{{"schema":"dbo","table":"orders","data":{{"id":{id},"total":"19.9"}},"headers":{headers}}}"#
        )
    };
    pipeline.send(
        "metadata",
        0,
        (0..50)
            .map(|other| metadata(&format!("t{other}")))
            .chain([metadata("orders")]),
    );
    pipeline.send("data", 0, [data(1)]);
    pipeline.land();
    pipeline.send("data", 0, [data(2)]);
    pipeline.land();
    let totals: Vec<_> = pipeline
        .rows("orders")
        .iter()
        .map(|row| row["total"].clone())
        .collect();
    assert_eq!(totals, ["19.90", "19.90"]);
}

#[test]
fn an_idle_partition_follows_the_watermark_of_the_others() {
    let pipeline = Pipeline::new(&[("orders", 2)], ORDERS);
    let record = BaseRecord::to("orders")
        .partition(0)
        .payload(&br#"{"id":1}"#[..])
        .timestamp(1_709_287_200_000);
    pipeline.broker.send(record).unwrap();
    pipeline.broker.flush().unwrap();
    let member = pipeline.start();
    member.await_page(
        "/metrics",
        "lakefeed_watermark_timestamp_seconds{topic=\"orders\"} 1709287200\n",
    );
    member.stop();

    pipeline.configure("shop", &format!("{ORDERS}idle_after = '1s'"));
    let _member = pipeline.start();
    wait_until("the clock moves the watermark", || {
        !pipeline
            .expect("status", 0)
            .contains("2024-03-01T10:00:00Z")
    });
}

#[test]
fn a_message_from_the_future_closes_no_day() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    let march_1 = 1_709_287_200_000;
    let year_2100 = 4_102_444_800_000;
    pipeline.send_at("orders", march_1, r#"{"id":1}"#);
    pipeline.send_at("orders", year_2100, r#"{"id":2}"#);
    pipeline.land();
    let marker = pipeline.lake().join("orders/dt=2024-03-01/_SUCCESS");
    assert!(!marker.exists());
    pipeline.send_at("orders", march_1 + 86_400_000, r#"{"id":3}"#);
    pipeline.land();
    assert!(marker.exists());
}

#[test]
fn quiet_topics_keep_no_memory_for_the_large_messages_that_they_had() {
    let names: Vec<String> = (0..40).map(|number| format!("t{number}")).collect();
    let pipeline = Pipeline::new(
        &names
            .iter()
            .map(|name| (name.as_str(), 1))
            .collect::<Vec<_>>(),
        "",
    );
    pipeline.configure_with(
        "",
        "[[stream]]\ntopics = 't*'\ninput = 'canal'\ntable = 'orders'",
    );
    let rows: Vec<_> = (0..20_000)
        .map(|id| format!(r#"{{"id":"{id}","a":"1","b":"2","c":"3"}}"#))
        .collect();
    let message = format!(
        r#"{{"type":"INSERT","database":"d","table":"t","es":1,"data":[{}]}}"#,
        rows.join(",")
    );
    names
        .iter()
        .for_each(|name| pipeline.send(name, 0, [&message]));
    let member = pipeline.start();
    for name in &names {
        member.await_page(
            "/metrics",
            &format!("lakefeed_messages_total{{topic=\"{name}\"}} 1"),
        );
    }
    // The allocator gives memory back after a delay. The limit catches topics that keep 10 MiB each while idle.
    wait_until("the member holds under 200 MiB", || {
        member.resident_mebibytes() < 200
    });
}
