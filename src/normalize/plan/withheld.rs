//! Keeps dropped columns out of a table, even when the source changes them.
//!
//! `drop` rules guard personal data, and what has landed cannot be taken back. So where a rule may have lost its
//! column, the topic stops and asks. With the rule `ssn = { drop = true }`, that happens in three cases:
//!
//! - The rule is removed from the settings, and `ssn` comes again.
//! - `ssn` goes just as an unknown column `tax_id` comes, which may be a rename.
//! - The rule has never matched, and a column `s_sn` or `ssno` comes, so the rule may be a typo.
//!
//! The user answers by setting `drop` to true or false for the column in question.

use super::target::{ColumnTarget, TargetFinder};
use crate::normalize::change::RowChange;
use crate::normalize::source_type::SourceType;
use crate::normalize::{NormalizeError, Result, Rules};
use crate::table::{Table, same_ignoring_case};

/// Names shorter than this differ in one letter too often for that to suggest a typo.
const SHORTEST_NEAR_MISS: usize = 3;

/// Records which of the row's columns, `names`, the rules keep out of `table`. It fails if a column without a rule may
/// be one that should be kept out. `list_index` is the index of the change's list of columns in the table's history.
pub(crate) fn check(
    table: &mut Table,
    rules: &Rules,
    change: &RowChange<'_, '_>,
    names: &[&str],
    list_index: Option<usize>,
) -> Result<()> {
    if table.history.withheld.is_empty() && !rules.columns.iter().any(|rule| rule.drops()) {
        return Ok(());
    }
    let finder = TargetFinder::new(table, rules, list_index);
    let found: Vec<_> = names
        .iter()
        .map(|name| (*name, finder.find(name, names, &SourceType::Untyped)))
        .collect();
    let mut undecided = Vec::new();
    for (name, (target, rule)) in found {
        let withheld = &mut table.history.withheld;
        let is_withheld = withheld.iter().any(|known| same_ignoring_case(known, name));
        match rule.and_then(|rule| rules.columns[rule].drop) {
            Some(true) if !is_withheld => withheld.push(name.to_owned()),
            Some(true) => {}
            Some(false) => withheld.retain(|known| !same_ignoring_case(known, name)),
            None => undecided.push((name, target)),
        }
        if let Some(rule) = rule {
            rules.columns[rule].note_match();
        }
    }
    for (name, target) in undecided {
        let mut why = was_withheld(table, name);
        // A delete may carry only its key, so the absence of a dropped column from it proves nothing.
        if !change.op.removes() {
            if target == ColumnTarget::New {
                why = why.or_else(|| may_be_renamed(table, rules, names, list_index));
            }
            why = why.or_else(|| may_be_misspelled(table, rules, name));
        }
        if let Some(why) = why {
            return Err(NormalizeError::incompatible(format!(
                "column {name} of table {} {why}; set `columns.{name}.drop = true` to keep it out, or \
                 `columns.{name}.drop = false` to land it",
                table.name
            )));
        }
    }
    Ok(())
}

/// Gives a reason to stop if the table has kept this column out before, under this name or another.
fn was_withheld(table: &Table, name: &str) -> Option<String> {
    let mut names = table.history.other_names(name);
    names.push(name);
    let is_it = |withheld: &String| names.iter().any(|name| same_ignoring_case(withheld, name));
    table
        .history
        .withheld
        .iter()
        .any(is_it)
        .then(|| "has been kept out of it so far".to_owned())
}

/// Gives a reason to stop at a new column if a dropped one, which the neighbouring list had, is not among `names`.
fn may_be_renamed(
    table: &Table,
    rules: &Rules,
    names: &[&str],
    list_index: Option<usize>,
) -> Option<String> {
    let history = &table.history;
    let is_in_row = |name: &str| names.iter().any(|other| same_ignoring_case(other, name));
    // A list with nothing before it is compared with the one after it, which another partition delivered first.
    let neighbour = list_index.and_then(|list_index| {
        history
            .column_lists
            .get(list_index.checked_sub(1).unwrap_or(1))
    });
    let finder = TargetFinder::new(table, rules, None);
    let gone = history.withheld.iter().find(|name| {
        let is_ruled = finder
            .rule(name, &[], None)
            .is_some_and(|rule| rules.columns[rule].drops());
        let was_there = neighbour.is_none_or(|list| list.column(name).is_some());
        is_ruled
            && was_there
            && !is_in_row(name)
            && !history.other_names(name).into_iter().any(is_in_row)
    })?;
    Some(format!(
        "came just as the dropped column {gone} went, so it may be that column under a new name"
    ))
}

/// Gives a reason to stop if `name` is within one typo of a `drop` rule that has never matched a column.
fn may_be_misspelled(table: &Table, rules: &Rules, name: &str) -> Option<String> {
    let letters = |name: &str| {
        name.chars()
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .collect()
    };
    let own: String = letters(name);
    let rule = rules.columns.iter().find(|rule| {
        let was_matched = || {
            table
                .history
                .withheld
                .iter()
                .any(|known| same_ignoring_case(known, &rule.column))
        };
        let is_near = || {
            let ruled: String = letters(&rule.column);
            let shorter = own.chars().count().min(ruled.chars().count());
            own == ruled
                || (shorter >= SHORTEST_NEAR_MISS && strsim::osa_distance(&own, &ruled) == 1)
        };
        rule.drops() && !rule.has_matched() && !was_matched() && is_near()
    })?;
    Some(format!(
        "is spelled almost like `columns.{}`, which drops a column and has matched none",
        rule.column
    ))
}
