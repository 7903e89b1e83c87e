//! `compare`, on files that `convert` has written.

use serde_json::{Value, json};

use crate::scratch::{Scratch, avro_file};

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// Converts one input twice, with other settings for each side.
fn two_ways(scratch: &Scratch, a: &str, b: &str) {
    for settings in [a, b] {
        scratch.run(
            &format!("convert --input records in.json --set meta=false {settings}"),
            0,
        );
    }
}

#[test]
fn it_reports_missing_repeated_and_differing_rows() {
    let scratch = Scratch::new();
    let row = |id: i64, name: &str| json!({ "id": id, "name": name });
    let fields = r#"[{"name":"id","type":"long"},{"name":"name","type":"string"}]"#;
    scratch.write(
        "a.avro",
        avro_file(
            fields,
            &[
                row(10, "x"),
                row(2, "y"),
                row(3, "same"),
                row(4, "a"),
                row(6, ""),
            ],
            "deflate",
        ),
    );
    scratch
        .write(
            "b/1.json",
            lines(&[row(3, "same"), row(4, "b"), row(6, "")]),
        )
        .write("b/2.json", lines(&[row(5, ""), row(6, "")]));
    let wanted = r#"A: 5 rows in 1 file, 5 current
B: 5 rows in 2 files, 4 current
Rows only in A: 2
  ID=2
  ID=10
Rows only in B: 1
  ID=5
Keys with several rows in B: 1
  ID=6
Rows that differ: 1
  in name: 1
    ID=4: "a" in A, "b" in B
"#;
    assert_eq!(scratch.run("compare a.avro b --key ID", 1).stdout, wanted);
    scratch
        .run("compare a.avro b --key number", 2)
        .says("has only id, name");
}

#[test]
fn columns_differ_by_name_scale_and_unit_even_where_values_agree() {
    let scratch = Scratch::new();
    scratch.write(
        "in.json",
        r#"{"id":1,"price":"12.5","at":"2024-03-01T10:00:00.12Z","name":"x","extra":1}"#,
    );
    two_ways(
        &scratch,
        "--set columns.price.type=decimal(9,2) --set columns.at.type=timestamp-millis --out a.avro",
        "--set columns.price.type=decimal(9,4) --set columns.at.type=timestamp-micros --set columns.name.name=NAME \
         --set columns.extra.drop=true --out b.avro",
    );
    let wanted = "Columns that differ: 4
  price: decimal(9,2) in A, decimal(9,4) in B
  at: timestamp-millis in A, timestamp-micros in B
  name: named NAME in B
  extra: only in A
";
    let report = scratch.run("compare a.avro b.avro --key id", 1).stdout;
    assert!(report.ends_with(wanted), "{report}");
    scratch.run(
        "compare a.avro b.avro --key id --ignore price,at,name,extra",
        0,
    );
}

#[test]
fn avro_equals_the_json_made_of_it_in_every_style() {
    let scratch = Scratch::new();
    scratch.write(
        "in.json",
        r#"{"id":1,"price":"12.5","day":"2024-03-01","text":"€\n","size":1e7}"#,
    );
    let types = "--set columns.price.type=decimal(9,2) --set columns.day.type=date";
    for style in ["standard", "hadoop", "hadoop-1.8"] {
        two_ways(
            &scratch,
            &format!("{types} --out a.avro"),
            &format!("{types} --set json_style={style} --out b.json.gz"),
        );
        scratch.run("compare a.avro b.json.gz --key id,price", 0);
    }
}

#[test]
fn a_change_log_is_folded_to_its_current_rows() {
    let scratch = Scratch::new();
    let change = |id: i64, name: &str, op: &str, hour: u8, position: Option<&str>| {
        let time = format!("2024-03-01T{hour:02}:00:00.000Z");
        json!({ "id": id, "name": name, "meta_op": op, "meta_time": time, "meta_position": position })
    };
    let mut unsent = change(5, "", "update", 6, Some("b"));
    (unsent["name"], unsent["meta_missing"]) = (Value::Null, json!("name"));
    let log = [
        change(
            1,
            "a later time beats a higher position",
            "update",
            5,
            Some("a"),
        ),
        change(1, "old", "insert", 4, Some("b")),
        change(2, "old", "insert", 4, Some("a")),
        change(2, "old", "delete", 4, Some("b")),
        change(3, "old", "update", 4, Some("a")),
        change(3, "later snapshot", "snapshot", 5, None),
        change(4, "change at the snapshot's time", "update", 5, Some("a")),
        change(4, "old", "snapshot", 5, None),
        change(5, "not sent again", "insert", 5, Some("a")),
        unsent,
        json!({ "id": 3, "name": "no meta columns" }),
        json!({ "id": 6, "name": "truncated" }),
        change(7, "truncated", "insert", 1, Some("a")),
        change(0, "", "truncate", 2, None),
        change(8, "loaded with the truncate", "snapshot", 2, None),
    ];
    let current = [
        (1, "a later time beats a higher position"),
        (3, "later snapshot"),
        (4, "change at the snapshot's time"),
        (5, "not sent again"),
        (8, "loaded with the truncate"),
    ];
    scratch.write("log.json", lines(&log)).write(
        "now.json",
        lines(&current.map(|(id, name)| json!({ "id": id, "name": name }))),
    );
    let report = scratch.run("compare log.json now.json --key id", 0).stdout;
    assert!(
        report.starts_with("A: 15 rows in 1 file, 5 current"),
        "{report}"
    );
}

#[test]
fn offsets_and_positions_settle_what_stamps_cannot() {
    let scratch = Scratch::new();
    let row = |id: i64, op: &str, order: i64, (partition, offset): (i64, i64), position: &str| {
        json!({
            "id": id, "op": op, "meta_op": op, "meta_time": 9000 - offset, "meta_order": order,
            "meta_partition": partition, "meta_offset": offset, "meta_position": position,
        })
    };
    let log = [
        row(1, "insert", 1000, (0, 0), "z"),
        row(0, "truncate", 1000, (0, 1), "m"),
        row(2, "insert", 1000, (0, 2), "a"),
        row(3, "snapshot", 2500, (0, 3), "b"),
        row(3, "update", 2500, (0, 4), "a"),
        row(4, "insert", 1000, (1, 8), "l"),
        row(5, "insert", 1000, (2, 0), "n"),
    ];
    let now = r#"{"id":2,"op":"insert"} {"id":3,"op":"update"} {"id":5,"op":"insert"}"#;
    scratch
        .write("log.json", lines(&log))
        .write("now.json", now);
    scratch.run("compare log.json now.json --key id", 0);
}

#[test]
fn a_key_that_is_null_in_every_row_is_an_error() {
    let scratch = Scratch::new();
    scratch.write("a.json", r#"{"id":null,"_id":1} {"id":null,"_id":2}"#);
    scratch
        .run("compare a.json a.json --key id", 2)
        .says("null in every row");
}

#[test]
fn an_empty_container_keeps_its_columns() {
    let scratch = Scratch::new();
    scratch
        .write(
            "a.avro",
            avro_file(r#"[{"name":"id","type":"long"}]"#, &[], "null"),
        )
        .write("none.avro", avro_file("[]", &[], "null"));
    scratch.run("convert --input records a.avro --out b.avro", 0);
    scratch.run("compare a.avro b.avro --key id", 0);
    assert!(
        scratch
            .run("compare b.avro none.avro --key id", 1)
            .stdout
            .contains("id: only in A")
    );
}

#[test]
fn a_damaged_side_is_an_error_and_not_a_verdict() {
    let scratch = Scratch::new();
    scratch
        .write("a.json", "{\"id\":1}\n")
        .write("b.json", "{\"id\":1}\n{\"id\":");
    assert_eq!(
        scratch
            .run("compare a.json b.json --key id", 1)
            .says("b.json: line 2")
            .stdout,
        ""
    );
}
