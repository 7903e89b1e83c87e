//! The stream keys that decide what a table's files look like.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FormatKind {
    #[default]
    Avro,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[serde(alias = "null")]
    None,
    Deflate,
    Snappy,
    #[serde(alias = "zstandard")]
    Zstd,
    Gzip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JsonStyle {
    #[default]
    Standard,
    /// The bytes of `AvroAsTextInputFormat` in Avro 1.12.
    Hadoop,
    /// The same in Avro 1.8, which wraps bytes in an object.
    #[serde(rename = "hadoop-1.8")]
    Hadoop18,
}

/// A format with a codec that suits it.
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

    /// Without a codec, Avro takes snappy and JSON stays uncompressed.
    pub fn new(
        format: FormatKind,
        codec: Option<Codec>,
        json_style: JsonStyle,
    ) -> anyhow::Result<Self> {
        match (format, codec) {
            (FormatKind::Avro, Some(Codec::Gzip)) => {
                anyhow::bail!(
                    "codec: Avro files take `snappy`, `deflate`, `zstd` or `none`, not `gzip`"
                )
            }
            (FormatKind::Json, Some(codec @ (Codec::Snappy | Codec::Deflate))) => {
                anyhow::bail!("codec: JSON files take `gzip`, `zstd` or `none`, not `{codec}`")
            }
            (FormatKind::Avro, _) => Ok(Self {
                codec: codec.unwrap_or(Codec::Snappy),
                ..Self::AVRO
            }),
            (FormatKind::Json, _) => Ok(Self {
                format,
                codec: codec.unwrap_or(Codec::None),
                json_style,
            }),
        }
    }

    /// How a file's name ends, with the dot.
    pub const fn extension(self) -> &'static str {
        match (self.format, self.codec) {
            (FormatKind::Avro, _) => ".avro",
            (FormatKind::Json, Codec::Gzip) => ".json.gz",
            (FormatKind::Json, Codec::Zstd) => ".json.zst",
            (FormatKind::Json, _) => ".json",
        }
    }
}

impl Default for FileFormat {
    fn default() -> Self {
        Self::AVRO
    }
}

impl fmt::Display for FormatKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "avro",
            Self::Json => "json",
        })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstd => "zstd",
            Self::Gzip => "gzip",
        })
    }
}

impl fmt::Display for JsonStyle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Standard => "standard",
            Self::Hadoop => "hadoop",
            Self::Hadoop18 => "hadoop-1.8",
        })
    }
}
