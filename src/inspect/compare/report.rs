//! Gathers what a comparison finds, and prints it for people.

use std::collections::BTreeMap;
use std::fmt;

use super::columns::ColumnPair;
use super::fold::KeyState;
use super::{CompareOptions, Side};
use crate::avro::binary::BinaryReader;
use crate::pipeline::convert::counted;

const SIDES: [&str; 2] = ["A", "B"];
/// A longer value is shown from shortly before where it differs.
const SHOWN_CHARACTERS: usize = 60;

/// The differences between two sides. Its `Display` is what `lakefeed compare` prints.
pub struct CompareReport {
    key: Vec<String>,
    /// How many examples to keep of each kind of difference.
    examples: usize,
    sides: [SideTotals; 2],
    column_differences: Vec<String>,
    differing_rows: u64,
    /// For each pair of columns, its name and the rows that differ in it.
    by_column: Vec<(String, Finding)>,
}

/// What was found on one side.
#[derive(Default)]
struct SideTotals {
    files: usize,
    rows: u64,
    /// The keys that have a current row.
    keys: u64,
    only_here: Finding,
    repeated: Finding,
}

/// A number of rows, and what is to be said about those with the lowest keys.
#[derive(Default)]
struct Finding {
    count: u64,
    /// A remark for each key. Each part of a key starts with its length, so numbers sort as numbers.
    examples: BTreeMap<Vec<u8>, String>,
}

impl CompareReport {
    pub(super) fn new(sides: [&Side; 2], pairs: &[ColumnPair], options: &CompareOptions) -> Self {
        // An empty JSON file says nothing about columns.
        let have_columns = sides.iter().all(|side| side.has_avro || side.rows > 0);
        let differences = pairs
            .iter()
            .filter_map(|pair| Some(format!("{}: {}", pair.name, pair.difference.as_ref()?)));
        Self {
            key: options.key.clone(),
            examples: options.examples,
            sides: sides.map(|side| SideTotals {
                files: side.files,
                rows: side.rows,
                ..SideTotals::default()
            }),
            column_differences: differences.filter(|_| have_columns).collect(),
            differing_rows: 0,
            by_column: pairs
                .iter()
                .map(|pair| (pair.name.clone(), Finding::default()))
                .collect(),
        }
    }

    /// Notes what the history of one key has come to on each side.
    pub(super) fn count(&mut self, key: &[u8], found: [KeyState; 2]) {
        for (totals, [own, other]) in self.sides.iter_mut().zip([found, [found[1], found[0]]]) {
            totals.keys += u64::from(own != KeyState::Absent);
            if own == KeyState::Repeated {
                totals.repeated.add(key, self.examples, String::new);
            }
            if own != KeyState::Absent && other == KeyState::Absent {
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

    fn write_finding(
        &self,
        f: &mut fmt::Formatter<'_>,
        indent: &str,
        title: &str,
        finding: &Finding,
    ) -> fmt::Result {
        if finding.count > 0 {
            writeln!(f, "{indent}{title}: {}", finding.count)?;
        }
        for (key, remark) in &finding.examples {
            writeln!(f, "{indent}  {}{remark}", self.show_key(key))?;
        }
        Ok(())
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

/// Shows two values side by side, cut to the part where they start to differ.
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
            let rows = counted(side.rows, "row");
            let files = counted(side.files as u64, "file");
            writeln!(f, "{name}: {rows} in {files}, {} current", side.keys)?;
        }
        if !self.column_differences.is_empty() {
            writeln!(f, "Columns that differ: {}", self.column_differences.len())?;
            for difference in &self.column_differences {
                writeln!(f, "  {difference}")?;
            }
        }
        for (name, side) in SIDES.iter().zip(&self.sides) {
            self.write_finding(f, "", &format!("Rows only in {name}"), &side.only_here)?;
            self.write_finding(
                f,
                "",
                &format!("Keys with several rows in {name}"),
                &side.repeated,
            )?;
        }
        if self.differing_rows > 0 {
            writeln!(f, "Rows that differ: {}", self.differing_rows)?;
            for (name, finding) in &self.by_column {
                self.write_finding(f, "  ", &format!("in {name}"), finding)?;
            }
        }
        if self.is_same() {
            writeln!(f, "The columns and the rows are the same.")?;
        }
        Ok(())
    }
}
