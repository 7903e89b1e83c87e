//! Tests the normalizer through its public interface. Every row is also read back by apache-avro.

mod batch_schema;
mod changed_columns;
mod debezium;
mod evolution;
mod framing;
mod fuzz;
mod keys;
mod odata;
mod order;
mod other_forms;
mod other_producers;
mod same_rows;
mod stream;
mod times;
mod values;
mod versions;
