//! Turns rows as they are stored into rows as users see them.
//!
//! When a source changes a column's type, the files get another field for it. Users still see one column, which has
//! the value of whichever field the row has filled. `catalog/sql/typed_view.rs` does the same in SQL.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{JsonPrinter, JsonStyle, java, unquote};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes};
use crate::normalize::{TextCoercer, Zone};
use crate::table::{Meta, Null, ShownSchema, Type, widen};

/// The indexes of the two branches of a nullable union, as Avro encodes them.
const FIRST_BRANCH: u8 = 0;
const SECOND_BRANCH: u8 = 2;

/// Joins the fields of each column into one value. It is costly to make, so use it for many rows.
#[derive(Debug)]
pub(crate) struct RowJoiner {
    pub shown: Arc<ShownSchema>,
    /// Prints the stored fields, because a value goes from one type to another by way of its text.
    printer: JsonPrinter,
    /// For each column, the zone in which its dates start.
    zones: Vec<Option<TimeZone>>,
    coercer: TextCoercer,
    /// Where each field's value lies in the current row, without its union index. A null has no range.
    values: Vec<Option<Range<usize>>>,
    /// Scratch memory for [`ShownSchema::put_missing`].
    is_named: Vec<bool>,
    scratch: Vec<u8>,
}

impl RowJoiner {
    pub(crate) fn new(shown: Arc<ShownSchema>) -> Self {
        let zone_of = |sources: &Vec<usize>| {
            let name = shown.stored.fields()[sources[0]].date_zone()?;
            Some(Zone::try_from(name.to_owned()).ok()?.0)
        };
        Self {
            printer: JsonPrinter::new(&shown.stored.record, JsonStyle::Standard),
            zones: shown.sources.iter().map(zone_of).collect(),
            shown,
            coercer: TextCoercer::default(),
            values: Vec::new(),
            is_named: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Appends the `count` stored rows that lie end to end in `rows`, as they are shown.
    pub(crate) fn put_rows(
        &mut self,
        mut rows: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let shown = self.shown.clone();
        let missing_field = shown.stored.meta_index(Meta::Missing);
        let version_field = shown.stored.meta_index(Meta::Version);
        for _ in 0..count {
            let row = self.take_row(&mut rows)?;
            let version = match self.value(row, version_field) {
                Some(mut value) => value.long()?,
                None => 0,
            };
            for (column, sources) in shown.sources.iter().enumerate() {
                if Some(sources[0]) == missing_field {
                    self.put_missing(self.value(row, missing_field), version, out)?;
                } else {
                    self.put_column(column, row, version, out)?;
                }
            }
        }
        if rows.is_empty() {
            Ok(())
        } else {
            Err(Corrupt)
        }
    }

    /// Takes one row off `rest`, and notes where its values lie.
    fn take_row<'a>(&mut self, rest: &mut &'a [u8]) -> Result<&'a [u8], Corrupt> {
        let mut reader = BinaryReader(rest);
        self.values.clear();
        for field in self.shown.stored.fields() {
            let mut value = reader;
            let is_present = field.slot.is_present(&mut value)?;
            field.slot.skip(&mut reader)?;
            let range = rest.len() - value.0.len()..rest.len() - reader.0.len();
            self.values.push(is_present.then_some(range));
        }
        rest.split_off(..rest.len() - reader.0.len()).ok_or(Corrupt)
    }

    /// The value of a field in the current row, if the table has that field and the value is not null.
    fn value<'a>(&self, row: &'a [u8], field: Option<usize>) -> Option<BinaryReader<'a>> {
        let range = self.values[field?].clone()?;
        Some(BinaryReader(&row[range]))
    }

    /// Appends the `meta_missing` that is shown, given the one that is stored.
    fn put_missing(
        &mut self,
        stored: Option<BinaryReader<'_>>,
        version: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let named = match stored {
            Some(mut value) => str::from_utf8(value.bytes()?).map_err(|_| Corrupt)?,
            None => "",
        };
        match self.missing(named, version) {
            [] => out.push(FIRST_BRANCH),
            names => {
                out.push(SECOND_BRANCH);
                put_bytes(out, names);
            }
        }
        Ok(())
    }

    fn put_column(
        &mut self,
        column: usize,
        row: &[u8],
        version: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let null = self.shown.schema.fields()[column].slot.null;
        let mut sources = self.shown.sources[column].iter().rev();
        let filled = sources.find_map(|&field| Some((field, self.values[field].clone()?)));
        let Some((field, range)) = filled else {
            if !self.put_default(column, version, out)? {
                match null {
                    Null::Never => {}
                    Null::First => out.push(FIRST_BRANCH),
                    Null::Second => out.push(SECOND_BRANCH),
                }
            }
            return Ok(());
        };
        if self.is_as_stored(column, field) {
            match null {
                Null::Never => {}
                Null::First => out.push(SECOND_BRANCH),
                Null::Second => out.push(FIRST_BRANCH),
            }
            out.extend_from_slice(&row[range]);
            return Ok(());
        }
        // The printer expects the union index, which stands just before the value.
        let index_length = usize::from(self.shown.stored.fields()[field].slot.null != Null::Never);
        let mut value = BinaryReader(&row[range.start - index_length..]);
        let mut json = std::mem::take(&mut self.scratch);
        json.clear();
        self.printer.put_column(field, &mut value, &mut json)?;
        let converted = self.put_converted(column, field, &json, out);
        self.scratch = json;
        converted
    }

    /// Whether the column shows a field's values with the bytes that they have in the files.
    pub(crate) fn is_as_stored(&self, column: usize, field: usize) -> bool {
        let stored = &self.shown.stored.fields()[field].slot.ty;
        let shown = &self.shown.schema.fields()[column].slot.ty;
        self.shown.sources[column].len() == 1 || widen::is_written_like(stored, shown)
    }

    /// Appends a field's value, given in standard JSON, as a value of its column.
    pub(crate) fn put_converted(
        &mut self,
        column: usize,
        field: usize,
        json: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let text = unquote(json).ok_or(Corrupt)?;
        let shown = self.shown.clone();
        self.put_text(column, &shown.stored.fields()[field].slot.ty, &text, out)
    }

    /// Appends the column's default, if it has one and a row of this `meta_version` is older than the column.
    /// Returns whether it did.
    pub(crate) fn put_default(
        &mut self,
        column: usize,
        version: i64,
        out: &mut Vec<u8>,
    ) -> Result<bool, Corrupt> {
        let first = self.shown.sources[column][0];
        if self.shown.stored.fields()[first].added() <= version {
            return Ok(false);
        }
        let shown = self.shown.clone();
        let field = &shown.stored.fields()[first];
        let Some(text) = field.default_text() else {
            return Ok(false);
        };
        self.put_text(column, &field.slot.ty, text, out)?;
        Ok(true)
    }

    /// The `meta_missing` that is shown for a row that is stored with this `meta_missing` and `meta_version`.
    pub(crate) fn missing(&mut self, named: &str, version: i64) -> &[u8] {
        self.scratch.clear();
        self.shown
            .put_missing(named, version, &mut self.is_named, &mut self.scratch);
        &self.scratch
    }

    /// Appends `text`, which spells a value of the type `from`, as a value of the column.
    fn put_text(
        &mut self,
        column: usize,
        from: &Type,
        text: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let slot = &self.shown.schema.fields()[column].slot;
        let text = spell_for_cast(text, from, &slot.ty).ok_or(Corrupt)?;
        let fits = self
            .coercer
            .write(&text, slot, self.zones[column].as_ref(), out);
        if fits { Ok(()) } else { Err(Corrupt) }
    }
}

/// Spells a value so that reading it as the type `to` gives what SQL's `CAST` gives.
fn spell_for_cast<'a>(text: &'a str, from: &Type, to: &Type) -> Option<Cow<'a, str>> {
    Some(match (from, to) {
        (Type::Boolean, Type::Boolean | Type::String) => text.into(),
        (Type::Boolean, _) => if text == "true" { "1" } else { "0" }.into(),
        (Type::Float, Type::Double) => match f64::from(text.parse::<f32>().ok()?) {
            double if double.is_finite() => zmij::Buffer::new().format(double).to_owned().into(),
            _ => text.into(),
        },
        (Type::Float | Type::Double, Type::String) => match text.parse::<f64>().ok()? {
            double if double.is_finite() => {
                let mut spelled = Vec::new();
                java::put_float(&mut spelled, double, text);
                String::from_utf8(spelled).ok()?.into()
            }
            _ => text.into(),
        },
        (Type::Timestamp { .. }, Type::String) => {
            let time = text.trim_end_matches('Z');
            let time = if time.contains('.') {
                time.trim_end_matches('0').trim_end_matches('.')
            } else {
                time
            };
            time.replace('T', " ").into()
        }
        _ => text.into(),
    })
}
