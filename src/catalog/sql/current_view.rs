//! The query behind `<table>_current`, which shows the latest row of each key. The `table` module has the same order of
//! rows in Rust.
//!
//! The query drops the rows from before the last truncate, and then those up to each key's last delete. If the latest
//! row that is left did not send a column, its value comes from the latest row that did. Among rows that left out the
//! same columns only the latest can matter, so one `row_number` first cuts each key down to a few rows.
//!
//! A metastore on Derby takes at most 32,700 characters for a view. So whatever is written once for each column is kept
//! short, and that is why some names in the query are single letters.

use super::columns::SqlColumn;
use crate::catalog::{SqlDialect, sql};
use crate::table::Meta;

/// The columns that the view has after the source's.
pub(crate) const META_COLUMNS: [Meta; 2] = [Meta::Time, Meta::Missing];

/// The query's own columns have a space in their names, so they cannot clash with a column of the table. This one holds
/// the time by which rows are ordered.
const STAMP: &str = "`meta stamp`";
/// The column that holds a row's group of keys.
const GROUP: &str = "`meta group`";
/// In Spark, the last truncate is copied to this many groups of keys, which can be worked on in parallel.
const KEY_GROUPS: usize = 4_096;

/// Whether the table has the column `meta_order`, which tables of release 0.1.0 lack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OrderColumn {
    Present,
    Absent,
}

/// Returns the query. `changes` is the quoted name of the typed view, and `columns` are the source's columns in it.
pub(crate) fn query(
    changes: &str,
    columns: &[SqlColumn],
    key: &[String],
    order: OrderColumn,
    dialect: SqlDialect,
) -> String {
    // These names stand beside the source's columns, so they must differ from all of them.
    let unused = |name: &str| {
        let mut names =
            std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_")));
        names
            .find(|name| {
                !columns
                    .iter()
                    .any(|column| column.name.eq_ignore_ascii_case(name))
            })
            .unwrap_or_default()
    };
    // `m` lists the columns that a row did not send, and `r` is its rank within its key, from 1 for the latest.
    let m = unused("m");
    let r = unused("r");
    let key: Vec<String> = key.iter().map(|name| sql::name(name)).collect();
    let ranked = format!(
        "{} AS {STAMP},\n        if(c.meta_op = 'delete', '', coalesce(c.meta_missing, '')) AS {m}",
        stamp_of("c", order)
    );
    match dialect {
        // A second scan for the last truncate would cost almost as much as all the rest. So truncates go through the
        // first window, where only the last one is left, and that is copied to each group of keys.
        SqlDialect::Spark => {
            let by_key = key.join(", ");
            let all = format!("SELECT c.*, {ranked}\n      FROM {changes} c");
            let is_truncate = "meta_op <=> 'truncate'";
            let latest = latest_of_each(
                &all,
                &format!("{by_key}, {m}, {is_truncate}"),
                Some(is_truncate),
            );
            let surviving = format!(
                "SELECT * FROM (
    SELECT *, max(if({is_truncate}, {place}, NULL)) OVER (PARTITION BY {GROUP}) AS `meta truncate`
    FROM ({latest}) x
    LATERAL VIEW explode(if({is_truncate}, sequence(0, {last}), array(pmod(hash({by_key}), {KEY_GROUPS})))) e AS {GROUP}) c
  WHERE {survives}",
                place = truncate_position(&format!("x.{STAMP}")),
                last = KEY_GROUPS - 1,
                survives = survives(&format!("c.{STAMP}"), "c.`meta truncate`"),
            );
            merge_rows_in_spark(
                &since_last_delete(&surviving, &format!("{GROUP}, {by_key}"), &r, None),
                columns,
                &key,
                &m,
                &r,
            )
        }
        // Hive spells out each `SELECT *` in the text that it stores, so there the columns travel in one struct.
        SqlDialect::Hive => {
            let by_key = sql::join((0..key.len()).map(|index| format!("k{index}")), ", ");
            let surviving = format!(
                "SELECT struct(c.*) AS s, {parts},
        c.meta_op, c.meta_time, c.meta_offset, c.meta_row, c.meta_partition, c.meta_topic, {ranked}
      FROM {changes} c CROSS JOIN (
        SELECT max({place}) AS z
        FROM {changes} x WHERE x.meta_op = 'truncate') t
      WHERE {survives}",
                parts = sql::join(
                    key.iter()
                        .enumerate()
                        .map(|(index, name)| format!("c.{name} AS k{index}")),
                    ", "
                ),
                place = truncate_position(&stamp_of("x", order)),
                survives = survives(&stamp_of("c", order), "t.z"),
            );
            let latest = latest_of_each(&surviving, &format!("{by_key}, {m}"), None);
            merge_rows_in_hive(
                &since_last_delete(&latest, &by_key, &r, Some(&m)),
                columns,
                &by_key,
                &m,
                &r,
            )
        }
    }
}

/// The expression for the time by which `row` is ordered. A row of release 0.1.0 has no `meta_order`, and gets the one
/// that its `meta_time` would give it.
fn stamp_of(row: &str, order: OrderColumn) -> String {
    let by_time = format!(
        "if({row}.meta_op = 'snapshot' OR ({row}.meta_op = 'truncate' AND {row}.meta_offset IS NULL), \
         {row}.meta_time - INTERVAL '0.000001' SECOND, {row}.meta_time)"
    );
    if order == OrderColumn::Present {
        format!("coalesce({row}.meta_order, {by_time})")
    } else {
        by_time
    }
}

/// The `ORDER BY` list that puts the latest row first. Rows that meet the condition `is_truncate` are in the order of
/// truncates instead.
fn latest_first(is_truncate: Option<&str>) -> String {
    let position = is_truncate.map(|is_truncate| format!("if({is_truncate}, meta_position, NULL)"));
    let rest = ["meta_offset", "meta_row", "meta_partition", "meta_topic"];
    let order = [STAMP].into_iter().chain(position.as_deref()).chain(rest);
    sql::join(
        order.map(|column| format!("{column} DESC NULLS LAST")),
        ", ",
    )
}

/// A query for the latest of `rows` in each `group`.
fn latest_of_each(rows: &str, group: &str, is_truncate: Option<&str>) -> String {
    format!(
        "SELECT * FROM (
    SELECT a.*, row_number() OVER (PARTITION BY {group} ORDER BY {}) AS `meta latest`
    FROM (
      {rows}) a) b
  WHERE `meta latest` = 1",
        latest_first(is_truncate)
    )
}

/// A query for the rows of each key since its last delete, with their rank in the column `r`. If `m` is given, each row
/// also gets the latest row's value of that column, as `unsent`.
fn since_last_delete(rows: &str, by_key: &str, r: &str, m: Option<&str>) -> String {
    let of_key = format!("PARTITION BY {by_key} ORDER BY {}", latest_first(None));
    let unsent = m.map(|m| {
        format!(",\n    first_value({m}) OVER ({of_key} ROWS UNBOUNDED PRECEDING) AS unsent")
    });
    format!(
        "SELECT * FROM (
  SELECT y.*, row_number() OVER ({of_key}) AS {r},
    count(if(meta_op = 'delete', 1, NULL)) OVER ({of_key} ROWS UNBOUNDED PRECEDING) AS `meta deletes`{}
  FROM ({rows}) y) d
WHERE `meta deletes` = 0",
        unsent.unwrap_or_default()
    )
}

/// The expressions for a row's offset, row number, topic and partition. None of them is ever null.
fn kafka_position(row: &str) -> [String; 4] {
    [
        ("offset", "-1"),
        ("row", "-1"),
        ("topic", "''"),
        ("partition", "-1"),
    ]
    .map(|(column, none)| format!("coalesce({row}.meta_{column}, {none})"))
}

/// A struct for the truncate row `x`, whose fields are in such an order that the last truncate has the greatest.
fn truncate_position(stamp: &str) -> String {
    let [offset, row, topic, partition] = kafka_position("x");
    format!(
        "named_struct('stamp', {stamp},
          'pos', coalesce(x.meta_position, ''), 'off', {offset}, 'num', {row},
          'topic', {topic}, 'part', {partition}, 'changed', x.meta_time)"
    )
}

/// The condition that the row `c` comes after the truncate whose struct is `z`. That struct is null if there is no
/// truncate.
fn survives(stamp: &str, z: &str) -> String {
    let [offset, row, topic, partition] = kafka_position("c");
    format!(
        "coalesce(c.meta_op, '') <> 'truncate' AND CASE
        WHEN {z}.stamp IS NULL THEN true
        WHEN {stamp} <> {z}.stamp THEN {stamp} > {z}.stamp
        WHEN c.meta_op IS NULL THEN false
        WHEN {topic} = {z}.topic AND {partition} = {z}.part
          THEN {offset} > {z}.off OR ({offset} = {z}.off AND {row} >= {z}.num)
        WHEN c.meta_position IS NOT NULL AND {z}.pos <> '' THEN c.meta_position >= {z}.pos
        ELSE c.meta_time >= {z}.changed END"
    )
}

/// Merges the rows of each key into one. `rows` has those since the key's last delete, with their rank in the column
/// `r` and their unsent columns in `m`.
fn merge_rows_in_spark(
    rows: &str,
    columns: &[SqlColumn],
    key: &[String],
    m: &str,
    r: &str,
) -> String {
    let value = |column: &SqlColumn| match sql::name(&column.name) {
        name if key.contains(&name) => name,
        name => format!(
            "min_by({name},if(find_in_set({},{m})=0,{r},NULL)){name}",
            sql::text(&column.name)
        ),
    };
    format!(
        "SELECT
{},
min_by(meta_time, {r}) AS meta_time,
nullif(array_join(aggregate(collect_list(split({m}, ',')), split(min_by({m}, {r}), ','),
  (`so far`, `next row`) -> array_intersect(`so far`, `next row`)), ','), '') AS meta_missing
FROM ({rows}) l
GROUP BY {GROUP}, {}",
        sql::join(columns.iter().map(value), ",\n"),
        key.join(", "),
    )
}

/// Does the same as [`merge_rows_in_spark`] without `min_by`, which Hive lacks.
///
/// For each key, `h` lists the rows, latest first. `u` lists the columns that the latest row did not send and an
/// earlier one did. `i` has the index in `h` of the latest row, and then of the row that sent each column of `u`.
///
/// Hive 4.0.1 loses a `WHERE` on the exploded names, so the column `is_sent` takes its place.
fn merge_rows_in_hive(rows: &str, columns: &[SqlColumn], by_key: &str, m: &str, r: &str) -> String {
    let value = |(index, column): (usize, &SqlColumn)| {
        format!(
            "h[i[find_in_set({},u)]].col{} {}",
            sql::text(&column.name),
            index + 1,
            sql::name(&column.name)
        )
    };
    let by_rank = format!("PARTITION BY {by_key} ORDER BY {r}, n");
    let all = format!("OVER ({by_rank} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)");
    format!(
        "SELECT
{values},
meta_time,
{missing} AS meta_missing
FROM (
  SELECT meta_time, unsent, row_number() OVER ({by_rank}) AS place,
    collect_list(s) {all} AS h,
    collect_list(if(is_sent OR (n = '' AND {r} = 1), {r} - 1, NULL)) {all} AS i,
    concat_ws(',', collect_list(if(is_sent, n, NULL)) {all}) AS u
  FROM (
    SELECT {by_key}, {r}, meta_time, unsent, n, n <> '' AND find_in_set(n, {m}) = 0 AS is_sent, if(n = '', s, NULL) AS s
    FROM ({rows}) l
    LATERAL VIEW explode(split(if(unsent = '', '', concat(',', unsent)), ',')) e AS n) f) g
WHERE place = 1",
        values = sql::join(columns.iter().enumerate().map(value), ",\n"),
        missing = sql::without_empty_entries(&sql::without_names("unsent", "replace(u, ',', '|')")),
    )
}
