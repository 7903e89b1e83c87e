//! Folds the history of a key into its current row.
//!
//! That is the latest row. A column that it did not send comes from the latest row that did, but nothing is carried
//! across a delete or a truncate.

use anyhow::Context;

use super::columns::SideColumns;
use super::side::Side;
use super::values::{NULL, text};
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::table::{Meta, RowPlace};

/// One row, as the JSON text of each of its side's columns.
pub(crate) type Cells<'a> = Vec<&'a [u8]>;

/// What the history of a key comes to on one side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyState {
    /// The key has no row, or its last one was deleted or truncated.
    Absent,
    Row,
    /// The key has several rows, and nothing to order them by.
    Repeated,
}

/// Folds the histories of one side.
pub(crate) struct HistoryFolder<'a> {
    columns: &'a SideColumns,
    last_truncate: Option<RowPlace<'a>>,
}

/// One row of a key's history, with what decides its place there.
struct HistoryRow<'a> {
    place: RowPlace<'a>,
    is_delete: bool,
    row: &'a [u8],
}

impl<'a> HistoryFolder<'a> {
    pub(crate) fn new(side: &'a Side) -> anyhow::Result<Self> {
        let mut cells = Cells::new();
        let mut truncates = Vec::new();
        for row in &side.truncates {
            truncates.push(HistoryRow::read(row, &side.columns, &mut cells)?.place);
        }
        Ok(Self {
            columns: &side.columns,
            last_truncate: truncates.into_iter().max_by_key(RowPlace::truncate_rank),
        })
    }

    /// Folds the `rows` of one key. It leaves the current row, if there is one, in `cells`.
    pub(crate) fn fold<'r>(
        &self,
        mut rows: impl ExactSizeIterator<Item = &'r [u8]>,
        cells: &mut Cells<'r>,
    ) -> anyhow::Result<KeyState> {
        if rows.len() == 1 && self.last_truncate.is_none() {
            unpack_cells(rows.next().unwrap_or_default(), self.columns, cells)?;
            return Ok(if is_op(cells, "delete") {
                KeyState::Absent
            } else {
                KeyState::Row
            });
        }
        let mut history = rows
            .map(|row| HistoryRow::read(row, self.columns, cells))
            .collect::<anyhow::Result<Vec<_>>>()?;
        history.retain(|change| {
            !self
                .last_truncate
                .is_some_and(|truncate| change.place.is_retired_by(&truncate))
        });
        history.sort_by_key(|change| change.place.rank());
        let since_delete = history
            .rsplit(|change| change.is_delete)
            .next()
            .unwrap_or_default();
        match since_delete {
            [] => return Ok(KeyState::Absent),
            [_, .., last] if last.place.time.is_none() => return Ok(KeyState::Repeated),
            _ => {}
        }
        let mut earlier = Cells::new();
        for (index, change) in since_delete.iter().enumerate() {
            std::mem::swap(cells, &mut earlier);
            unpack_cells(change.row, self.columns, cells)?;
            let missing = cells[Meta::Missing as usize];
            if index > 0 && missing != NULL {
                for column in text(missing)
                    .split(',')
                    .filter_map(|name| self.columns.find(name))
                {
                    cells[column] = earlier[column];
                }
            }
        }
        Ok(KeyState::Row)
    }
}

impl<'a> HistoryRow<'a> {
    fn read(row: &'a [u8], columns: &SideColumns, cells: &mut Cells<'a>) -> anyhow::Result<Self> {
        unpack_cells(row, columns, cells)?;
        Ok(Self {
            place: place(cells)?,
            is_delete: is_op(cells, "delete"),
            row,
        })
    }
}

/// Reads from a row's meta columns where it stands in the order of rows.
pub(crate) fn place<'a>(cells: &Cells<'a>) -> anyhow::Result<RowPlace<'a>> {
    let cell = |meta: Meta| Some(cells[meta as usize]).filter(|&cell| cell != NULL);
    let integer = |meta| text(cell(meta)?).parse::<i64>().ok();
    let unquoted = |meta| cell(meta)?.strip_prefix(b"\"")?.strip_suffix(b"\"");
    // Hadoop's style of JSON has a count where the standard one has text.
    let time = |meta: Meta, count: fn(jiff::Timestamp) -> i64| {
        let parsed = |cell| integer(meta).or_else(|| text(cell).parse().ok().map(count));
        cell(meta)
            .map(|cell| parsed(cell).with_context(|| format!("a {} is not a time", meta.name())))
            .transpose()
    };
    Ok(RowPlace {
        is_of_snapshot: is_op(cells, "snapshot")
            || (is_op(cells, "truncate") && cell(Meta::Offset).is_none()),
        order: time(Meta::Order, jiff::Timestamp::as_microsecond)?,
        time: time(Meta::Time, jiff::Timestamp::as_millisecond)?,
        position: unquoted(Meta::Position),
        topic: unquoted(Meta::Topic),
        partition: integer(Meta::Partition),
        offset: integer(Meta::Offset),
        row: integer(Meta::Row),
    })
}

fn is_op(cells: &Cells<'_>, op: &str) -> bool {
    matches!(cells[Meta::Op as usize], [b'"', name @ .., b'"'] if name == op.as_bytes())
}

/// Fills `cells` from a row as the buckets keep it, which has only the cells that are not null.
fn unpack_cells<'a>(
    row: &'a [u8],
    columns: &SideColumns,
    cells: &mut Cells<'a>,
) -> Result<(), Corrupt> {
    cells.clear();
    cells.resize(columns.list.len(), NULL);
    let mut reader = BinaryReader(row);
    while !reader.0.is_empty() {
        let column = reader.size()?;
        *cells.get_mut(column).ok_or(Corrupt)? = reader.bytes()?;
    }
    Ok(())
}
