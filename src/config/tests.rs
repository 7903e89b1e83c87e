//! Tests of the settings file, its error messages, and the manual's page about it.

use std::collections::BTreeSet;

use super::*;
use crate::error::ErrorKind;
use crate::lake::format::FormatKind;
use crate::normalize::InputKind;

const SHOP: &str = "name = 'shop'
[kafka]
brokers = 'localhost:9092'
[lake]
url = 'lake'
[[stream]]
topics = ['shop.*']
input = 'debezium'
";

fn error_text(text: &str) -> String {
    let error = Config::parse("a.toml", text)
        .err()
        .expect("the settings are accepted");
    assert_eq!(ErrorKind::of(&error), ErrorKind::Settings);
    format!("{error:#}")
}

#[test]
fn errors_name_the_line_the_key_and_the_nearest_spelling() {
    for (from, to, expected) in [
        (
            "brokers",
            "brokerz",
            "a.toml:3: kafka.brokerz: unknown key `brokerz`; did you mean `brokers`?",
        ),
        (
            "'debezium'",
            "'Debezium'",
            "a.toml:8: stream.input: unknown value `Debezium`; did you mean `debezium`?",
        ),
        (
            "input = 'debezium'",
            "",
            "a.toml:6: stream: the key `input` is missing",
        ),
        (
            "[[stream]]",
            "[stream]",
            "a.toml:6: stream: write `[[stream]]`",
        ),
        (
            "'shop.*'",
            "'^shop.+'",
            "a.toml:7: stream.topics: `^shop.+` is not a topic's name or a glob",
        ),
        (
            "'shop'",
            "'../shop'",
            "a.toml:1: name: use up to 200 letters",
        ),
        ("'lake'", "lake", "a.toml:5: not valid TOML"),
        (
            "'lake'",
            "'${LAKEFEED_UNSET}'",
            "a.toml:5: lake.url: the environment variable LAKEFEED_UNSET is not set",
        ),
        (
            "input",
            "roll.age = 5\ninput",
            "a.toml:8: stream.roll.age: write a duration with its unit",
        ),
        (
            "input",
            "roll.age = '5'\ninput",
            "a.toml:8: stream.roll.age: write a duration with its unit",
        ),
        (
            "input",
            "roll.size = 128\ninput",
            "a.toml:8: stream.roll.size: write a size with its unit",
        ),
        (
            "input",
            "lake.memory = '1GiB'\ninput",
            "move `lake` above the first `[[stream]]`",
        ),
        (
            "'localhost:9092'",
            "''",
            "a.toml:3: kafka.brokers: name a broker",
        ),
        (
            "[lake]",
            "properties.'enable.auto.commit' = true\n[lake]",
            "a.toml:4: kafka.properties.\"enable.auto.commit\"",
        ),
        (
            "[lake]",
            "properties.'topic.auto.offset.reset' = 'latest'\n[lake]",
            "skip data silently",
        ),
        (
            "[lake]",
            "properties.'sesion.timeout.ms' = 1\n[lake]",
            "No such configuration property",
        ),
    ] {
        let text = SHOP.replace(from, to);
        for text in [
            text.clone(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            assert!(
                error_text(&text).contains(expected),
                "{}",
                error_text(&text)
            );
        }
    }
}

#[test]
fn a_value_of_the_wrong_type_is_described_without_serdes_words() {
    for (text, expected) in [
        ("hive = 'x'", "hive: this is a section with keys of its own"),
        (
            "lake.url = 'lake'\nlake.hdfs.properties = 'x'",
            "properties: this is a section with keys of its own",
        ),
        ("name = 5", "name: expected a string"),
    ] {
        assert!(error_text(text).contains(expected), "{}", error_text(text));
    }
}

#[test]
fn secrets_reach_no_error_and_no_debug_output() {
    for line in [
        "[registry]\nurl = 'http://r'\npassword = hunter2",
        "[registry]\nurl = 'http://r'\npassword = ['hunter2']",
        "[registry]\nurl = 'ftp://ann:hunter2@r'",
        "meta = '${LAKEFEED_UNSET:-hun}ter2'",
        "[kafka.properties]\nsasl.password = 'hunter2'",
    ] {
        assert!(
            !error_text(&format!("{SHOP}{line}")).contains("hunter2"),
            "{line}"
        );
    }
    for line in [
        "registry = 'https://ann:hunter2@r'",
        "hive = 'hunter2'",
        "stream = 'hunter2'",
        "name = 22222",
    ] {
        assert!(
            !error_text(line).contains("hunter2") && !error_text(line).contains("22222"),
            "{line}"
        );
    }
    let keys = "[registry]\nurl = 'http://ann:hunter2@r'\ntoken = 'hunter2'\n[kafka.properties]\n'sasl.password' = 'hunter2'";
    let config = Config::parse("a.toml", &format!("{SHOP}{keys}")).unwrap();
    assert!(!format!("{:?} {:?}", config.kafka, config.registry).contains("hunter2"));
}

#[test]
fn set_goes_on_top_of_the_stream_that_feeds_the_table() {
    let more = "table = 'shop_{table}'\n[[stream]]\ntopics = 'erp'\ninput = 'odata'\ntable = 'parts'\ncolumns.a.drop = true";
    let config = Config::parse("a.toml", &format!("{SHOP}{more}")).unwrap();
    let sets = [
        "format=json",
        "key=[\"a\", \"b\"]",
        "columns.Größe.type=decimal(9,2)",
        "columns.\"x.y\".drop=true",
    ];
    let parts = stream(Some(&config), Some("parts"), None, &sets.map(String::from)).unwrap();
    assert_eq!(
        (parts.input, parts.format, parts.key),
        (
            InputKind::OData,
            Some(FormatKind::Json),
            vec!["a".into(), "b".into()]
        )
    );
    assert_eq!(
        parts.columns.keys().collect::<Vec<_>>(),
        ["Größe", "a", "x.y"]
    );

    let orders = stream(
        Some(&config),
        Some("shop_orders"),
        Some(InputKind::Records),
        &[],
    )
    .unwrap();
    assert_eq!(
        (orders.input, orders.table.as_deref()),
        (InputKind::Records, Some("shop_orders"))
    );
    assert!(stream(Some(&config), Some("nothing"), None, &[]).is_err());
    let misspelt = stream(
        None,
        None,
        Some(InputKind::Records),
        &["fromat=json".into()],
    )
    .unwrap_err();
    assert_eq!(
        misspelt.to_string(),
        "--set: fromat: unknown key `fromat`; did you mean `format`?"
    );
}

/// The keys of a section, as the complaint about an unknown one lists them.
fn keys_of(header: &str) -> BTreeSet<String> {
    let nested = if header.starts_with("[stream.") {
        "[[stream]]\n"
    } else {
        ""
    };
    let error_text = error_text(&format!("{nested}{header}\nzzzzzzzz = 1"));
    error_text
        .split_once("the keys here are ")
        .expect(&error_text)
        .1
        .split(", ")
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_manual_lists_exactly_the_keys_of_each_section() {
    let manual = include_str!("../../docs/settings.md");
    let sections = [
        "",
        "[kafka]",
        "[registry]",
        "[lake]",
        "[lake.hdfs]",
        "[hive]",
        "[metrics]",
        "[[stream]]",
    ];
    for header in sections
        .into_iter()
        .chain(["[stream.roll]", "[stream.columns.NAME]"])
    {
        let title = if header.is_empty() {
            "## The top level\n".to_owned()
        } else {
            format!("## `{header}`\n")
        };
        let section = manual
            .split_once(&title)
            .expect(&title)
            .1
            .split("\n#")
            .next()
            .unwrap();
        let listed = section
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        assert_eq!(
            listed.map(str::to_owned).collect::<BTreeSet<_>>(),
            keys_of(header),
            "{header}"
        );
    }
}

#[test]
fn the_examples_are_valid() {
    let examples = [
        include_str!("../../config/minimal.toml"),
        include_str!("../../config/full.toml"),
    ];
    let secured =
        include_str!("../../config/secured.toml").replace("${file:", "${LAKEFEED_UNSET:-");
    for text in examples.into_iter().chain([secured.as_str()]) {
        let config = Config::parse("example", text).unwrap();
        for stream in &config.streams {
            stream.layout().layout().unwrap();
            crate::pipeline::rules::compile(stream, stream.normalizing()).unwrap();
        }
    }
}
