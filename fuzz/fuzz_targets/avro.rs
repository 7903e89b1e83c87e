//! The input is one byte that chooses the producer, and then one of two things. Either it is a schema, a zero byte and a
//! datum, or it is a binary file, such as a container or Qlik's envelope.

#![no_main]

use lakefeed::testing::InputKind;
use lakefeed::testing::RegisteredSchema;
use lakefeed::testing::SchemaText;
use lakefeed::testing::Settings;
use lakefeed_fuzz::{Harness, choose_input, split_at_zero};

/// Confluent's framing, with the schema id 1.
const FRAMING: &[u8] = &[0, 0, 0, 0, 1];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((input, rest)) = choose_input(data) else {
        return;
    };
    let (schema, datum) = split_at_zero(rest);
    match str::from_utf8(schema) {
        Ok(schema) if schema.starts_with(['{', '[', '"', '/']) => send_datum(input, schema, datum),
        _ => {
            let mut harness = Harness::new(Settings::new(input), None).unwrap();
            harness.send_file(rest);
            // A whole container can also be one Kafka message.
            let _ = harness.send_value(rest);
        }
    }
});

/// Sends the datum to a table that is derived from the schema, and then to one that adopts it.
fn send_datum(input: InputKind, schema: &str, datum: &[u8]) {
    let adopted = SchemaText {
        text: schema.to_owned(),
        ..SchemaText::default()
    };
    for adopted in [None, Some(adopted)] {
        let mut settings = Settings::new(input);
        settings.schema = adopted;
        let registered = RegisteredSchema::Avro {
            text: schema.to_owned(),
            references: Vec::new(),
        };
        if let Some(mut harness) = Harness::new(settings, Some(registered)) {
            let _ = harness.send_value(&[FRAMING, datum].concat());
        }
    }
}
