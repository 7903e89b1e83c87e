//! The input is one byte that chooses the producer, and then a file of JSON messages.

#![no_main]

use lakefeed::testing::InputKind;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Settings;
use lakefeed_fuzz::{Harness, choose_input};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((input, file)) = choose_input(data) else {
        return;
    };
    let mut harness = Harness::new(Settings::new(input), None).unwrap();
    harness.send_file(file);
    // The splitter holds back much that is malformed, so the reader also gets the bytes as they are.
    let outcome = harness.send_value(file);
    if input == InputKind::Records {
        compare_with_serde_json(file, &outcome);
    }
});

/// An object that serde_json reads must not be malformed to lakefeed.
fn compare_with_serde_json(message: &[u8], outcome: &Result<usize, NormalizeError>) {
    if let Err(NormalizeError::Reject(rejection)) = outcome
        && rejection.detail.starts_with("malformed JSON")
        && let Ok(serde_json::Value::Object(object)) = serde_json::from_slice(message)
    {
        // The payload of a wrapper may be a string with more JSON in it, which serde_json has not looked at.
        assert!(object.contains_key("payload"), "{rejection}");
    }
}
