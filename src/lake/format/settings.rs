//! The keys of a stream that decide what a table's files look like.

use anyhow::bail;
use serde::{Deserialize, Serialize};

/// The value of the key `format`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FormatKind {
    #[default]
    Avro,
    Json,
}

/// How a file's blocks are compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Codec {
    #[serde(alias = "null")]
    None,
    Deflate,
    Snappy,
    #[serde(alias = "zstandard")]
    Zstd,
    Gzip,
}

/// How values are spelled in a JSON file.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JsonStyle {
    /// Times and decimals are text, and bytes are base64.
    #[default]
    Standard,
    /// Byte for byte what Hadoop's `AvroAsTextInputFormat` prints with Avro 1.12.
    Hadoop,
    /// What it prints with Avro 1.8, which wraps bytes in an object.
    #[serde(rename = "hadoop-1.8")]
    #[strum(serialize = "hadoop-1.8")]
    Hadoop18,
}

/// All that decides a file's bytes besides its rows: a format, a codec that suits it, and a style for JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileFormat {
    pub format: FormatKind,
    pub codec: Codec,
    pub json_style: JsonStyle,
}

impl FileFormat {
    pub const AVRO: Self = Self {
        format: FormatKind::Avro,
        codec: Codec::Snappy,
        json_style: JsonStyle::Standard,
    };
    pub const JSON: Self = Self {
        format: FormatKind::Json,
        codec: Codec::None,
        json_style: JsonStyle::Standard,
    };

    /// Fails if the format does not take the codec. Without a codec, Avro takes snappy and JSON stays uncompressed.
    pub fn new(
        format: FormatKind,
        codec: Option<Codec>,
        json_style: JsonStyle,
    ) -> anyhow::Result<Self> {
        match format {
            FormatKind::Avro => match codec.unwrap_or(Self::AVRO.codec) {
                codec @ (Codec::None | Codec::Deflate | Codec::Snappy | Codec::Zstd) => Ok(Self {
                    codec,
                    ..Self::AVRO
                }),
                Codec::Gzip => {
                    bail!(
                        "codec: Avro files take `snappy`, `deflate`, `zstd` or `none`, not `gzip`"
                    )
                }
            },
            FormatKind::Json => match codec.unwrap_or(Self::JSON.codec) {
                codec @ (Codec::None | Codec::Gzip | Codec::Zstd) => Ok(Self {
                    format,
                    codec,
                    json_style,
                }),
                codec @ (Codec::Snappy | Codec::Deflate) => {
                    bail!("codec: JSON files take `gzip`, `zstd` or `none`, not `{codec}`")
                }
            },
        }
    }

    /// How a file's name ends, with the dot.
    pub const fn extension(self) -> &'static str {
        match (self.format, self.codec) {
            (FormatKind::Avro, _) => ".avro",
            (FormatKind::Json, Codec::Gzip) => ".json.gz",
            (FormatKind::Json, Codec::Zstd) => ".json.zst",
            (FormatKind::Json, Codec::None | Codec::Deflate | Codec::Snappy) => ".json",
        }
    }
}

impl Default for FileFormat {
    fn default() -> Self {
        Self::AVRO
    }
}
