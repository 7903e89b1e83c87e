//! Takes the rows of a pull's pages, and leaves out those that have landed before.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::mark::{Mark, Marks};
use crate::lake::Tables;
use crate::lake::format::{JsonPrinter, JsonStyle};
use crate::normalize::binary::Reader;
use crate::normalize::schema::Table;
use crate::normalize::{Message, Rejection, Row, Rows};
use crate::pipeline::batch::Sink;
use crate::pipeline::batch::landing::{Held, Landing};

/// What one page has said.
pub struct Page {
    pub next: Option<Url>,
    pub delta: Option<Url>,
    pub count: Option<u64>,
    pub entities: u64,
    /// A hash of its first row.
    pub first_row: Option<u64>,
}

pub struct Pages {
    tables: Tables,
    state: Mutex<State>,
}

struct State {
    landing: Landing,
    marks: Option<Marks>,
    printer: Option<(Arc<Table>, JsonPrinter)>,
    text: Vec<u8>,
    first_row: Option<u64>,
    repeats: u64,
}

impl Pages {
    pub fn new(landing: Landing, tables: Tables, marks: Option<Marks>) -> Self {
        let state = State { landing, marks, printer: None, text: Vec::new(), first_row: None, repeats: 0 };
        Self { tables, state: Mutex::new(state) }
    }

    pub fn landing<T>(&self, act: impl FnOnce(&mut Landing) -> T) -> T {
        act(&mut self.state.lock().landing)
    }

    pub fn mark(&self) -> Option<Mark> {
        self.state.lock().marks.as_ref()?.highest.clone()
    }

    /// The highest value, if no lower one can follow.
    pub fn rising_value(&self) -> Option<String> {
        Some(self.state.lock().marks.as_ref().filter(|marks| marks.is_rising)?.highest.as_ref()?.value.clone())
    }

    /// The hash of the page's first row, and how many of its rows were left out.
    pub fn end_page(&self) -> (Option<u64>, u64) {
        let mut state = self.state.lock();
        (state.first_row.take(), std::mem::take(&mut state.repeats))
    }
}

impl Sink for Pages {
    type Share = Held;

    fn add(&self, share: &mut Held, rows: &Rows) -> anyhow::Result<Option<Rejection>> {
        share.add(&self.tables, rows)
    }

    fn reject(&self, share: &mut Held, message: &Message<'_>, place: &str, rejection: &Rejection) {
        share.reject(message, place, rejection);
    }

    fn accept(&self, share: Held) -> anyhow::Result<()> {
        let mut state = self.state.lock();
        state.landing.reject(&share.letters)?;
        for row in share.rows() {
            if state.is_new(row)? {
                state.landing.append(row)?;
            } else {
                state.repeats += 1;
            }
        }
        Ok(())
    }
}

impl State {
    /// A row's hash covers the names and values of its cells that are not null, so it outlives new columns.
    fn is_new(&mut self, row: Row<'_>) -> anyhow::Result<bool> {
        if self.marks.is_none() && self.first_row.is_some() {
            return Ok(true);
        }
        let schema = &row.table.schema;
        self.printer.take_if(|(table, _)| !Arc::ptr_eq(table, row.table));
        let (_, printer) = self
            .printer
            .get_or_insert_with(|| (row.table.clone(), JsonPrinter::new(&schema.record, JsonStyle::Standard)));
        let marked = self.marks.as_ref().and_then(|marks| schema.record.position(&marks.column));
        let (mut reader, mut cell, mut key) = (Reader(row.bytes), None, None);
        self.text.clear();
        for (column, field) in schema.source_fields().iter().enumerate() {
            let start = self.text.len();
            printer.put_column(column, &mut reader, &mut self.text)?;
            if &self.text[start..] == b"null" {
                self.text.truncate(start);
                continue;
            }
            if marked == Some(column) {
                cell = Some(start..self.text.len());
            }
            if row.table.key.contains(&field.name) {
                key = Some(xxh3_64_with_seed(&self.text[start..], key.unwrap_or(0)));
            }
            self.text.extend_from_slice(field.name.as_bytes());
        }
        let hash = xxh3_64(&self.text);
        self.first_row.get_or_insert(hash);
        let Some((marks, cell)) = self.marks.as_mut().zip(cell) else { return Ok(true) };
        let value = match &self.text[cell] {
            string @ [b'"', ..] => serde_json::from_slice(string).context("a string did not print as one")?,
            number => String::from_utf8_lossy(number).into_owned(),
        };
        Ok(marks.admit(&value, key.unwrap_or(hash), hash))
    }
}
