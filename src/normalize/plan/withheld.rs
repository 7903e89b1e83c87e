//! `drop` rules keep personal data out of a table, so they fail closed: where a rule may have lost its column, the
//! topic stops and asks.

use super::grow::halt;
use super::target::{Target, Targets};
use crate::normalize::change::RowChange;
use crate::normalize::source_type::SourceType;
use crate::normalize::{Result, Rules};
use crate::table::{Table, same_ignoring_case};

/// Names this short differ in one letter too often for that to mean a typo.
const SHORTEST_NEAR_MISS: usize = 3;

/// Records the columns among `names` that rules keep out of `table`, and stops for one that may be such a column.
/// `place` is that of the change's list among the table's.
pub fn check(
    table: &mut Table,
    rules: &Rules,
    change: &RowChange<'_, '_>,
    names: &[&str],
    place: Option<usize>,
) -> Result<()> {
    if table.history.withheld.is_empty() && !rules.columns.iter().any(|rule| rule.drops()) {
        return Ok(());
    }
    let targets = Targets {
        table,
        rules,
        declaration: place.map(|place| &table.history.declarations[place]),
    };
    let found: Vec<_> = names
        .iter()
        .map(|name| (*name, targets.find(name, names, &SourceType::Untyped)))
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
        rule.inspect(|&rule| rules.columns[rule].note_match());
    }
    for (name, target) in undecided {
        let why = was_withheld(table, name)
            .or_else(|| {
                (target == Target::New).then(|| may_replace(table, rules, change, names, place))?
            })
            .or_else(|| near_miss(table, rules, name).filter(|_| !change.op.removes()));
        if let Some(why) = why {
            return Err(halt(format!(
                "column {name} of table {} {why}; set `columns.{name}.drop = true` to keep it out, or \
                 `columns.{name}.drop = false` to land it",
                table.name
            )));
        }
    }
    Ok(())
}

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

/// Whether a dropped column has gone just as a new one comes.
fn may_replace(
    table: &Table,
    rules: &Rules,
    change: &RowChange<'_, '_>,
    names: &[&str],
    place: Option<usize>,
) -> Option<String> {
    let history = &table.history;
    let is_among = |name: &str| names.iter().any(|other| same_ignoring_case(other, name));
    // A list with nothing before it is compared with the one after it, which another partition delivered first.
    let neighbour =
        place.and_then(|place| history.declarations.get(place.checked_sub(1).unwrap_or(1)));
    let targets = Targets {
        table,
        rules,
        declaration: None,
    };
    let gone = history.withheld.iter().find(|name| {
        let is_ruled = targets
            .rule(name, &[], None)
            .is_some_and(|rule| rules.columns[rule].drops());
        let was_there = neighbour.is_none_or(|list| list.column(name).is_some());
        is_ruled
            && was_there
            && !is_among(name)
            && !history.other_names(name).into_iter().any(is_among)
    });
    let gone = gone.filter(|_| !change.op.removes())?;
    Some(format!(
        "came just as the dropped column {gone} went, so it may be that column under a new name"
    ))
}

fn near_miss(table: &Table, rules: &Rules, name: &str) -> Option<String> {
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
