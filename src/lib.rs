//! lakefeed lands Kafka change streams and OData records in HDFS as Avro or JSON files, exactly once.

pub mod normalize;
