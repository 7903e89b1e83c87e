//! What a table's files look like and where they go. It is fixed when the table is made.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::Partitioning;
use crate::error::{Error, ErrorKind, Result};
use crate::lake::format::{Codec, FileFormat, FormatKind, JsonStyle};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(flatten)]
    pub encoding: FileFormat,
    pub partition_by: Partitioning,
}

/// A stream's keys. One that is not set follows the table, or for a new table the default.
#[derive(Clone, Debug, Default)]
pub struct LayoutSettings {
    pub format: Option<FormatKind>,
    pub codec: Option<Codec>,
    pub json_style: Option<JsonStyle>,
    pub partition_by: Option<Partitioning>,
}

impl LayoutSettings {
    /// The layout of a new table.
    pub fn layout(&self) -> Result<Layout> {
        let encoding = encoding(
            self.format.unwrap_or_default(),
            self.codec,
            self.json_style.unwrap_or_default(),
        )?;
        Ok(Layout {
            encoding,
            partition_by: self.partition_by.clone().unwrap_or_default(),
        })
    }

    /// How to write to an existing table. Only the codec may differ, since each file names its own.
    pub fn inherit(&self, table: &str, recorded: &Layout) -> Result<Layout> {
        let FileFormat {
            format,
            codec,
            json_style,
        } = recorded.encoding;
        agree(table, "format", self.format.as_ref(), &format)?;
        agree(
            table,
            "json_style",
            self.json_style
                .as_ref()
                .filter(|_| format == FormatKind::Json),
            &json_style,
        )?;
        agree(
            table,
            "partition_by",
            self.partition_by.as_ref(),
            &recorded.partition_by,
        )?;
        Ok(Layout {
            encoding: encoding(format, self.codec.or(Some(codec)), json_style)?,
            ..recorded.clone()
        })
    }
}

fn encoding(format: FormatKind, codec: Option<Codec>, json_style: JsonStyle) -> Result<FileFormat> {
    FileFormat::new(format, codec, json_style)
        .map_err(|error| Error::new(ErrorKind::Conflict, error.to_string()))
}

fn agree<T: PartialEq + Display>(
    table: &str,
    key: &str,
    wanted: Option<&T>,
    recorded: &T,
) -> Result<()> {
    match wanted {
        Some(wanted) if wanted != recorded => Err(Error::new(
            ErrorKind::Conflict,
            format!(
                "table {table} has {key} = {recorded}, but the settings say {wanted}; \
             leave `{key}` out to follow the table, or write to another `table`"
            ),
        )),
        _ => Ok(()),
    }
}
