//! The query behind `<table>_current`: the latest row of each key, over snapshots and changes together.

use super::columns::{Column, SqlType};
use super::{Dialect, sql};

const PLACE: &str = "CASE WHEN c.meta_op <> 'snapshot' THEN c.meta_position END";
const SO_FAR: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW";

/// `changes` is the table's quoted name, and `columns` are those of the source. It ends with `meta_time`.
pub fn query(changes: &str, columns: &[Column], key: &[String], dialect: Dialect) -> String {
    let by_key = |table: &str| sql::join(key.iter().map(|column| format!("{table}.{}", sql::name(column))), ", ");
    let others = || columns.iter().enumerate().filter(|(_, column)| !key.contains(&column.name));

    // A truncate with a position retires the changes before it in the log. Everything else goes by time.
    let surviving = format!(
        "SELECT c.*,
          max(CASE WHEN c.meta_op = 'snapshot' THEN c.meta_time END) OVER ({of_key}) AS meta_snapshot,
          max(CASE WHEN c.meta_op = 'snapshot' AND c.meta_position IS NOT NULL THEN c.meta_time END)
            OVER ({of_key}) AS meta_placed_snapshot,
          max(CASE WHEN c.meta_op = 'snapshot' THEN c.meta_position END) OVER ({of_key}) AS meta_snapshot_position,
          coalesce(max({PLACE}) OVER ({of_key}
            ORDER BY c.meta_time, c.meta_offset, c.meta_row {SO_FAR}), '') AS meta_by_time,
          coalesce(max(CASE WHEN c.meta_topic IS NOT NULL THEN {PLACE} END) OVER ({of_partition}
            ORDER BY c.meta_offset, c.meta_row {SO_FAR}), '') AS meta_by_offset,
          max(CASE WHEN c.meta_topic IS NOT NULL AND {PLACE} IS NOT NULL THEN c.meta_offset END)
            OVER ({of_partition}) AS meta_last_placed
        FROM {changes} c CROSS JOIN (
          SELECT max({by_time}) AS latest,
            max(CASE WHEN x.meta_position IS NULL THEN {by_time} END) AS timed,
            max(CASE WHEN x.meta_position IS NOT NULL THEN {by_position} END) AS placed
          FROM {changes} x WHERE x.meta_op = 'truncate') t
        WHERE coalesce(c.meta_op, '') <> 'truncate' AND (t.latest.a IS NULL OR CASE
          WHEN c.meta_op = 'snapshot' THEN c.meta_time >= t.latest.a
          WHEN c.meta_position IS NULL THEN {after_latest}
          ELSE {after_placed}
            AND {after_timed} END)",
        of_key = format!("PARTITION BY {}", by_key("c")),
        of_partition = format!("PARTITION BY {}, c.meta_topic, c.meta_partition", by_key("c")),
        by_time = truncate_order("meta_time"),
        by_position = truncate_order("meta_position"),
        after_latest = outlives("t.latest", "meta_time"),
        after_placed = outlives("t.placed", "meta_position"),
        after_timed = outlives("t.timed", "meta_time"),
    );
    // Some sources tell times in whole seconds, so a change also follows a snapshot by its position.
    // A change without a position, such as a tombstone, takes that of the change before it in its Kafka partition.
    // Its time is Kafka's, so that counts only where no change follows it there.
    let ranked = format!(
        "SELECT s.*, row_number() OVER (PARTITION BY {key} ORDER BY
        CASE WHEN s.meta_op IS NULL THEN 0
          WHEN s.meta_op = 'snapshot' THEN CASE WHEN s.meta_time < s.meta_snapshot THEN 1 ELSE 3 END
          WHEN s.meta_placed_snapshot = s.meta_snapshot AND s.meta_position > s.meta_snapshot_position THEN 4
          WHEN s.meta_time < s.meta_snapshot THEN 2 ELSE 4 END DESC,
        CASE WHEN s.meta_position IS NOT NULL THEN s.meta_position
          WHEN s.meta_offset < s.meta_last_placed THEN s.meta_by_offset
          ELSE greatest(s.meta_by_offset, s.meta_by_time) END DESC,
        CASE WHEN s.meta_position IS NULL THEN 1 ELSE 0 END DESC,
        CASE WHEN s.meta_position IS NULL THEN s.meta_time END DESC,
        coalesce(s.meta_offset, -1) DESC, coalesce(s.meta_row, -1) DESC) AS meta_rank
      FROM (
        {surviving}) s",
        key = by_key("s")
    );
    // Each column comes from the latest row that sent it. Nothing is carried across a delete.
    let senders = others().map(|(index, column)| {
        format!(
            ",\n      min(CASE WHEN r.meta_op = 'delete' OR find_in_set({}, coalesce(r.meta_missing, '')) = 0 \
             THEN r.meta_rank END) OVER (PARTITION BY {}) AS meta_from_{index}",
            sql::text(&column.name),
            by_key("r")
        )
    });
    let values = columns.iter().enumerate().map(|(index, column)| {
        let name = sql::name(&column.name);
        if key.contains(&column.name) {
            return format!("f.{name}");
        }
        let value = format!("CASE WHEN f.meta_rank = f.meta_from_{index} THEN f.{name} END");
        format!("{} AS {name}", only_value(&value, &column.ty, dialect))
    });
    format!(
        "SELECT\n    {values},
    max(CASE WHEN f.meta_rank = 1 THEN f.meta_time END) AS meta_time
  FROM (
    SELECT r.*{senders}
    FROM (
      {ranked}) r) f
  WHERE coalesce(f.meta_op, '') <> 'delete'
  GROUP BY {key}
  HAVING min(f.meta_rank) = 1",
        values = sql::join(values, ",\n    "),
        senders = sql::join(senders, ""),
        key = by_key("f"),
    )
}

/// A struct that sorts truncates by `column`, then offset, then row.
fn truncate_order(column: &str) -> String {
    format!("named_struct('a', x.{column}, 'b', coalesce(x.meta_offset, -1), 'c', coalesce(x.meta_row, 0))")
}

/// Whether row `c` comes after such a truncate, or there is none. Hive cannot compare two structs.
fn outlives(truncate: &str, column: &str) -> String {
    let (t, offset) = (truncate, "coalesce(c.meta_offset, -1)");
    format!(
        "({t}.a IS NULL OR c.{column} > {t}.a OR (c.{column} = {t}.a AND \
         ({offset} > {t}.b OR ({offset} = {t}.b AND c.meta_row >= {t}.c))))"
    )
}

/// The one value of a group that is not null.
fn only_value(value: &str, ty: &SqlType, dialect: Dialect) -> String {
    match (dialect, ty) {
        (Dialect::Spark, _) => format!("first({value}, true)"),
        (Dialect::Hive, SqlType::Struct(_) | SqlType::Array(_) | SqlType::Map(_) | SqlType::Union(_)) => {
            format!("collect_list({value})[0]")
        }
        (Dialect::Hive, _) => format!("max({value})"),
    }
}
