//! Rows as users see them, with the fields of each column joined into one. `catalog/typed.rs` does the same in SQL.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{JsonPrinter, JsonStyle, java};
use crate::avro::binary::{BinaryReader, Corrupt, put_bytes};
use crate::normalize::{TextCoercer, Zone};
use crate::table::{Meta, Null, ShownSchema, Type, widen};

#[derive(Debug)]
pub struct RowJoiner {
    pub shown: Arc<ShownSchema>,
    printer: JsonPrinter,
    /// For each column, the zone in which its dates start.
    zones: Vec<Option<TimeZone>>,
    coercer: TextCoercer,
    /// Where each field's value lies in the current row, without its union index; `None` for null.
    values: Vec<Option<Range<usize>>>,
    is_named: Vec<bool>,
    scratch: Vec<u8>,
}

impl RowJoiner {
    pub fn new(shown: Arc<ShownSchema>) -> Self {
        let zone = |sources: &Vec<usize>| {
            Zone::try_from(shown.stored.fields()[sources[0]].date_zone()?.to_owned()).ok()
        };
        Self {
            printer: JsonPrinter::new(&shown.stored.record, JsonStyle::Standard),
            zones: shown
                .sources
                .iter()
                .map(|sources| Some(zone(sources)?.0))
                .collect(),
            shown,
            coercer: TextCoercer::default(),
            values: Vec::new(),
            is_named: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Appends the `count` stored rows that lie end to end in `rows`, as they are shown.
    pub fn put_rows(
        &mut self,
        rows: &[u8],
        count: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let (shown, mut rest) = (self.shown.clone(), rows);
        let [missing, version] =
            [Meta::Missing, Meta::Version].map(|meta| shown.stored.meta_index(meta));
        for _ in 0..count {
            let row = self.split(&mut rest)?;
            let value = |values: &[Option<Range<usize>>], field: Option<usize>| {
                Some(BinaryReader(&row[values[field?].clone()?]))
            };
            let version = value(&self.values, version).map_or(Ok(0), |mut value| value.long())?;
            for (column, sources) in shown.sources.iter().enumerate() {
                if Some(sources[0]) == missing {
                    let named = value(&self.values, missing)
                        .map_or(Ok(&[][..]), |mut value| value.bytes())?;
                    match self.missing(str::from_utf8(named).map_err(|_| Corrupt)?, version) {
                        [] => out.push(0),
                        names => {
                            out.push(2);
                            put_bytes(out, names);
                        }
                    }
                } else {
                    self.put_column(column, row, version, out)?;
                }
            }
        }
        if rest.is_empty() {
            Ok(())
        } else {
            Err(Corrupt)
        }
    }

    /// Takes one row off `rest`, and notes where its values lie.
    fn split<'a>(&mut self, rest: &mut &'a [u8]) -> Result<&'a [u8], Corrupt> {
        let mut reader = BinaryReader(rest);
        self.values.clear();
        for field in self.shown.stored.fields() {
            let mut value = reader;
            let is_present = field.slot.is_present(&mut value)?;
            field.slot.skip(&mut reader)?;
            self.values
                .push(is_present.then(|| rest.len() - value.0.len()..rest.len() - reader.0.len()));
        }
        rest.split_off(..rest.len() - reader.0.len()).ok_or(Corrupt)
    }

    fn put_column(
        &mut self,
        column: usize,
        row: &[u8],
        version: i64,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let slot = &self.shown.schema.fields()[column].slot;
        let mut sources = self.shown.sources[column].iter().rev();
        let Some((field, range)) =
            sources.find_map(|&field| Some((field, self.values[field].clone()?)))
        else {
            if !self.put_default(column, version, out)? {
                let null = self.shown.schema.fields()[column].slot.null;
                out.extend((null != Null::Never).then_some(if null == Null::First {
                    0
                } else {
                    2
                }));
            }
            return Ok(());
        };
        if self.is_as_stored(column, field) {
            out.extend(
                (slot.null != Null::Never).then_some(if slot.null == Null::First { 2 } else { 0 }),
            );
            out.extend_from_slice(&row[range]);
            return Ok(());
        }
        let index_length = usize::from(self.shown.stored.fields()[field].slot.null != Null::Never);
        let mut json = std::mem::take(&mut self.scratch);
        json.clear();
        self.printer.put_column(
            field,
            &mut BinaryReader(&row[range.start - index_length..]),
            &mut json,
        )?;
        let converted = self.put_converted(column, field, &json, out);
        self.scratch = json;
        converted
    }

    /// Whether the column shows a field's values with the bytes that they have in the files.
    pub fn is_as_stored(&self, column: usize, field: usize) -> bool {
        let types = (
            &self.shown.stored.fields()[field].slot.ty,
            &self.shown.schema.fields()[column].slot.ty,
        );
        self.shown.sources[column].len() == 1 || widen::is_written_like(types.0, types.1)
    }

    /// Appends a field's value, given in standard JSON, as a value of its column.
    pub fn put_converted(
        &mut self,
        column: usize,
        field: usize,
        json: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let text = match json {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => String::from_utf8_lossy(inner),
            [b'"', ..] => Cow::Owned(serde_json::from_slice(json).map_err(|_| Corrupt)?),
            _ => String::from_utf8_lossy(json),
        };
        let shown = self.shown.clone();
        self.put_text(column, &shown.stored.fields()[field].slot.ty, &text, out)
    }

    /// Appends the column's default if a row of this `meta_version` is older than the column, and tells whether it was.
    pub fn put_default(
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
        field.default_text().map_or(Ok(false), |text| {
            self.put_text(column, &field.slot.ty, text, out)
                .map(|()| true)
        })
    }

    /// The `meta_missing` that is shown for a row with this `meta_missing` and `meta_version`.
    pub fn missing(&mut self, named: &str, version: i64) -> &[u8] {
        self.scratch.clear();
        self.shown
            .put_missing(named, version, &mut self.is_named, &mut self.scratch);
        &self.scratch
    }

    fn put_text(
        &mut self,
        column: usize,
        from: &Type,
        text: &str,
        out: &mut Vec<u8>,
    ) -> Result<(), Corrupt> {
        let slot = &self.shown.schema.fields()[column].slot;
        let text = respelled(text, from, &slot.ty).ok_or(Corrupt)?;
        self.coercer
            .write(&text, slot, self.zones[column].as_ref(), out)
            .then_some(())
            .ok_or(Corrupt)
    }
}

/// A value's text as SQL's `CAST` would take it to the type `to`.
fn respelled<'a>(text: &'a str, from: &Type, to: &Type) -> Option<Cow<'a, str>> {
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
