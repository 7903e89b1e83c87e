//! Going on from a lake that release 0.1.0 wrote. The fixture's README says what it holds.

use std::fs;
use std::path::Path;

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::support::assert_says;
use crate::support::pipeline::Pipeline;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/release-0.1.0");
const ORDERS: &str = "shop.public.orders";
/// 2024-03-01T00:00:00Z, from which the fixture's changes count their seconds.
const START: i64 = 1_709_251_200_000;
const UNSENT: &str = "__debezium_unavailable_value";

fn fixture(name: &str) -> String {
    fs::read_to_string(Path::new(FIXTURE).join(name)).unwrap()
}

fn messages() -> Vec<Value> {
    fixture("messages.json")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn copy_lake(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    if from.join("head").exists() {
        fs::create_dir(to.join("staging")).unwrap();
    }
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_lake(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// The lake, its settings and its topics, as they were when release 0.1.0 stopped.
fn released() -> Pipeline {
    let pipeline = Pipeline::new(
        &[(ORDERS, 2), ("clicks", 1), ("steps", 1)],
        &fixture("streams.toml"),
    );
    pipeline.broker.hide_topic_ids();
    copy_lake(&Path::new(FIXTURE).join("lake"), &pipeline.lake());
    messages()
        .iter()
        .for_each(|message| send(&pipeline, message));
    pipeline
}

fn send(pipeline: &Pipeline, message: &Value) {
    let [key, value] =
        ["key", "value"].map(|part| (!message[part].is_null()).then(|| message[part].to_string()));
    let record = BaseRecord::to(message["topic"].as_str().unwrap())
        .partition(message["partition"].as_i64().unwrap() as i32)
        .timestamp(message["timestamp"].as_i64().unwrap());
    let key = key.as_deref().map(str::as_bytes);
    let payload = value.as_deref().map(str::as_bytes);
    pipeline
        .broker
        .send(BaseRecord {
            key,
            payload,
            ..record
        })
        .unwrap();
    pipeline.broker.flush().unwrap();
}

/// A change like the fixture's, which were sent five seconds after they were made.
fn change(second: i64, op: &str, row: Value) -> Value {
    let mut message = messages().swap_remove(0);
    let time = START + 1000 * second;
    message["partition"] = json!(row["id"].as_i64().unwrap() % 2);
    message["timestamp"] = json!(time + 5000);
    message["key"]["payload"]["id"] = row["id"].clone();
    let payload = &mut message["value"]["payload"];
    (payload["op"], payload["ts_ms"], payload["after"]) =
        (json!(op), json!(time + 5000), Value::Null);
    (payload["source"]["ts_ms"], payload["source"]["lsn"]) = (json!(time), json!(100 + second));
    payload[if op == "d" { "before" } else { "after" }] = row;
    message
}

fn altered(mut message: Value, alter: impl Fn(&mut Vec<Value>)) -> Value {
    for image in 0..2 {
        alter(
            message["value"]["schema"]["fields"][image]["fields"]
                .as_array_mut()
                .unwrap(),
        );
    }
    message
}

fn order(id: i64, status: &str, quantity: i64, note: &str) -> Value {
    json!({ "id": id, "status": status, "quantity": quantity, "note": note })
}

/// What the source held when release 0.1.0 stopped, but for the update that it rejected.
fn released_orders() -> Vec<Value> {
    vec![
        order(1, "paid", 1, "note 1"),
        order(3, "paid", 3, "note 3"),
        order(4, "placed", 4, "note 4"),
        order(5, "paid", 5, "note 5"),
        order(6, "placed", 6, "note 6"),
        order(7, "placed", 7, "note 7"),
        order(8, "extracted", 8, "only in the extract"),
        order(9, "extracted", 9, "changed after the upgrade"),
    ]
}

#[track_caller]
fn assert_current(pipeline: &Pipeline, table: &str, source: &[Value]) {
    let lines: String = source.iter().map(|row| format!("{row}\n")).collect();
    fs::write(pipeline.home.path().join("source.json"), lines).unwrap();
    let mut compare = std::process::Command::new(env!("CARGO_BIN_EXE_lakefeed"));
    compare
        .args([
            "compare",
            &format!("lake/{table}"),
            "source.json",
            "--key",
            "id",
        ])
        .current_dir(&pipeline.home);
    let report = crate::scratch::FinishedRun::of(compare.output().unwrap(), 0).stdout;
    assert_says(
        report.lines().next().unwrap(),
        &[&format!(", {} current", source.len())],
    );
}

/// The audit's counts for a topic: landed, dead letters, no row, missing and doubled.
fn audited(pipeline: &Pipeline, topic: &str) -> Vec<i64> {
    let report = pipeline.expect("audit", 0);
    let line = report.lines().find(|line| line.starts_with(topic)).unwrap();
    line.split_whitespace()
        .skip(1)
        .map(|count| count.parse().unwrap())
        .collect()
}

#[test]
fn landing_goes_on_with_nothing_lost_or_doubled() {
    let pipeline = released();
    assert_says(&pipeline.expect("status", 0), &[ORDERS, "clicks", "steps"]);
    assert_says(
        &pipeline.expect("ddl", 0),
        &["orders_current", "steps_current", "clicks"],
    );
    assert_current(&pipeline, "orders", &released_orders());

    send(&pipeline, &change(30, "u", order(1, "shipped", 1, UNSENT)));
    send(&pipeline, &change(31, "d", json!({ "id": 6 })));
    send(&pipeline, &change(32, "u", order(9, "paid", 9, UNSENT)));
    send(
        &pipeline,
        &change(33, "c", order(2, "placed again", 2, "new")),
    );
    pipeline.send("clicks", 0, [r#"{"id":3,"page":"page 3"}"#]);
    pipeline.send("steps", 0, [r#"{"id":1,"meta_order":1}"#]);
    pipeline.land();

    assert_eq!(pipeline.ids("clicks"), [0, 1, 2, 3]);
    assert_eq!(pipeline.rows("orders").len(), 14 + 2 + 4);
    assert_eq!(audited(&pipeline, ORDERS), [18, 2, 1, 0, 0]);
    let mut source = released_orders();
    source[0] = order(1, "shipped", 1, "note 1");
    source[4] = order(2, "placed again", 2, "new");
    source[7] = order(9, "paid", 9, "changed after the upgrade");
    assert_current(&pipeline, "orders", &source);
    // The source's own `meta_order` keeps its name in the files, has another in the views, and orders no rows.
    assert_eq!(
        pipeline
            .rows("steps")
            .iter()
            .filter_map(|row| row["meta_order"].as_i64())
            .sum::<i64>(),
        9 + 8 + 1
    );
    assert_current(
        &pipeline,
        "steps",
        &[
            json!({ "id": 0, "meta_order_2": 9 }),
            json!({ "id": 1, "meta_order_2": 1 }),
        ],
    );
    assert_says(&pipeline.expect("status", 0), &[ORDERS, "clicks", "steps"]);
    assert_says(
        &pipeline.expect("ddl", 0),
        &["orders_current", "`meta_order_2`"],
    );
}

#[test]
fn an_extract_is_not_loaded_again() {
    let pipeline = released();
    fs::write(
        pipeline.home.path().join("extract.json"),
        fixture("extract.json"),
    )
    .unwrap();
    let load = "convert --input records extract.json --table orders --lake lake --as-of 2024-03-01T00:00:10Z";
    assert_says(&pipeline.expect(load, 0), &["already loaded"]);
    assert_eq!(pipeline.rows("orders").len(), 14 + 2);
}

#[test]
fn old_dead_letters_replay_once_into_their_old_places() {
    let pipeline = released();
    pipeline.configure(
        "shop",
        &fixture("streams.toml").replace(r#"type = "int""#, r#"type = "long""#),
    );
    for _ in 0..2 {
        pipeline.expect("replay", 0);
        assert_eq!(pipeline.rows("orders").len(), 14 + 2 + 2);
    }
    assert_eq!(audited(&pipeline, ORDERS), [16, 0, 1, 0, 0]);
    // Order 3 changed again after its rejected update, and order 4 did not.
    let mut source = released_orders();
    source[2] = order(4, "rejected", 6_000_000_000, "note 4");
    assert_current(&pipeline, "orders", &source);
}

#[test]
fn the_first_message_after_the_upgrade_may_rename_a_column() {
    let pipeline = released();
    let rename = |columns: &mut Vec<Value>| columns[1]["field"] = json!("state");
    let renamed = |mut row: Value| {
        row["state"] = row.as_object_mut().unwrap().shift_remove("status").unwrap();
        row
    };
    let mut source: Vec<Value> = released_orders().into_iter().map(renamed).collect();
    source[0]["state"] = json!("shipped");
    send(
        &pipeline,
        &altered(change(30, "u", source[0].clone()), rename),
    );
    pipeline.land();
    assert_current(&pipeline, "orders", &source);
}

#[test]
fn the_first_message_after_the_upgrade_may_add_a_column_with_a_default() {
    let pipeline = released();
    let add = |columns: &mut Vec<Value>| {
        columns.push(json!({ "field": "region", "type": "string", "default": "north" }))
    };
    let mut source = released_orders();
    source
        .iter_mut()
        .for_each(|row| row["region"] = json!("north"));
    source[0]["region"] = json!("south");
    send(&pipeline, &altered(change(30, "u", source[0].clone()), add));
    pipeline.land();
    assert_current(&pipeline, "orders", &source);
}
