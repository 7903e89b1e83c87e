//! `retire`, and how `status` leads to it.

use serde_json::json;

use crate::support::assert_says;
use crate::support::pipeline::{ORDERS, Pipeline};

fn snapshot_row(id: i64, second: i64, mark: &str) -> String {
    let time = 1_709_287_200_000 + second * 1_000;
    let source = json!({"connector": "postgresql", "table": "t", "ts_ms": time, "snapshot": mark});
    json!({"op": "r", "after": {"id": id}, "source": source, "ts_ms": time}).to_string()
}

#[test]
fn the_rows_that_a_new_snapshot_did_not_repeat_are_retired() {
    let stream = format!(
        "{}table = 'orders'\nkey = 'id'",
        ORDERS.replace("records", "debezium")
    );
    let pipeline = Pipeline::new(&[("orders", 1)], &stream);
    pipeline.send(
        "orders",
        0,
        [
            snapshot_row(1, 1, "first"),
            snapshot_row(2, 2, "true"),
            snapshot_row(3, 3, "last"),
        ],
    );
    pipeline.land();
    assert!(!pipeline.expect("status", 0).contains("retire"));

    pipeline.send(
        "orders",
        0,
        [snapshot_row(1, 10, "first"), snapshot_row(3, 11, "last")],
    );
    pipeline.land();
    let retire = "retire --table orders --before 2024-03-01T10:00:10Z";
    assert_says(
        &pipeline.expect("status", 0),
        &["lakefeed retire -c shop.toml --table orders --before 2024-03-01T10:00:10Z"],
    );
    assert_says(
        &pipeline.expect(retire, 0),
        &["3 current rows. 1 of them", "Nothing was changed"],
    );
    assert_eq!(pipeline.rows("orders").len(), 5);

    pipeline.expect(&format!("{retire} --yes"), 0);
    assert_says(
        &pipeline.expect(&format!("{retire} --yes"), 0),
        &["2 current rows. 0 of them"],
    );
    assert_eq!(pipeline.rows("orders").len(), 6);
    assert!(!pipeline.expect("status", 0).contains("retire"));
    pipeline.expect("audit", 0);
    assert_says(
        &pipeline.expect("retire --table orders --before 2999-01-01", 2),
        &["in the future"],
    );
    assert_says(
        &pipeline.expect("retire --table none --before 1d", 2),
        &["has no table none"],
    );
}
