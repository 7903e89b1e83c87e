//! Takes the rows of a pull's pages, and leaves out those that have landed before.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::cursor::Pass;
use super::highest_value::{HighestValue, HighestValueTracker, comparison};
use super::order::SortProperty;
use crate::avro::binary::BinaryReader;
use crate::lake::TableRegistry;
use crate::lake::format::{JsonPrinter, JsonStyle, unquote};
use crate::normalize::{EncodedRow, Message, Rejection, Rows};
use crate::pipeline::convert::ChunkSink;
use crate::pipeline::convert::blocking_writer::BlockingLakeWriter;
use crate::pipeline::convert::pending_rows::PendingRows;
use crate::source::odata::expansion;
use crate::table::Table;

/// What one page has shown, from which the next request is planned.
#[derive(Default)]
pub(crate) struct PageSummary {
    pub next: Option<Url>,
    pub delta: Option<Url>,
    pub count: Option<u64>,
    pub entities: u64,
    /// A hash of its first row.
    pub first_row: Option<u64>,
    /// Whether the page starts with a row that the pull has already passed. If so, none of its rows are taken.
    pub is_repeat: bool,
    /// How many of its rows were left out, because they had landed before.
    pub known_rows: u64,
    /// The values that its last entity is sorted by, if they are all known.
    pub last_values: Option<Vec<String>>,
    /// Whether a row sorts before the one that it follows, by the first of those values.
    pub is_unsorted: bool,
    /// Whether a time in it was cut to the unit of its column.
    pub has_cut_times: bool,
}

/// Takes the rows of one pass from the converter, and passes the new ones on to the lake's writer.
pub(crate) struct PulledRows {
    tables: TableRegistry,
    state: Mutex<RowFilter>,
}

/// Takes the rows of the page at `url`, and completes its expanded collections first.
pub(crate) struct PageSink<'a, F> {
    pub pages: &'a PulledRows,
    pub url: &'a Url,
    /// Fetches the rest of an expanded collection.
    pub fetch: F,
}

/// The part of [`PulledRows`] that sees the rows one at a time, in their order.
struct RowFilter {
    writer: BlockingLakeWriter,
    marks: Option<HighestValueTracker>,
    order: Vec<SortProperty>,
    printer: Option<(Arc<Table>, JsonPrinter)>,
    /// The current row as text, which is what its hash is made from.
    text: Vec<u8>,
    /// The hashes of rows that this page cannot start with, if the service has done as it was asked.
    wrong_first_rows: [Option<u64>; 2],
    page: PageSummary,
}

impl PulledRows {
    pub(crate) fn new(
        writer: BlockingLakeWriter,
        tables: TableRegistry,
        marks: Option<HighestValueTracker>,
        order: Vec<SortProperty>,
    ) -> Self {
        let page = PageSummary::default();
        let state = RowFilter {
            writer,
            marks,
            order,
            printer: None,
            text: Vec::new(),
            wrong_first_rows: [None; 2],
            page,
        };
        Self {
            tables,
            state: Mutex::new(state),
        }
    }

    pub(crate) fn writer<T>(&self, act: impl FnOnce(&mut BlockingLakeWriter) -> T) -> T {
        act(&mut self.state.lock().writer)
    }

    pub(crate) fn mark(&self) -> Option<HighestValue> {
        self.state.lock().marks.as_ref()?.highest.clone()
    }

    /// The highest value, if no lower one can follow.
    pub(crate) fn rising_value(&self) -> Option<String> {
        let state = self.state.lock();
        let marks = state.marks.as_ref().filter(|marks| marks.is_rising)?;
        Some(marks.highest.as_ref()?.value.clone())
    }

    pub(crate) fn start_page(&self, pass: &Pass) {
        let mut state = self.state.lock();
        let window = &pass.window;
        state.wrong_first_rows = [
            window.first_row.filter(|_| !pass.is_delta),
            pass.first_row.filter(|_| window.after.is_some()),
        ];
        state.page = PageSummary {
            last_values: window.after.clone(),
            ..PageSummary::default()
        };
    }

    /// Returns what the page's rows have shown.
    pub(crate) fn end_page(&self) -> PageSummary {
        let mut state = self.state.lock();
        state.wrong_first_rows = [None; 2];
        std::mem::take(&mut state.page)
    }
}

impl<F: Fn(&Url) -> anyhow::Result<(Vec<u8>, Url)> + Sync> ChunkSink for PageSink<'_, F> {
    type ChunkOutput = PendingRows;

    fn complete(&self, message: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        expansion::complete(message, self.url, &self.fetch)
    }

    fn add(&self, pending: &mut PendingRows, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        self.pages.add(pending, rows)
    }

    fn reject(
        &self,
        pending: &mut PendingRows,
        message: &Message<'_>,
        place: &str,
        rejection: &Rejection,
    ) {
        self.pages.reject(pending, message, place, rejection);
    }

    fn accept(&self, pending: PendingRows) -> anyhow::Result<()> {
        self.pages.accept(pending)
    }
}

impl ChunkSink for PulledRows {
    type ChunkOutput = PendingRows;

    fn add(&self, pending: &mut PendingRows, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        pending.add(&self.tables, rows)
    }

    fn reject(
        &self,
        pending: &mut PendingRows,
        message: &Message<'_>,
        place: &str,
        rejection: &Rejection,
    ) {
        pending.reject(message, place, rejection);
    }

    fn accept(&self, pending: PendingRows) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        state.writer.reject(&pending.letters)?;
        for row in pending.rows() {
            if state.is_new(row)? {
                state.writer.append(row)?;
            } else {
                state.page.known_rows += 1;
            }
        }
        Ok(())
    }
}

impl RowFilter {
    /// Notes a row's hash and sort values, and returns whether it should land.
    ///
    /// The hash covers only the names and values of cells that are not null, so it stays the same when the table gains
    /// a column.
    fn is_new(&mut self, row: EncodedRow<'_>) -> anyhow::Result<bool> {
        if self.page.is_repeat
            || (self.marks.is_none() && self.order.is_empty() && self.page.first_row.is_some())
        {
            return Ok(!self.page.is_repeat);
        }
        let schema = &row.table.schema;
        self.printer
            .take_if(|(table, _)| !Arc::ptr_eq(table, row.table));
        let (_, printer) = self.printer.get_or_insert_with(|| {
            (
                row.table.clone(),
                JsonPrinter::new(&schema.record, JsonStyle::Standard),
            )
        });
        let since_column = self
            .marks
            .as_ref()
            .and_then(|marks| schema.record.position(&marks.column));
        let mut reader = BinaryReader(row.bytes);
        let mut cell = None;
        let mut key = None;
        let mut sort_cells = vec![None; self.order.len()];
        self.text.clear();
        for (column, field) in schema.source_fields().iter().enumerate() {
            let start = self.text.len();
            printer.put_column(column, &mut reader, &mut self.text)?;
            if &self.text[start..] == b"null" {
                self.text.truncate(start);
                continue;
            }
            if since_column == Some(column) {
                cell = Some(start..self.text.len());
            }
            if let Some(index) = self
                .order
                .iter()
                .position(|property| property.column == field.name)
            {
                sort_cells[index] = Some(cell_value(&self.text[start..])?);
            }
            if row.table.key.contains(&field.name) {
                key = Some(xxh3_64_with_seed(&self.text[start..], key.unwrap_or(0)));
            }
            self.text.extend_from_slice(field.name.as_bytes());
        }
        let hash = xxh3_64(&self.text);
        self.note_sort_values(sort_cells.into_iter().collect());
        if self.page.first_row.is_none() {
            self.page.first_row = Some(hash);
            self.page.is_repeat =
                self.wrong_first_rows.contains(&Some(hash)) || self.page.is_unsorted;
        }
        if self.page.is_repeat {
            return Ok(false);
        }
        let Some((marks, cell)) = self.marks.as_mut().zip(cell) else {
            return Ok(true);
        };
        Ok(marks.admit(&cell_value(&self.text[cell])?, key.unwrap_or(hash), hash))
    }

    fn note_sort_values(&mut self, values: Option<Vec<String>>) {
        let Some(first) = self.order.first() else {
            return;
        };
        if let Some((new, old)) = values.as_ref().zip(self.page.last_values.as_ref()) {
            self.page.is_unsorted |= comparison(&first.edm)(&new[0], &old[0]).is_lt();
        }
        self.page.last_values = values;
    }
}

/// A printed cell without its quotes.
fn cell_value(json: &[u8]) -> anyhow::Result<String> {
    let text = unquote(json).context("a string did not print as one")?;
    Ok(text.into_owned())
}
