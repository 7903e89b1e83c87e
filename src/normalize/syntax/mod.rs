//! JSON, Avro and XML, each read onto the same flat tape.

pub mod container;

use super::BatchSchema;
use super::binary::Corrupt;

/// The schema that Avro data was written with.
#[derive(Debug)]
pub struct WriterSchema;

impl WriterSchema {
    pub fn parse(_schema: BatchSchema) -> anyhow::Result<Self> {
        todo!()
    }

    /// The length of the first datum in `bytes`.
    pub fn datum_length(&self, _bytes: &[u8]) -> Result<usize, Corrupt> {
        todo!()
    }
}
