//! The order of rows in files, and the columns that `convert` shows.

use serde_json::{Value, json};

use crate::scratch::{Scratch, numbers};

#[test]
fn stamps_never_fall_within_a_file_of_many_chunks_and_start_anew_in_the_next() {
    let scratch = Scratch::new();
    let mut rng = fastrand::Rng::with_seed(7);
    let times: Vec<i64> = (0..30_000)
        .map(|number| 1_000_000 + number + rng.i64(0..9_000))
        .collect();
    let change = |time: &i64| {
        json!({"op": "c", "after": {"pad": "x".repeat(99)}, "source": {}, "ts_ms": time})
            .to_string()
            + "\n"
    };
    scratch
        .write("a.json", times.iter().map(change).collect::<String>())
        .write("b.json", change(&5));
    scratch.run("convert --input debezium a.json b.json --out out.avro", 0);
    let highest = times.iter().scan(0, |highest, &time| {
        *highest = time.max(*highest);
        Some(*highest * 1_000)
    });
    assert_eq!(
        numbers(&scratch.rows("out.avro"), "meta_order"),
        highest.chain([5_000]).collect::<Vec<_>>()
    );
}

#[test]
fn a_file_shows_one_column_for_each_of_the_sources() {
    let scratch = Scratch::new();
    let change = |fields: Value, row: Value| {
        let schema = json!({"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": fields}]});
        json!({"schema": schema, "payload": {"op": "c", "after": row, "source": {}}}).to_string()
            + "\n"
    };
    let field = |name: &str, ty: &str| json!({"field": name, "type": ty, "optional": true});
    let channel = json!({"field": "channel", "type": "string", "default": "web"});
    let old = change(
        json!([field("note", "string"), field("n", "int32")]),
        json!({"note": "a", "n": 1}),
    );
    let fields = json!([
        field("remark", "string"),
        field("n", "string"),
        channel,
        field("more", "int32")
    ]);
    scratch.write(
        "in.json",
        old + &change(
            fields,
            json!({"remark": "b", "n": "x", "channel": "shop", "more": 2}),
        ),
    );
    for out in ["out.avro", "out.json"] {
        scratch.run(&format!("convert --input debezium in.json --out {out}"), 0);
        let mut rows = scratch.rows(out);
        for row in &mut rows {
            row.as_object_mut()
                .unwrap()
                .retain(|name, _| name == "meta_missing" || !name.starts_with("meta_"));
        }
        let old = json!({"remark": "a", "n": "1", "channel": "web", "more": null, "meta_missing": "more"});
        assert_eq!(
            rows,
            [
                old,
                json!({"remark": "b", "n": "x", "channel": "shop", "more": 2, "meta_missing": null})
            ]
        );
    }
}

#[test]
fn directories_follow_their_column_through_a_rename_and_a_new_type() {
    let scratch = Scratch::new();
    let change = |name: &str, ty: &str, value: Value| {
        let fields = json!([{"field": name, "type": ty, "optional": true}, {"field": "id", "type": "int32"}]);
        let schema = json!({"type": "struct", "fields": fields});
        json!({"schema": schema, "payload": {name: value, "id": 1}}).to_string() + "\n"
    };
    let changes = [
        change("area", "int32", json!(1)),
        change("zone", "int32", json!(2)),
        change("zone", "string", json!("x")),
    ];
    scratch.write("in.json", changes.concat());
    scratch.run(
        r#"convert --input records in.json --lake lake --table t --set partition_by=["area"]"#,
        0,
    );
    let directories = scratch
        .files("lake/t")
        .into_iter()
        .map(|file| file.parent().unwrap().to_owned());
    assert_eq!(
        directories.collect::<Vec<_>>(),
        ["1", "2", "x"].map(|it| scratch.path(&format!("lake/t/p_area={it}")))
    );
}
