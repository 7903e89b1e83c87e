//! What a table's files look like and where they go. It is fixed when the table is made.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::{Partitioning, Router, Unroutable, check_name};
use crate::error::{Error, ErrorKind, Result};
use crate::lake::format::{Codec, FileFormat, FormatKind, JsonStyle};
use crate::normalize::{EncodedRow, Rejection};

/// The format of a table's files, and the directories that they go to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    #[serde(flatten)]
    pub encoding: FileFormat,
    pub partition_by: Partitioning,
}

/// The layout that a stream's settings ask for. A key that is not set follows the table, or for a new table the default.
#[derive(Clone, Debug, Default)]
pub struct LayoutSettings {
    pub format: Option<FormatKind>,
    pub codec: Option<Codec>,
    pub json_style: Option<JsonStyle>,
    pub partition_by: Option<Partitioning>,
}

impl Layout {
    /// Finds where a row would go, without writing it. Returns its directory, relative to the lake, or why its message
    /// would be rejected.
    pub fn directory(&self, row: &EncodedRow<'_>) -> Result<Result<String, Rejection>> {
        check_name(&row.table.name)?;
        let mut router = Router::new(&self.partition_by, row.table)?;
        let mut directory = row.table.name.clone();
        let record = &row.table.schema.record;
        match router.route(record, row.bytes, row.time, &mut directory) {
            Ok(()) => Ok(Ok(directory)),
            Err(Unroutable::Rejected(rejection)) => Ok(Err(rejection)),
            Err(Unroutable::Corrupt) => Err(Error::bug("a row does not match its table")),
        }
    }
}

impl LayoutSettings {
    /// The layout of a new table.
    pub fn layout(&self) -> Result<Layout> {
        let encoding = file_format(
            self.format.unwrap_or_default(),
            self.codec,
            self.json_style.unwrap_or_default(),
        )?;
        Ok(Layout {
            encoding,
            partition_by: self.partition_by.clone().unwrap_or_default(),
        })
    }

    /// The layout for writing to an existing table. Only the codec may differ from the recorded one, since each file
    /// names its own.
    pub fn inherit(&self, table: &str, recorded: &Layout) -> Result<Layout> {
        let FileFormat {
            format,
            codec,
            json_style,
        } = recorded.encoding;
        ensure_agrees(table, "format", self.format.as_ref(), &format)?;
        match format {
            FormatKind::Avro => {}
            FormatKind::Json => {
                ensure_agrees(table, "json_style", self.json_style.as_ref(), &json_style)?;
            }
        }
        ensure_agrees(
            table,
            "partition_by",
            self.partition_by.as_ref(),
            &recorded.partition_by,
        )?;
        Ok(Layout {
            encoding: file_format(format, self.codec.or(Some(codec)), json_style)?,
            ..recorded.clone()
        })
    }
}

fn file_format(
    format: FormatKind,
    codec: Option<Codec>,
    json_style: JsonStyle,
) -> Result<FileFormat> {
    FileFormat::new(format, codec, json_style)
        .map_err(|error| Error::new(ErrorKind::Conflict, error.to_string()))
}

/// Fails if the settings give `key` another value than the table has recorded.
fn ensure_agrees<T: PartialEq + Display>(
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
