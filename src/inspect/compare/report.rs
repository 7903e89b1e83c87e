//! What a comparison found, as text for people.

use std::collections::BTreeMap;
use std::fmt;

use super::columns::Pair;
use super::fold::Current;
use super::{CompareOptions, Side};
use crate::avro::binary::BinaryReader;
use crate::pipeline::convert::counted;

const SIDES: [&str; 2] = ["A", "B"];
/// A longer value is shown from shortly before where it differs.
const SHOWN_CHARACTERS: usize = 60;

pub struct CompareReport {
    key: Vec<String>,
    examples: usize,
    sides: [Totals; 2],
    column_differences: Vec<String>,
    differing_rows: u64,
    /// For each pair of columns, its name and the rows that differ in it.
    by_column: Vec<(String, Finding)>,
}

#[derive(Default)]
struct Totals {
    files: usize,
    rows: u64,
    keys: u64,
    only_here: Finding,
    repeated: Finding,
}

/// A number of rows, and what is to be said about those with the lowest keys.
#[derive(Default)]
struct Finding {
    count: u64,
    /// Avro's lengths in a key make numbers sort as numbers.
    examples: BTreeMap<Vec<u8>, String>,
}

impl CompareReport {
    pub(super) fn new(sides: [&Side; 2], pairs: &[Pair], options: &CompareOptions) -> Self {
        // An empty JSON file says nothing about columns.
        let have_columns = sides.iter().all(|side| side.has_avro || side.rows > 0);
        let differences = pairs
            .iter()
            .filter_map(|pair| Some(format!("{}: {}", pair.name, pair.difference.as_ref()?)));
        Self {
            key: options.key.clone(),
            examples: options.examples,
            sides: sides.map(|side| Totals {
                files: side.files,
                rows: side.rows,
                ..Totals::default()
            }),
            column_differences: differences.filter(|_| have_columns).collect(),
            differing_rows: 0,
            by_column: pairs
                .iter()
                .map(|pair| (pair.name.clone(), Finding::default()))
                .collect(),
        }
    }

    pub(super) fn count(&mut self, key: &[u8], found: [Current; 2]) {
        for (totals, [own, other]) in self.sides.iter_mut().zip([found, [found[1], found[0]]]) {
            totals.keys += u64::from(own != Current::Absent);
            if own == Current::Repeated {
                totals.repeated.add(key, self.examples, String::new);
            }
            if own != Current::Absent && other == Current::Absent {
                totals.only_here.add(key, self.examples, String::new);
            }
        }
    }

    /// Takes the pairs of columns in which one row differs, each with its two values.
    pub(super) fn differences<'a>(
        &mut self,
        key: &[u8],
        columns: impl Iterator<Item = (usize, [&'a [u8]; 2])>,
    ) {
        let mut differs = false;
        for (pair, values) in columns {
            differs = true;
            self.by_column[pair]
                .1
                .add(key, self.examples, || contrast(values));
        }
        self.differing_rows += u64::from(differs);
    }

    pub fn is_same(&self) -> bool {
        let in_rows = self
            .sides
            .iter()
            .any(|side| side.only_here.count + side.repeated.count > 0);
        !in_rows && self.differing_rows == 0 && self.column_differences.is_empty()
    }

    fn show(
        &self,
        f: &mut fmt::Formatter<'_>,
        indent: &str,
        title: &str,
        finding: &Finding,
    ) -> fmt::Result {
        if finding.count > 0 {
            writeln!(f, "{indent}{title}: {}", finding.count)?;
        }
        finding
            .examples
            .iter()
            .try_for_each(|(key, remark)| writeln!(f, "{indent}  {}{remark}", self.show_key(key)))
    }

    fn show_key(&self, key: &[u8]) -> String {
        let mut reader = BinaryReader(key);
        let part = |name: &String| match (reader.boolean(), reader.bytes()) {
            (Ok(true), Ok(value)) => {
                format!("{name}={}", String::from_utf8_lossy(value).escape_debug())
            }
            _ => format!("{name} is null"),
        };
        self.key.iter().map(part).collect::<Vec<_>>().join(", ")
    }
}

impl Finding {
    fn add(&mut self, key: &[u8], most: usize, remark: impl FnOnce() -> String) {
        self.count += 1;
        if self.examples.len() < most
            || self
                .examples
                .last_key_value()
                .is_some_and(|(last, _)| key < last.as_slice())
        {
            self.examples.insert(key.to_vec(), remark());
        }
        if self.examples.len() > most {
            self.examples.pop_last();
        }
    }
}

fn contrast(values: [&[u8]; 2]) -> String {
    let [a, b] = values.map(String::from_utf8_lossy);
    let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    let start = if shared < SHOWN_CHARACTERS {
        0
    } else {
        shared - SHOWN_CHARACTERS / 3
    };
    let [a, b] = [a, b].map(|text| {
        let shown: String = text.chars().skip(start).take(SHOWN_CHARACTERS).collect();
        let dots = |cut: bool| if cut { "…" } else { "" };
        format!(
            "{}{shown}{}",
            dots(start > 0),
            dots(text.chars().count() > start + SHOWN_CHARACTERS)
        )
    });
    format!(": {a} in A, {b} in B")
}

impl fmt::Display for CompareReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, side) in SIDES.iter().zip(&self.sides) {
            let (rows, files) = (
                counted(side.rows, "row"),
                counted(side.files as u64, "file"),
            );
            writeln!(f, "{name}: {rows} in {files}, {} current", side.keys)?;
        }
        if !self.column_differences.is_empty() {
            writeln!(f, "Columns that differ: {}", self.column_differences.len())?;
            self.column_differences
                .iter()
                .try_for_each(|difference| writeln!(f, "  {difference}"))?;
        }
        for (name, side) in SIDES.iter().zip(&self.sides) {
            self.show(f, "", &format!("Rows only in {name}"), &side.only_here)?;
            self.show(
                f,
                "",
                &format!("Keys with several rows in {name}"),
                &side.repeated,
            )?;
        }
        if self.differing_rows > 0 {
            writeln!(f, "Rows that differ: {}", self.differing_rows)?;
            self.by_column.iter().try_for_each(|(name, finding)| {
                self.show(f, "  ", &format!("in {name}"), finding)
            })?;
        }
        if self.is_same() {
            writeln!(f, "The columns and the rows are the same.")?;
        }
        Ok(())
    }
}
