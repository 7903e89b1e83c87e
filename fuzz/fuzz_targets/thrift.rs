//! The input is a metastore's reply. Whatever is read from it must be the same after it is written and read again,
//! because lakefeed sends a table's record back with the fields that it does not know.

#![no_main]

use lakefeed::fuzzing::reencode_thrift_reply;

/// The fourth byte of a message says what kind it is.
const KIND_OFFSET: usize = 3;
const REPLY: u8 = 2;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(call) = reencode_thrift_reply(data) {
        let mut reply = call.clone();
        reply[KIND_OFFSET] = REPLY;
        assert_eq!(reencode_thrift_reply(&reply).unwrap(), call);
    }
});
