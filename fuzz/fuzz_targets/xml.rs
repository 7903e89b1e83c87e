//! The input is a file of Atom messages. It may be followed by a zero byte and the service's `$metadata`.

#![no_main]

use lakefeed::testing::InputKind;
use lakefeed::testing::Settings;
use lakefeed_fuzz::{Harness, split_at_zero};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut settings = Settings::new(InputKind::OData);
    // UTF-16 is full of zero bytes, and its byte order mark is not ASCII.
    let (file, metadata) = match data {
        [0x80..=0xff, ..] => (data, &[][..]),
        _ => split_at_zero(data),
    };
    settings.metadata = (!metadata.is_empty()).then(|| metadata.to_vec());
    if let Some(mut harness) = Harness::new(settings, None) {
        harness.send_file(file);
        // The splitter holds back much that is malformed, so the reader also gets the bytes as they are.
        let _ = harness.send_value(file);
    }
});
