//! Kafka, through librdkafka.

mod settings;

pub use settings::Settings;
