//! The query behind `<table>_current`: the latest row of each key, over snapshots and changes together.

use super::columns::{Column, SqlType};
use super::{Dialect, sql};

/// `changes` is the table's quoted name, and `columns` are those of the source. It ends with `meta_time`.
pub fn query(changes: &str, columns: &[Column], key: &[String], dialect: Dialect) -> String {
    let by_key = |table: &str| sql::join(key.iter().map(|column| format!("{table}.{}", sql::name(column))), ", ");
    let others = || columns.iter().enumerate().filter(|(_, column)| !key.contains(&column.name));

    // A truncate with a position retires the changes before it in the log. Everything else goes by time.
    let surviving = format!(
        "SELECT c.*,
          max(CASE WHEN c.meta_op = 'snapshot' THEN c.meta_time END) OVER (PARTITION BY {key}) AS meta_snapshot,
          max(CASE WHEN c.meta_op <> 'snapshot' THEN c.meta_position END) OVER (PARTITION BY {key}
            ORDER BY c.meta_time, c.meta_offset, c.meta_row ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW) AS meta_reached
        FROM {changes} c CROSS JOIN (
          SELECT max(x.meta_position) AS at_position, max(x.meta_time) AS at_time,
            max(CASE WHEN x.meta_position IS NULL THEN x.meta_time END) AS at_time_alone
          FROM {changes} x WHERE x.meta_op = 'truncate') t
        WHERE coalesce(c.meta_op, '') <> 'truncate' AND (t.at_time IS NULL OR CASE
          WHEN c.meta_op = 'snapshot' OR c.meta_position IS NULL THEN c.meta_time >= t.at_time
          ELSE c.meta_position > coalesce(t.at_position, '') AND c.meta_time >= coalesce(t.at_time_alone, c.meta_time) END)",
        key = by_key("c")
    );
    // A change without a position, such as a tombstone, follows the changes that its time follows.
    let ranked = format!(
        "SELECT s.*, row_number() OVER (PARTITION BY {key} ORDER BY
        CASE WHEN s.meta_op IS NULL THEN 0
          WHEN s.meta_op = 'snapshot' THEN CASE WHEN s.meta_time < s.meta_snapshot THEN 1 ELSE 3 END
          WHEN s.meta_time < s.meta_snapshot THEN 2 ELSE 4 END DESC,
        coalesce(s.meta_position, s.meta_reached, '') DESC,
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
