//! The query behind `<table>_current`: the latest row of each key. `lake/order.rs` has the same order in Rust.
//!
//! A column that the latest row did not send comes from the latest row that did, though not from before a delete. Of
//! the rows that left out the same columns only the latest can matter, so one `row_number` leaves a few for each key.
//!
//! A metastore on Derby takes 32,700 characters for a view, so whatever is written for each column is kept short.

use super::columns::Column;
use super::{SqlDialect, sql};
use crate::table::Meta;

/// The columns that the view has after the source's.
pub const META_COLUMNS: [Meta; 2] = [Meta::Time, Meta::Missing];

/// Names within the query. No column's name has a space.
const STAMP: &str = "`meta stamp`";
const GROUP: &str = "`meta group`";
/// Spark takes the last truncate to this many groups of keys, which it can work on side by side.
const KEY_GROUPS: usize = 4_096;

/// `changes` is the typed view, `columns` are those of the source, and `is_stamped` tells whether it has `meta_order`.
pub fn query(
    changes: &str,
    columns: &[Column],
    key: &[String],
    is_stamped: bool,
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
    let (m, r) = (unused("m"), unused("r"));
    let key: Vec<String> = key.iter().map(|name| sql::name(name)).collect();
    let ranked = format!(
        "{} AS {STAMP},\n        if(c.meta_op = 'delete', '', coalesce(c.meta_missing, '')) AS {m}",
        stamp_of("c", is_stamped)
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
                place = truncate_place(&format!("x.{STAMP}")),
                last = KEY_GROUPS - 1,
                survives = survives(&format!("c.{STAMP}"), "c.`meta truncate`"),
            );
            gathered_in_spark(
                &life(&surviving, &format!("{GROUP}, {by_key}"), &r, None),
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
                place = truncate_place(&stamp_of("x", is_stamped)),
                survives = survives(&stamp_of("c", is_stamped), "t.z"),
            );
            let latest = latest_of_each(&surviving, &format!("{by_key}, {m}"), None);
            gathered_in_hive(
                &life(&latest, &by_key, &r, Some(&m)),
                columns,
                &by_key,
                &m,
                &r,
            )
        }
    }
}

/// A row of release 0.1.0 has no `meta_order`, and gets the one that its `meta_time` would give it.
fn stamp_of(row: &str, is_stamped: bool) -> String {
    let by_time = format!(
        "if({row}.meta_op = 'snapshot' OR ({row}.meta_op = 'truncate' AND {row}.meta_offset IS NULL), \
         {row}.meta_time - INTERVAL '0.000001' SECOND, {row}.meta_time)"
    );
    if is_stamped {
        format!("coalesce({row}.meta_order, {by_time})")
    } else {
        by_time
    }
}

/// The order of rows. With `is_truncate`, the rows that meet it are in the order of truncates instead.
fn latest_first(is_truncate: Option<&str>) -> String {
    let position = is_truncate.map(|is_truncate| format!("if({is_truncate}, meta_position, NULL)"));
    let rest = ["meta_offset", "meta_row", "meta_partition", "meta_topic"];
    let order = [STAMP].into_iter().chain(position.as_deref()).chain(rest);
    sql::join(
        order.map(|column| format!("{column} DESC NULLS LAST")),
        ", ",
    )
}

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

/// The rows of each key since its last delete, with their rank `r`. With `m`, they get the latest one's as `unsent`.
fn life(rows: &str, by_key: &str, r: &str, m: Option<&str>) -> String {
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

/// A row's offset, row, topic and partition, none of them null.
fn place_of(row: &str) -> [String; 4] {
    [
        ("offset", "-1"),
        ("row", "-1"),
        ("topic", "''"),
        ("partition", "-1"),
    ]
    .map(|(column, none)| format!("coalesce({row}.meta_{column}, {none})"))
}

/// A struct for the truncate `x`, which is greatest for the last one.
fn truncate_place(stamp: &str) -> String {
    let [offset, row, topic, partition] = place_of("x");
    format!(
        "named_struct('stamp', {stamp},
          'pos', coalesce(x.meta_position, ''), 'off', {offset}, 'num', {row},
          'topic', {topic}, 'part', {partition}, 'changed', x.meta_time)"
    )
}

/// Whether the row `c` is left after the truncate whose struct is `z`, which is null if there is none.
fn survives(stamp: &str, z: &str) -> String {
    let [offset, row, topic, partition] = place_of("c");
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

/// `life` has the rows of each key since its last delete, with their rank `r` and their unsent columns `m`.
fn gathered_in_spark(life: &str, columns: &[Column], key: &[String], m: &str, r: &str) -> String {
    let value = |column: &Column| match sql::name(&column.name) {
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
FROM ({life}) l
GROUP BY {GROUP}, {}",
        sql::join(columns.iter().map(value), ",\n"),
        key.join(", "),
    )
}

/// Hive has no `min_by`. For each key, `h` lists the rows, latest first. `u` lists the columns that the latest row did
/// not send and an earlier one did, and `i` has the place in `h` of the latest row and then of each of those.
///
/// Hive 4.0.1 loses a `WHERE` on these exploded names, so `is_sent` takes its place.
fn gathered_in_hive(life: &str, columns: &[Column], by_key: &str, m: &str, r: &str) -> String {
    let value = |(index, column): (usize, &Column)| {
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
    FROM ({life}) l
    LATERAL VIEW explode(split(if(unsent = '', '', concat(',', unsent)), ',')) e AS n) f) g
WHERE place = 1",
        values = sql::join(columns.iter().enumerate().map(value), ",\n"),
        missing = sql::tidied_list(&sql::without_names("unsent", "replace(u, ',', '|')")),
    )
}
