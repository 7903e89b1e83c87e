//! From a key's history to its current row: the latest one, with each column that it did not send from the latest
//! row that did. Nothing is carried across a delete or a truncate.

use anyhow::Context;

use super::columns::Columns;
use super::side::Side;
use super::values::{NULL, text};
use crate::avro::binary::{BinaryReader, Corrupt};
use crate::table::{Meta, RowPlace};

/// The JSON text of each of a side's columns.
pub type Cells<'a> = Vec<&'a [u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Current {
    Absent,
    Row,
    /// Several rows, with nothing to order them by.
    Repeated,
}

pub struct Folder<'a> {
    columns: &'a Columns,
    last_truncate: Option<RowPlace<'a>>,
}

struct Change<'a> {
    place: RowPlace<'a>,
    is_delete: bool,
    row: &'a [u8],
}

impl<'a> Folder<'a> {
    pub fn new(side: &'a Side) -> anyhow::Result<Self> {
        let mut cells = Cells::new();
        let truncates = side
            .truncates
            .iter()
            .map(|row| Ok(Change::read(row, &side.columns, &mut cells)?.place));
        let truncates = truncates.collect::<anyhow::Result<Vec<_>>>()?;
        Ok(Self {
            columns: &side.columns,
            last_truncate: truncates.into_iter().max_by_key(RowPlace::truncate_rank),
        })
    }

    /// Leaves the current row, if there is one, in `cells`.
    pub fn fold<'r>(
        &self,
        mut rows: impl ExactSizeIterator<Item = &'r [u8]>,
        cells: &mut Cells<'r>,
    ) -> anyhow::Result<Current> {
        if rows.len() == 1 && self.last_truncate.is_none() {
            spread(rows.next().unwrap_or_default(), self.columns, cells)?;
            return Ok(if is_op(cells, "delete") {
                Current::Absent
            } else {
                Current::Row
            });
        }
        let mut history = rows
            .map(|row| Change::read(row, self.columns, cells))
            .collect::<anyhow::Result<Vec<_>>>()?;
        history.retain(|change| {
            !self
                .last_truncate
                .is_some_and(|truncate| change.place.is_retired_by(&truncate))
        });
        history.sort_by_key(|change| change.place.rank());
        let life = history
            .rsplit(|change| change.is_delete)
            .next()
            .unwrap_or_default();
        match life {
            [] => return Ok(Current::Absent),
            [_, .., last] if last.place.time.is_none() => return Ok(Current::Repeated),
            _ => {}
        }
        let mut earlier = Cells::new();
        for (index, change) in life.iter().enumerate() {
            std::mem::swap(cells, &mut earlier);
            spread(change.row, self.columns, cells)?;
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
        Ok(Current::Row)
    }
}

impl<'a> Change<'a> {
    fn read(row: &'a [u8], columns: &Columns, cells: &mut Cells<'a>) -> anyhow::Result<Self> {
        spread(row, columns, cells)?;
        Ok(Self {
            place: place(cells)?,
            is_delete: is_op(cells, "delete"),
            row,
        })
    }
}

pub fn place<'a>(cells: &Cells<'a>) -> anyhow::Result<RowPlace<'a>> {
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

fn spread<'a>(row: &'a [u8], columns: &Columns, cells: &mut Cells<'a>) -> Result<(), Corrupt> {
    cells.clear();
    cells.resize(columns.list.len(), NULL);
    let mut reader = BinaryReader(row);
    while !reader.0.is_empty() {
        let column = reader.size()?;
        *cells.get_mut(column).ok_or(Corrupt)? = reader.bytes()?;
    }
    Ok(())
}
