//! `convert` to stdout and to single files.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::scratch::{Scratch, avro_file, numbers};

const FEED: &str = r#"<feed xmlns="http://www.w3.org/2005/Atom"
  xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata"
  xmlns:d="http://schemas.microsoft.com/ado/2007/08/dataservices">
"#;

fn entry(id: impl std::fmt::Display, name: &str) -> String {
    let properties = format!(r#"<d:Id m:type="Edm.Int32">{id}</d:Id><d:Name>{name}</d:Name>"#);
    format!("<entry><content><m:properties>{properties}</m:properties></content></entry>\n")
}

/// Many chunks' worth of rows, whose schema changes all the way to the last.
fn growing_records(count: i64) -> String {
    (0..count).fold(String::new(), |mut text, id| {
        let amount = if id < count / 2 {
            json!(id)
        } else {
            json!(0.5)
        };
        let mut row =
            json!({ "id": id, "amount": amount, "note": null, "padding": "x".repeat(200) });
        row[format!("late{}", id / 1000)] = json!(true);
        if id == count - 1 {
            row["note"] = json!("last");
        }
        writeln!(text, "{row}").unwrap();
        text
    })
}

#[test]
fn stdout_has_the_order_and_columns_of_a_single_thread() {
    let scratch = Scratch::new();
    let rows = scratch
        .write("in.json", growing_records(9000))
        .run("convert --input records in.json", 0)
        .rows();
    assert_eq!(numbers(&rows, "id"), Vec::from_iter(0..9000));
    assert_eq!(numbers(&rows, "meta_offset"), Vec::from_iter(0..9000));
    for (id, row) in rows.iter().enumerate() {
        assert_eq!(
            row.as_object()
                .unwrap()
                .keys()
                .filter(|key| key.starts_with("late"))
                .count(),
            id / 1000 + 1
        );
        assert_eq!(row["amount"].is_i64(), id < 4500);
    }
}

#[test]
fn a_single_file_has_the_last_schema_throughout() {
    let scratch = Scratch::new();
    scratch.write("in.json", growing_records(4001));
    for out in ["out.avro", "out.json"] {
        scratch
            .run(&format!("convert --input records in.json --out {out}"), 0)
            .says("4001 rows");
        let rows = scratch.rows(out);
        assert_eq!(numbers(&rows, "id"), Vec::from_iter(0..4001));
        assert_eq!(
            (&rows[7]["amount"], rows[7].get("late4")),
            (&json!(7.0), Some(&Value::Null)),
            "{out}"
        );
        assert_eq!(
            (&rows[4000]["note"], &rows[4000]["late4"]),
            (&json!("last"), &json!(true))
        );
    }
    assert_eq!(
        std::fs::read_dir(scratch.path("")).unwrap().count(),
        3,
        "a temporary file is left"
    );
}

#[test]
fn a_directory_of_containers_is_read_in_order_whatever_their_codecs() {
    let scratch = Scratch::new();
    for (id, codec) in ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"]
        .into_iter()
        .enumerate()
    {
        let file = avro_file(
            r#"[{"name":"id","type":"long"}]"#,
            &[json!({ "id": id })],
            codec,
        );
        scratch.write(&format!("in/part-m-0000{id}.avro"), file);
    }
    scratch
        .write("in/_SUCCESS", "")
        .write("in/.part.crc", "x")
        .write("in/t.avsc", "{}");
    assert_eq!(
        numbers(&scratch.run("convert --input records in", 0).rows(), "id"),
        [0, 1, 2, 3, 4, 5]
    );
}

#[test]
fn compressed_json_goes_out_and_in_again() {
    let scratch = Scratch::new();
    scratch
        .write("in.json", r#"{"id":1}"#)
        .run("convert --input records in.json --out a.json.gz", 0);
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(scratch.path("a.json.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    scratch.run("convert --input records a.json.gz --out b.json.zst", 0);
    assert_eq!(
        scratch.run("convert --input records b.json.zst", 0).stdout,
        text
    );
}

#[test]
fn a_cut_off_input_leaves_the_old_output_as_it_was() {
    let scratch = Scratch::new();
    let container = avro_file(
        r#"[{"name":"id","type":"long"}]"#,
        &[json!({ "id": 1 })],
        "null",
    );
    let inputs = [
        ("records", container[..container.len() - 3].to_vec()),
        ("records", br#"[{"id":1},{"id":2}"#.to_vec()),
        ("odata", [FEED, &entry(1, "a")].concat().into_bytes()),
    ];
    for (kind, bytes) in inputs {
        scratch.write("in", bytes).write("out.json", "old");
        scratch
            .run(&format!("convert --input {kind} in --out out.json"), 1)
            .says("in: ")
            .says("cut off");
        assert_eq!(
            std::fs::read_to_string(scratch.path("out.json")).unwrap(),
            "old"
        );
    }
}

#[test]
fn a_rejection_names_its_place_and_never_the_value() {
    let scratch = Scratch::new();
    let lines = "{\"id\":1}\n{\"id\":\"secret\"}\n{\"id\":3,\"x\":secret}\n{\"id\":4}{\"id\":5}\n{\"id\":\n{\"id\":6}\n";
    let done = scratch.write("in.json", lines).run(
        "convert --input records --set columns.id.type=long in.json",
        65,
    );
    assert_eq!(numbers(&done.rows(), "id"), [1, 4, 5, 6]);
    done.says("in.json:2:1: rejected: column id")
        .says("in.json:3:13: rejected: malformed")
        .says("in.json:5:7:");
    assert!(!done.says("rejected 3 messages").stderr.contains("secret"));
}

#[test]
fn one_bad_entity_of_a_large_feed_or_page_rejects_only_itself() {
    let scratch = Scratch::new();
    let id = |id: i64| {
        if id == 7000 {
            "\"bad\"".to_owned()
        } else {
            id.to_string()
        }
    };
    let entries: String = (0..9000).map(|n| entry(id(n), "name")).collect();
    let entities: Vec<_> = (0..9000)
        .map(|n| {
            format!(
                r#"{{"Id@odata.type":"Int32","Id":{},"Name":"name"}}"#,
                id(n)
            )
        })
        .collect();
    scratch.write("feed.xml", [FEED, &entries, "</feed>"].concat());
    scratch.write(
        "page.json",
        format!(
            "{{\n\"@odata.context\":\"$metadata#Parts\",\n\"value\":[\n{}]}}",
            entities.join(",\n")
        ),
    );
    for file in ["feed.xml", "page.json"] {
        let done = scratch.run(&format!("convert --input odata {file}"), 65);
        let wanted: Vec<_> = (0..9000).filter(|&id| id != 7000).collect();
        assert_eq!(numbers(&done.rows(), "Id"), wanted);
        assert_eq!(numbers(&done.rows(), "meta_row"), wanted);
        done.says(&format!("{file}:7004:1: rejected: column Id"));
    }
}

#[test]
fn every_part_of_a_feed_is_read_in_its_declared_encoding() {
    let scratch = Scratch::new();
    let feed = [
        "<?xml version='1.0' encoding='ISO-8859-1'?>",
        FEED,
        &entry(1, "é").repeat(1000),
        "</feed>",
    ]
    .concat();
    scratch.write(
        "feed.xml",
        feed.chars().map(|letter| letter as u8).collect::<Vec<_>>(),
    );
    let rows = scratch.run("convert --input odata feed.xml", 0).rows();
    assert_eq!(rows.iter().filter(|row| row["Name"] == "é").count(), 1000);
}

#[test]
fn a_pipe_is_converted_as_its_lines_come() {
    let scratch = Scratch::new();
    let mut child = scratch
        .command("convert --input records -")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for id in 1..=3 {
        writeln!(stdin, r#"{{"id":{id}}}"#).unwrap();
        assert!(
            lines
                .next()
                .unwrap()
                .unwrap()
                .starts_with(&format!(r#"{{"id":{id},"#))
        );
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn mistaken_arguments_are_refused_before_anything_is_written() {
    let scratch = Scratch::new();
    let change = |table| json!({ "database": "d", "table": table, "type": "insert", "ts": 1, "data": { "id": 1 } });
    scratch.write("in.json", format!("{}\n{}\n", change("a"), change("b")));
    scratch
        .run("convert --input maxwell in.json --out out.avro", 2)
        .says("several tables (d_a, d_b)");
    scratch
        .run("convert --input maxwell in.json --out ./in.json", 2)
        .says("one of the inputs");
    scratch
        .run("convert --input maxwell in.json --out out.csv", 2)
        .says("must end in");
    scratch
        .run(
            "convert --input maxwell in.json --as-of 2024-03-01T10:00",
            2,
        )
        .says("with its zone");
    scratch
        .run("convert --input maxwell in.json --set format=avro", 2)
        .says("--out FILE.avro");
    scratch
        .run("convert --input maxwell gone.json", 1)
        .says("gone.json");
    assert_eq!(scratch.files("").len(), 1);
}

#[test]
fn odata2avro_writes_a_schema_and_its_data() {
    let scratch = Scratch::new();
    scratch.write(
        "in.xml",
        [FEED, &entry(1, "a"), &entry(2, ""), "</feed>"].concat(),
    );
    scratch.run("odata2avro in.xml out.avsc out.avro", 0);
    assert_eq!(
        scratch.rows("out.avro"),
        [
            json!({ "Id": 1, "Name": "a" }),
            json!({ "Id": 2, "Name": "" })
        ]
    );
    let published =
        apache_avro::Schema::parse_str(&std::fs::read_to_string(scratch.path("out.avsc")).unwrap())
            .unwrap();
    let data =
        apache_avro::Reader::new(std::fs::File::open(scratch.path("out.avro")).unwrap()).unwrap();
    assert_eq!(data.writer_schema(), &published);

    scratch
        .write("error.xml", "<error><message>No</message></error>")
        .run("odata2avro error.xml out.avsc out.avro", 65);
    assert_eq!(scratch.rows("out.avro").len(), 2);

    scratch
        .write("empty.xml", [FEED, "</feed>"].concat())
        .run("odata2avro empty.xml out.avsc out.avro", 0);
    assert!(scratch.rows("out.avro").is_empty());
}
