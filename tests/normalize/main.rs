//! The normalizer through its public interface. Every row is also read back by apache-avro.

mod batch_schema;
mod debezium;
mod evolution;
mod framing;
mod fuzz;
mod keys;
mod odata;
mod other_forms;
mod other_producers;
mod same_rows;
mod stream;
mod times;
mod values;
