//! What `check` judges, and what it warns of.

use serde_json::{Value, json};

use crate::support::assert_says;
use crate::support::pipeline::{ORDERS, Pipeline};

fn typed(ty: &str, name: &str, id: Value) -> String {
    let fields = json!([{"field": "at", "type": ty, "name": name}]);
    json!({"schema": {"type": "struct", "fields": fields}, "payload": {"at": id}}).to_string()
}

fn insert(row: Value) -> String {
    json!({"op": "c", "after": row, "source": {"connector": "mysql", "name": "shop", "db": "shop", "table": "t"}})
        .to_string()
}

#[test]
fn settings_that_only_fit_the_messages_to_come_pass() {
    let pipeline = Pipeline::new(&[("orders", 1)], ORDERS);
    pipeline.send("orders", 0, [typed("int64", "", json!(5))]);
    pipeline.land();
    // The landed message has a bare number, which would pause the topic under these settings.
    pipeline.configure(
        "shop",
        &format!("{ORDERS}columns.at = {{ name = 'moment', type = 'timestamp' }}"),
    );
    assert_says(&pipeline.expect("check", 78), &["offset 0", "bare number"]);
    pipeline.send(
        "orders",
        0,
        [typed(
            "string",
            "io.debezium.time.ZonedTimestamp",
            json!("2025-06-01T08:00:00Z"),
        )],
    );
    assert_says(
        &pipeline.expect("check", 0),
        &["1 messages read, 0 rejected", "2025-06-01T08:00:00"],
    );
    pipeline.land();
    assert_says(&pipeline.expect("check", 0), &["2025-06-01T08:00:00"]);
}

#[test]
fn a_column_that_only_landed_messages_have_is_no_typo() {
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("{ORDERS}columns.secret.drop = true"),
    );
    pipeline.send("orders", 0, [r#"{"id":1,"secret":2}"#]);
    pipeline.land();
    pipeline.send("orders", 0, [r#"{"id":2}"#]);
    assert_says(&pipeline.expect("check", 0), &["1 messages read"]);
}

#[test]
fn a_glob_may_have_only_topics_that_other_streams_name() {
    let with_glob = |glob| format!("{ORDERS}\n[[stream]]\ntopics = '{glob}'\ninput = 'records'");
    let pipeline = Pipeline::new(&[("orders", 1)], &with_glob("ord*"));
    pipeline.expect("check", 0);
    pipeline.configure("shop", &with_glob("pay*"));
    assert_says(&pipeline.expect("check", 78), &["no topic matches `pay*`"]);
}

#[test]
fn columns_that_look_encoded_are_pointed_out() {
    let settings = ORDERS.replace("records", "debezium");
    let pipeline = Pipeline::new(&[("orders", 1)], &settings);
    let row = |total, hits: i64| {
        insert(json!({
            "id": 19_000, "code": "SHIP", "city": "Rome", "days_late": 3, "total": total, "hits": hits, "due_date": 20_240,
            "paid": 1_748_764_800_000_i64, "seen": 1_748_764_800_000_001_i64,
        }))
    };
    pipeline.send("orders", 0, [row("AMg=", 4), row("AYag", -1)]);
    let output = pipeline.expect("check", 0);
    assert_says(
        &output,
        &[
            r#"columns.total.from = "decimal-base64(p,s)""#,
            r#"columns.due_date.from = "epoch-days""#,
            r#"columns.paid.from = "epoch-millis""#,
            r#"columns.seen.from = "epoch-micros""#,
            "column hits has negative values",
            "schemas.enable=true",
        ],
    );
    assert_eq!(output.matches("warning: ").count(), 6, "{output}");

    let columns = "columns = { total.from = 'decimal-base64(9,2)', due_date.from = 'epoch-days', paid.from = 'plain', \
                   seen.from = 'epoch-micros', hits.type = 'long' }";
    pipeline.configure("shop", &format!("{settings}{columns}"));
    let output = pipeline.expect("check", 0);
    assert!(!output.contains("warning"), "{output}");
}
