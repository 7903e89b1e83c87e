//! Tests of how files are cut into messages.

use proptest::prelude::*;

use super::JsonContent::ODataPages;
use super::*;

/// Hands out a few bytes at a time, as a pipe may.
struct SmallReads<'a>(&'a [u8], usize);

impl Read for SmallReads<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

fn shown(chunk: &Chunk) -> Vec<String> {
    let show = |piece: &ChunkPiece| match &piece.fault {
        None => String::from_utf8_lossy(chunk.bytes(piece)).into_owned(),
        Some(why) => format!("{}: {why}", piece.place),
    };
    chunk.pieces.iter().map(show).collect()
}

fn split_in_reads(
    text: &[u8],
    json: JsonContent,
    read_bytes: usize,
) -> anyhow::Result<Vec<String>> {
    let mut splitter = FileSplitter::open(Box::new(SmallReads(text, read_bytes)), json, 0)?;
    let mut pieces = Vec::new();
    loop {
        let mut chunk = Chunk::default();
        let ended = splitter.fill(&mut chunk)?;
        pieces.extend(shown(&chunk));
        if ended {
            return Ok(pieces);
        }
    }
}

#[track_caller]
fn split(text: &str) -> Vec<String> {
    let pieces = split_in_reads(text.as_bytes(), ODataPages, usize::MAX).unwrap();
    assert_eq!(
        split_in_reads(text.as_bytes(), ODataPages, 1).unwrap(),
        pieces,
        "byte by byte"
    );
    pieces
}

#[test]
fn json_splits_the_same_however_it_was_saved() {
    let wanted = [r#"{"a":1}"#, r#"{"a":"}{"}"#, r#"{"a":3}"#];
    for layout in [
        "A\nB\nC",
        "\u{feff}A\r\n\r\nB\r\nC\r\n",
        "AB C",
        "[A,B,C]",
        "[\n A,\n B\n]\n[C]",
        "A\n\u{feff}B\t\nC",
    ] {
        let text = layout
            .replace('A', wanted[0])
            .replace('B', wanted[1])
            .replace('C', wanted[2]);
        assert_eq!(split(&text), wanted, "{layout:?}");
    }
    assert_eq!(
        split("{}\n{\"a\":{}\n,\"b\":2}\n{}"),
        ["{}", "{\"a\":{}\n,\"b\":2}", "{}"]
    );
}

#[test]
fn utf16_is_transcoded() {
    let text = "\u{feff}<?xml version='1.0' encoding='UTF-16'?><entry>é</entry>";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(
        split_in_reads(&bytes, ODataPages, 3).unwrap(),
        ["<entry>é</entry>"]
    );
}

#[test]
fn after_malformed_json_the_next_opening_line_goes_on() {
    assert_eq!(
        split("{\"a\":\n{\"a\":2}\n{}"),
        [
            "1:6: malformed JSON: the document is cut off",
            "{\"a\":2}",
            "{}"
        ]
    );
    let skipped = "2:7: malformed JSON: expected value; skipped lines 1 to 3";
    assert_eq!(split("{\n \"a\": x\n}\n\n{}\n"), [skipped, "{}"]);
}

#[test]
fn a_cut_off_array_page_or_feed_is_an_error() {
    let page = format!("{{\"value\":[{}", "{\"a\":1},".repeat(CHUNK_BYTES / 2));
    for text in ["[{},{}", &page, "<feed><entry></entry>", "<feed><entry><a>"] {
        let error = split_in_reads(text.as_bytes(), ODataPages, usize::MAX).unwrap_err();
        assert!(error.to_string().contains("cut off"), "{error}");
    }
}

#[test]
fn a_large_page_becomes_small_pages_with_its_context() {
    let entities = vec![r#"{"a":[1]}"#; CHUNK_BYTES / 2].join(",");
    let text = format!(r#"{{"d":{{"__count":"9","results":[{entities}],"__next":"more"}}}}"#);
    let pages = split_in_reads(text.as_bytes(), ODataPages, usize::MAX).unwrap();
    let pages: Vec<serde_json::Value> = pages
        .iter()
        .map(|page| serde_json::from_str(page).unwrap())
        .collect();
    assert!(pages.len() > 10 && pages.iter().all(|page| page["d"]["__count"] == "9"));
    assert_eq!(
        pages
            .iter()
            .map(|page| page["d"]["results"].as_array().unwrap().len())
            .sum::<usize>(),
        CHUNK_BYTES / 2
    );
    assert_eq!(pages.last().unwrap()["d"]["__next"], "more");
}

#[test]
fn splitting_finely_isolates_each_entity() {
    let page = split_finely(
        br#"{"value":[{"a":1}, {"a":2}],"@nextLink":"x"}"#,
        ODataPages,
    )
    .unwrap();
    assert_eq!(
        shown(&page),
        [
            r#"{"value":[{"a":1}]}"#,
            r#"{"value":[{"a":2}]}"#,
            r#"{"value":[],"@nextLink":"x"}"#
        ]
    );
    assert_eq!(
        (page.pieces[1].first_row, page.pieces[1].place.column),
        (1, 20)
    );
    let extras = split_finely(
        br#"{"@context":"$metadata#P","x":1,"value":[{"a":1},{"a":2}],"y":[]}"#,
        ODataPages,
    )
    .unwrap();
    assert_eq!(
        shown(&extras)[1],
        r#"{"@context":"$metadata#P","x":1,"value":[{"a":2}]}"#
    );
    assert!(
        split_finely(
            br#"{"@context":"$metadata#P","value":[{"a":1}],"error":{"message":"x"}}"#,
            ODataPages
        )
        .is_none()
    );
    let entity = r#"{"value":[{"a":1}],"id":3}"#;
    assert_eq!(
        shown(&split_finely(entity.as_bytes(), ODataPages).unwrap()),
        [entity],
        "an entity with a property named value"
    );

    let first = "<a:entry x='>'><!-- </a:entry> --><a:entry/><a:entry><a:entryway/>a:entry?</a:entry></a:entry>";
    let second = "<a:entry><![CDATA[<a:entry>]]></a:entry >";
    let feed = split_finely(
        format!("<a:feed><id>1</id>{first}{second}</a:feed>").as_bytes(),
        ODataPages,
    )
    .unwrap();
    assert_eq!(
        shown(&feed),
        [first, second, ""].map(|entry| format!("<a:feed><id>1</id>{entry}</a:feed>"))
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_splits_without_a_panic(
        text in r#"(\{|\}|\[|\]|,|:|\n|"value"|"d"|"|1| ){0,30}|(<|>|/|feed|entry|<feed>|</entry>|<!--|-->|<\?|'| ){0,30}"#,
        read_bytes in 1..9usize,
    ) {
        let pieces = split_in_reads(text.as_bytes(), ODataPages, read_bytes).unwrap_or_default();
        prop_assert!(pieces.len() <= text.len());
        split_finely(text.as_bytes(), ODataPages);
    }
}
