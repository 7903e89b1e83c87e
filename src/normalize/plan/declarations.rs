//! Follows a source's `ALTER TABLE` by the lists of columns that its messages declare.
//!
//! Partitions deliver old and new lists in any order. So a table keeps the lists sorted by when they were sent, and a
//! new one is compared with the one before it and the one after it.

use foldhash::HashSet;

use super::renames::Renames;
use super::target::{Target, Targets};
use super::{defaults, renames};
use crate::normalize::Rules;
use crate::normalize::change::{RowChange, SourceTable};
use crate::normalize::context::MessageContext;
use crate::normalize::infer::derive::scalar_type;
use crate::normalize::source_type::{SourceType, StructType};
use crate::normalize::syntax::Node;
use crate::table::names::is_meta_name;
use crate::table::{
    Basis, Declaration, DeclaredColumn, Field, Record, Rename, SourceHistory, Table, Type,
    same_ignoring_case,
};

/// How many lists, and how many possible renames, a table keeps.
const KEPT: usize = 16;

/// The shape of a change that lists the columns of its source's table. A document's schema lists only the fields that
/// it happens to have, and an extract's those that were selected.
fn listed_shape<'e>(
    table: &Table,
    rules: &Rules,
    change: &RowChange<'_, 'e>,
) -> Option<&'e StructType> {
    let shape = change.source_type.as_struct()?;
    let is_document = change.is_whole || shape.members.iter().any(|(name, _)| name == "_id");
    let is_key = change.op.removes() && shape.members.len() <= table.key.len().max(1);
    let is_extract = rules.as_of.is_some() || change.origin.is_some();
    (!is_document && !is_key && !is_extract).then_some(shape)
}

fn members<'s>(
    shape: &'s StructType,
    change: &RowChange<'_, '_>,
) -> impl Iterator<Item = &'s (String, SourceType)> + use<'s> {
    let hides = change.dialect.hides;
    shape.members.iter().filter(move |(name, _)| !hides(name))
}

fn type_name(source_type: &SourceType) -> String {
    scalar_type(source_type, Node::NULL).map_or_else(|| "nested".to_owned(), |ty| ty.to_string())
}

fn source_name(table: &SourceTable<'_>) -> String {
    [table.server, table.database, table.schema, table.table].join(".")
}

/// The place among the table's lists of the one that `change` follows, if the table has it.
pub fn find(table: &Table, rules: &Rules, change: &RowChange<'_, '_>) -> Option<usize> {
    let shape = listed_shape(table, rules, change)?;
    let lists = &table.history.declarations;
    let columns: Vec<_> = members(shape, change)
        .map(|(name, source_type)| (name, type_name(source_type)))
        .collect();
    let is_same = |list: &Declaration| {
        let listed = list.columns.iter().map(|column| (&column.name, &column.ty));
        list.record == shape.name && listed.eq(columns.iter().map(|(name, ty)| (*name, ty)))
    };
    // A message that is sent again keeps the time of its change. With a later time, the source has gone back to a
    // list that it had before, which is a change like any other.
    let source = source_name(&change.table);
    let has_ended = |index: usize| {
        let mut later = lists[index + 1..]
            .iter()
            .filter(|list| list.source == source && list.record == shape.name);
        lists[index].source == source
            && later.any(|list| lists[index].predates(list.time) && list.predates(change.time))
    };
    (0..lists.len()).find(|&index| is_same(&lists[index]) && !has_ended(index))
}

/// The first row that was seen with the list at `place` may have been an old one that was sent again. So a row with a
/// lower stamp, `order`, moves the list back. Returns its new place.
pub fn move_back(table: &mut Table, place: usize, order: i64) -> usize {
    let lists = &mut table.history.declarations;
    if lists[place]
        .moves_back_below()
        .is_none_or(|limit| order >= limit)
    {
        return place;
    }
    let mut list = lists.remove(place);
    list.order = order.max(list.time_in_micros().unwrap_or(order));
    let new_place = lists[..place].partition_point(|known| known.order <= list.order);
    lists.insert(new_place, list);
    if new_place != place {
        (0..table.history.declarations.len()).for_each(|place| link_renamed(table, place));
        (0..table.history.declarations.len())
            .for_each(|place| note_defaults_and_names(table, place));
    }
    new_place
}

/// Links the fields of the columns that were renamed between the list at `place` and the one before it.
fn link_renamed(table: &mut Table, place: usize) {
    let Some(before) = neighbours(&table.history, place).0 else {
        return;
    };
    let (record, lists) = (&mut table.schema.record, &table.history.declarations);
    let found = renames::between(&lists[before], &lists[place]);
    for Rename { old, new } in &found.certain {
        let field =
            |place: usize, name| record.index_of(lists[place].column(name)?.field.as_deref()?);
        if let Some((old, new)) = field(before, old).zip(field(place, new))
            && record.first_of(old) != record.first_of(new)
        {
            record.link(old, new);
        }
    }
    note_renames(&mut table.history, [&found, &Renames::default()]);
}

/// Adds the list that `change` declares, and the fields that its renamed and re-added columns need. Returns its place.
pub fn begin(
    table: &mut Table,
    context: &MessageContext<'_>,
    change: &RowChange<'_, '_>,
    order: i64,
) -> Option<usize> {
    let shape = listed_shape(table, context.rules, change)?;
    if table.history.declarations.is_empty() {
        table
            .history
            .declarations
            .extend(of_fields(&table.schema.record, table.history.first_order));
    }
    let column = |(name, source_type): &(String, SourceType)| DeclaredColumn {
        name: name.clone(),
        ty: type_name(source_type),
        default: defaults::constant(context, change, shape, name),
        field: None,
    };
    let list = Declaration {
        order,
        time: change.time,
        record: shape.name.clone(),
        source: source_name(&change.table),
        columns: members(shape, change).map(column).collect(),
    };
    let has_ended_one = table
        .history
        .declarations
        .iter()
        .any(|known| known.has_columns_of(&list));
    let lists = &mut table.history.declarations;
    // A list that the source has gone back to comes after those that ended it, whatever the clocks say.
    let ended_by = lists
        .iter()
        .rposition(|known| has_ended_one && known.predates(change.time));
    let place = lists
        .partition_point(|known| known.order <= order)
        .max(ended_by.map_or(0, |place| place + 1));
    lists.insert(place, list);
    bind_known_columns(table, context.rules, place);
    Some(place)
}

/// What a table that has no lists, because release 0.1.0 or an extract made it, shows of its source's columns.
fn of_fields(record: &Record, first_order: Option<i64>) -> Option<Declaration> {
    let column = |field: &Field| DeclaredColumn {
        name: field.source_name().to_owned(),
        ty: match field.slot.ty {
            Type::Record(_) | Type::Array(_) | Type::Map(_) => "nested".to_owned(),
            _ => field.slot.ty.to_string(),
        },
        default: None,
        field: Some(field.name.clone()),
    };
    // A setting may have fixed a declared column's type. Inferred columns come in no order that the source vouches for.
    let is_plain = |field: &Field| {
        matches!(field.basis, Basis::Declared | Basis::Fixed) && !field.is_successor()
    };
    let has_declared = record
        .fields
        .iter()
        .any(|field| field.basis == Basis::Declared);
    let columns = record.fields.iter().map(column).collect();
    (has_declared && record.fields.iter().all(is_plain)).then(|| Declaration {
        order: first_order.unwrap_or(i64::MIN),
        columns,
        ..Declaration::default()
    })
}

/// The places of the lists of the same kind of record just before and just after `place`.
fn neighbours(history: &SourceHistory, place: usize) -> (Option<usize>, Option<usize>) {
    let lists = &history.declarations;
    let own = &lists[place].record;
    let is_alike = |&other: &usize| {
        own.is_empty() || lists[other].record.is_empty() || lists[other].record == *own
    };
    (
        (0..place).rev().find(is_alike),
        (place + 1..lists.len()).find(is_alike),
    )
}

fn bind_known_columns(table: &mut Table, rules: &Rules, place: usize) {
    let lists = table.history.declarations.clone();
    let (before, after) = neighbours(&table.history, place);
    let (list, older, newer) = (
        &lists[place],
        before.map(|index| &lists[index]),
        after.map(|index| &lists[index]),
    );
    let since_older = older
        .map(|older| renames::between(older, list))
        .unwrap_or_default();
    let until_newer = newer
        .map(|newer| renames::between(list, newer))
        .unwrap_or_default();
    note_renames(&mut table.history, [&since_older, &until_newer]);

    let names: Vec<&str> = list
        .columns
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    let mut fields: Vec<Option<usize>> = Vec::new();
    for &name in &names {
        // The same column in a neighbour: under the name that it has there, unless that name is another column's.
        let in_older = since_older
            .certain
            .iter()
            .find(|it| it.new == name)
            .map(|it| it.old.as_str())
            .or_else(|| {
                Some(name).filter(|name| {
                    !since_older
                        .certain
                        .iter()
                        .any(|it| same_ignoring_case(&it.old, name))
                })
            });
        let in_newer = until_newer
            .certain
            .iter()
            .find(|it| it.old == name)
            .map(|it| it.new.as_str())
            .or_else(|| {
                Some(name).filter(|name| {
                    !until_newer
                        .certain
                        .iter()
                        .any(|it| same_ignoring_case(&it.new, name))
                })
            });
        let record = &table.schema.record;
        let field_in = |list: Option<&Declaration>, name: Option<&str>| {
            let column = list?.column(name?)?;
            Some((
                record.index_of(column.field.as_deref()?)?,
                column.name.clone(),
            ))
        };
        let (from_older, from_newer) = (field_in(older, in_older), field_in(newer, in_newer));
        if let (Some((older, _)), Some((newer, _))) = (&from_older, &from_newer)
            && record.first_of(*older) != record.first_of(*newer)
        {
            table.schema.record.link(*older, *newer);
        }
        fields.push(from_older.or(from_newer).map(|(index, known_as)| {
            if same_ignoring_case(&known_as, name) {
                index
            } else {
                renamed(table, rules, index, name)
            }
        }));
    }

    for (position, &name) in names.iter().enumerate() {
        let record = &table.schema.record;
        let by_name = Targets {
            table,
            rules,
            declaration: None,
        }
        .find(name, &names, &SourceType::Untyped);
        if let (None, (Target::Field(index), rule)) = (fields[position], by_name)
            && rule.is_none_or(|rule| rules.columns[rule].name.is_none())
        {
            let is_taken = fields
                .iter()
                .flatten()
                .any(|&other| record.first_of(other) == record.first_of(index));
            let was_dropped = older
                .filter(|older| older.source == list.source && older.predates(list.time))
                .is_some_and(|older| {
                    let had_it = |earlier: &&Declaration| {
                        earlier.source == list.source && earlier.column(name).is_some()
                    };
                    lists[..place]
                        .iter()
                        .filter(had_it)
                        .any(|earlier| earlier.predates(older.time))
                });
            if is_taken || was_dropped {
                let record = &mut table.schema.record;
                record.fields.push(new_field(record, rules, name));
                fields[position] = Some(record.fields.len() - 1);
            }
        }
        let field = fields[position].map(|index| table.schema.record.fields[index].name.clone());
        table.history.declarations[place].columns[position].field = field;
    }
}

fn note_renames(history: &mut SourceHistory, found: [&Renames; 2]) {
    let add = |known: &mut Vec<Rename>, some: &[Rename]| {
        let new: Vec<Rename> = some
            .iter()
            .filter(|rename| !known.contains(rename))
            .cloned()
            .collect();
        known.extend(new);
    };
    for renames in found {
        add(&mut history.renames, &renames.certain);
        add(&mut history.possible_renames, &renames.possible);
    }
    // A list that comes late can settle what two others left in doubt.
    let is_settled = |doubt: &Rename| {
        history
            .renames
            .iter()
            .any(|it| it.old == doubt.old || it.new == doubt.new)
    };
    history
        .possible_renames
        .retain(|doubt| !is_settled(doubt) || found.iter().any(|it| it.possible.contains(doubt)));
    history
        .possible_renames
        .drain(..history.possible_renames.len().saturating_sub(KEPT));
}

/// The field that takes the column of field `index` while the source calls it `name`.
fn renamed(table: &mut Table, rules: &Rules, index: usize, name: &str) -> usize {
    let record = &mut table.schema.record;
    let known = record
        .fields_of(index)
        .into_iter()
        .rfind(|&other| record.fields[other].source_name() == name);
    if let Some(known) = known.or(rules
        .gives_name(record.fields[index].first_name())
        .then_some(index))
    {
        return known;
    }
    // An extract may have brought the name before any list did. In a full history, it may be a forgotten list's.
    let lists = &table.history.declarations;
    let is_listed = |field: &Field| {
        lists
            .iter()
            .flat_map(|list| &list.columns)
            .any(|it| it.field.as_ref() == Some(&field.name))
    };
    let is_unlisted = |other: usize| {
        !record
            .fields_of(other)
            .into_iter()
            .any(|it| is_listed(&record.fields[it]))
    };
    if let Some(other) = record
        .source_position(name)
        .filter(|&other| lists.len() <= KEPT && is_unlisted(other))
    {
        record.link(index, other);
        return other;
    }
    let earlier = &record.fields[index];
    let mut field = new_field(record, rules, name).succeeding(earlier, name);
    (field.slot, field.basis) = (earlier.slot.clone(), earlier.basis);
    field.attributes.extend(
        earlier
            .attributes
            .get("sqlType")
            .map(|code| ("sqlType".to_owned(), code.clone())),
    );
    field.make_optional();
    record.fields.push(field);
    record.fields.len() - 1
}

/// A field with no type yet for what the source calls `source`.
pub fn new_field(record: &Record, rules: &Rules, source: &str) -> Field {
    let name = record.free_name(source, |name| is_meta_name(name) || rules.gives_name(name));
    Field::new(name, Type::Null, Basis::Inferred).known_as(source)
}

/// Completes the list at `place`, once each of its columns has a field. `fields` has them by the source's names.
pub fn finish(table: &mut Table, place: usize, fields: &[(&str, usize)]) {
    let record = &table.schema.record;
    for column in &mut table.history.declarations[place].columns {
        let index = fields.iter().find(|(name, _)| *name == column.name);
        column.field = index.map(|&(_, index)| record.fields[index].name.clone());
    }
    note_defaults_and_names(table, place);
}

fn note_defaults_and_names(table: &mut Table, place: usize) {
    let (before, after) = neighbours(&table.history, place);
    let (record, lists) = (&mut table.schema.record, &table.history.declarations);
    for (older, newer) in [before.zip(Some(place)), Some(place).zip(after)]
        .into_iter()
        .flatten()
    {
        defaults::note_added(record, &lists[older], &lists[newer]);
    }
    let newest =
        std::iter::successors(Some(place), |&place| neighbours(&table.history, place).1).last();
    let mut named = HashSet::default();
    for place in std::iter::successors(newest, |&place| neighbours(&table.history, place).0) {
        name_columns(record, &lists[place], Some(place) == newest, &mut named);
    }
}

/// Gives each column that is not yet `named` the name that it has in `list`. Only the newest list takes a name from
/// another column, which the source then no longer has.
fn name_columns(
    record: &mut Record,
    list: &Declaration,
    is_newest: bool,
    named: &mut HashSet<usize>,
) {
    let listed = list
        .columns
        .iter()
        .filter_map(|column| record.index_of(column.field.as_deref()?));
    for index in listed.collect::<Vec<_>>() {
        let first = record.first_of(index);
        if !named.insert(first) {
            continue;
        }
        let source = record.fields[index].source_name().to_owned();
        // The oldest field of that name in the table has the spelling that Avro and Hive take.
        let name = record
            .fields
            .iter()
            .find(|field| field.source_name() == source)
            .map(|field| field.name.clone());
        let is_shown = |name: &str| {
            record
                .fields
                .iter()
                .any(|it| !it.is_successor() && it.shown_name().eq_ignore_ascii_case(name))
        };
        let name = name.filter(|name| is_newest || !is_shown(name));
        if let Some(name) =
            name.filter(|name| name != record.fields[first].shown_name() && !is_meta_name(name))
        {
            record.give_name(first, &name);
        }
    }
}

/// Drops the oldest list if there are too many. A list that has changed nothing else is dropped in its place, or a
/// topic with many kinds of record would change its table without end.
pub fn trim(table: &mut Table, before: &Table, place: usize) {
    let history = &mut table.history;
    if history.declarations.len() <= KEPT {
        return;
    }
    if table.schema == before.schema && history.renames == before.history.renames {
        history.declarations.remove(place);
        history
            .possible_renames
            .clone_from(&before.history.possible_renames);
    } else {
        history.declarations.remove(usize::from(place == 0));
    }
}

/// Follows the settings `columns.NEW.was`, which say what the lists could not.
pub fn follow_settings(table: &mut Table, rules: &Rules) {
    for rule in &rules.columns {
        let Some(was) = &rule.was else { continue };
        table
            .history
            .possible_renames
            .retain(|rename| !same_ignoring_case(&rename.new, &rule.column));
        let record = &mut table.schema.record;
        let Some((old, new)) = record
            .source_position(was)
            .zip(record.source_position(&rule.column))
        else {
            continue;
        };
        // Once they are linked, a later column with the old name is another one.
        let is_linked = record
            .fields_of(new)
            .iter()
            .any(|&it| same_ignoring_case(record.fields[it].source_name(), was));
        if !was.is_empty() && !is_linked {
            record.link(old, new);
        }
    }
}
