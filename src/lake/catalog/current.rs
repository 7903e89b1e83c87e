//! The query behind `<table>_current`: the latest row of each key. `lake/order.rs` has the same order in Rust.
//!
//! A column that the latest row did not send comes from the latest row that did, though not from before a delete. Of
//! the rows that left out the same columns only the latest can matter, so one `row_number` leaves a few for each key.
//!
//! A metastore on Derby takes 32,700 characters for a view, so whatever is written for each column is kept short.

use super::columns::Column;
use super::{Dialect, sql};
use crate::normalize::schema::Meta;

/// The columns that the view has after the source's.
pub const META_COLUMNS: [Meta; 2] = [Meta::Time, Meta::Missing];

/// `changes` is the typed view, `columns` are those of the source, and `is_stamped` tells whether it has `meta_order`.
pub fn query(changes: &str, columns: &[Column], key: &[String], is_stamped: bool, dialect: Dialect) -> String {
    // These names stand beside the source's columns, so they must differ from all of them.
    let unused = |name: &str| {
        let mut names = std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_")));
        names.find(|name| !columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))).unwrap_or_default()
    };
    let [m, r, stamp, latest, deletes] = ["m", "r", "meta_stamp", "meta_latest", "meta_deletes"].map(unused);
    let (carried, key) = match dialect {
        Dialect::Spark => ("c.*".to_owned(), key.iter().map(|name| sql::name(name)).collect::<Vec<_>>()),
        // Hive spells out each `SELECT *` in the text that it stores, so there the columns travel in one struct.
        Dialect::Hive => {
            let parts = key.iter().enumerate().map(|(index, name)| format!("c.{} AS k{index}", sql::name(name)));
            let carried = format!(
                "struct(c.*) AS s, {},\n        c.meta_op, c.meta_time, c.meta_offset, c.meta_row, c.meta_partition, c.meta_topic",
                sql::join(parts, ", "),
            );
            (carried, (0..key.len()).map(|index| format!("k{index}")).collect())
        }
    };
    let by_key = key.join(", ");
    let order = [&stamp, "meta_offset", "meta_row", "meta_partition", "meta_topic"];
    let latest_first = sql::join(order.map(|column| format!("{column} DESC NULLS LAST")), ", ");
    let of_key = format!("PARTITION BY {by_key} ORDER BY {latest_first}");
    let life = format!(
        "SELECT * FROM (
  SELECT b.*, row_number() OVER ({of_key}) AS {r},
    count(if(meta_op = 'delete', 1, NULL)) OVER ({of_key} ROWS UNBOUNDED PRECEDING) AS {deletes}{first_missing}
  FROM (
    SELECT a.*, row_number() OVER (PARTITION BY {by_key}, {m} ORDER BY {latest_first}) AS {latest}
    FROM (
      SELECT {carried}, {own_stamp} AS {stamp},
        if(c.meta_op = 'delete', '', coalesce(c.meta_missing, '')) AS {m}
      FROM {surviving}) a) b
  WHERE {latest} = 1) d
WHERE {deletes} = 0",
        own_stamp = stamp_of("c", is_stamped),
        surviving = surviving(changes, is_stamped),
        first_missing = match dialect {
            Dialect::Spark => String::new(),
            Dialect::Hive => format!(",\n    first_value({m}) OVER ({of_key} ROWS UNBOUNDED PRECEDING) AS unsent"),
        },
    );
    match dialect {
        Dialect::Spark => gathered_in_spark(&life, columns, &key, &m, &r),
        Dialect::Hive => gathered_in_hive(&life, columns, &by_key, &m, &r),
    }
}

/// A row of release 0.1.0 has no `meta_order`, and gets the one that its `meta_time` would give it.
fn stamp_of(row: &str, is_stamped: bool) -> String {
    let by_time = format!(
        "if({row}.meta_op = 'snapshot' OR ({row}.meta_op = 'truncate' AND {row}.meta_offset IS NULL), \
         {row}.meta_time - INTERVAL '0.000001' SECOND, {row}.meta_time)"
    );
    if is_stamped { format!("coalesce({row}.meta_order, {by_time})") } else { by_time }
}

/// The rows, as `c`, that the table's last truncate has not retired.
fn surviving(changes: &str, is_stamped: bool) -> String {
    let place = |row: &str| {
        [
            format!("coalesce({row}.meta_offset, -1)"),
            format!("coalesce({row}.meta_row, -1)"),
            format!("coalesce({row}.meta_topic, '')"),
            format!("coalesce({row}.meta_partition, -1)"),
        ]
    };
    let ([offset, row, topic, partition], [x_offset, x_row, x_topic, x_partition]) = (place("c"), place("x"));
    let (stamp, x_stamp) = (stamp_of("c", is_stamped), stamp_of("x", is_stamped));
    format!(
        "{changes} c CROSS JOIN (
        SELECT max(named_struct('stamp', {x_stamp},
          'pos', coalesce(x.meta_position, ''), 'off', {x_offset}, 'num', {x_row},
          'topic', {x_topic}, 'part', {x_partition}, 'changed', x.meta_time)) AS z
        FROM {changes} x WHERE x.meta_op = 'truncate') t
      WHERE coalesce(c.meta_op, '') <> 'truncate' AND CASE
        WHEN t.z.stamp IS NULL THEN true
        WHEN {stamp} <> t.z.stamp THEN {stamp} > t.z.stamp
        WHEN c.meta_op IS NULL THEN false
        WHEN {topic} = t.z.topic AND {partition} = t.z.part
          THEN {offset} > t.z.off OR ({offset} = t.z.off AND {row} >= t.z.num)
        WHEN c.meta_position IS NOT NULL AND t.z.pos <> '' THEN c.meta_position >= t.z.pos
        ELSE c.meta_time >= t.z.changed END"
    )
}

/// `life` has the rows of each key since its last delete, with their rank `r` and their unsent columns `m`.
fn gathered_in_spark(life: &str, columns: &[Column], key: &[String], m: &str, r: &str) -> String {
    let value = |column: &Column| match sql::name(&column.name) {
        name if key.contains(&name) => name,
        name => format!("min_by({name},if(find_in_set({},{m})=0,{r},NULL)){name}", sql::text(&column.name)),
    };
    format!(
        "SELECT
{},
min_by(meta_time, {r}) AS meta_time,
nullif(array_join(aggregate(collect_list(split({m}, ',')), split(min_by({m}, {r}), ','),
  (`so far`, `next row`) -> array_intersect(`so far`, `next row`)), ','), '') AS meta_missing
FROM ({life}) l
GROUP BY {}",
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
        format!("h[i[find_in_set({},u)]].col{} {}", sql::text(&column.name), index + 1, sql::name(&column.name))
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
