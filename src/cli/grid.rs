//! Prints text in aligned columns.

use std::io::{self, Write};

/// Prints `rows` under the headings in `head`. A column that holds only numbers is aligned to the right.
pub(crate) fn print<const N: usize>(
    out: &mut impl Write,
    head: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].len())
            .fold(head[column].len(), usize::max)
    });
    let is_number = |cell: &str| {
        cell.bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'-')
    };
    let to_right: [bool; N] =
        std::array::from_fn(|column| rows.iter().all(|row| is_number(&row[column])));
    for row in std::iter::once(&head.map(str::to_owned)).chain(rows) {
        let cells = row.iter().zip(widths).zip(to_right);
        let cells = cells.map(|((cell, width), right)| {
            if right {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            }
        });
        writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
    }
    Ok(())
}

pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
