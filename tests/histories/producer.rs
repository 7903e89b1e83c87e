//! The messages that each kind of producer sends for a change.

use std::rc::Rc;

use lakefeed::testing::InputKind;
use serde_json::Value;

use crate::columns::{Column, KEY, Kind, Row, cell, object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Producer {
    /// Connect schemas, positions, and change times in milliseconds.
    DebeziumPostgres,
    /// The same with change times in whole seconds.
    DebeziumMysql,
    /// Column types without defaults, whole seconds, and no positions.
    Canal,
    /// No types, whole seconds, no positions, and only Kafka's timestamp for a time of sending.
    Maxwell,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
    Truncate,
    Snapshot { is_first: bool },
}

/// The table's columns between two `ALTER`s.
pub struct Definition {
    pub columns: Vec<Column>,
    /// How many columns the table has had so far.
    pub made: usize,
    connect_fields: String,
}

#[derive(Clone)]
pub struct Change {
    pub op: Op,
    pub definition: Rc<Definition>,
    /// Empty for a truncate.
    pub row: Row,
    pub unsent: Vec<usize>,
    /// The key that an update took the row from, if it changed the key.
    pub old_key: Option<i64>,
    /// The source's own time, in epoch milliseconds.
    pub time: i64,
    pub position: i64,
}

impl Definition {
    pub fn new(columns: Vec<Column>, made: usize) -> Rc<Self> {
        let connect_fields =
            Value::from_iter(columns.iter().map(Column::connect_field)).to_string();
        Rc::new(Self {
            columns,
            made,
            connect_fields,
        })
    }
}

impl Change {
    pub fn key(&self) -> Option<i64> {
        *self.row.get(&KEY)?
    }

    fn sent_columns(&self, spell: fn(Kind, i64) -> String) -> String {
        let is_sent = |column: &Column| !self.unsent.contains(&column.number);
        object(&self.definition.columns, |column| {
            is_sent(column).then(|| cell(&self.row, column, spell))
        })
    }
}

impl Producer {
    pub const ALL: [Self; 4] = [
        Self::DebeziumPostgres,
        Self::DebeziumMysql,
        Self::Canal,
        Self::Maxwell,
    ];

    pub fn input(self) -> InputKind {
        match self {
            Self::DebeziumPostgres | Self::DebeziumMysql => InputKind::Debezium,
            Self::Canal => InputKind::Canal,
            Self::Maxwell => InputKind::Maxwell,
        }
    }

    pub fn is_debezium(self) -> bool {
        self.input() == InputKind::Debezium
    }

    pub fn key(self, key: i64) -> Option<String> {
        let schema =
            r#"{"type":"struct","name":"shop.t.Key","fields":[{"type":"int32","field":"id"}]}"#;
        match self {
            Self::Canal => None,
            Self::Maxwell => Some(format!(
                r#"{{"database":"shop","table":"t","pk.id":{key}}}"#
            )),
            _ => Some(format!(r#"{{"schema":{schema},"payload":{{"id":{key}}}}}"#)),
        }
    }

    pub fn value(self, change: &Change, sent: i64) -> String {
        match self {
            Self::Canal => canal(change, sent),
            Self::Maxwell => maxwell(change),
            _ => self.debezium(change, sent),
        }
    }

    /// A row as a batch job would extract it from this producer's database.
    pub fn extracted(self, definition: &Definition, row: &Row) -> String {
        if self == Self::Maxwell {
            return object(&definition.columns, |column| {
                Some(cell(row, column, Kind::json))
            });
        }
        let payload = object(&definition.columns, |column| {
            Some(cell(row, column, Kind::connect_json))
        });
        format!(
            r#"{{"schema":{{"type":"struct","fields":{}}},"payload":{payload}}}"#,
            definition.connect_fields
        )
    }

    fn debezium(self, change: &Change, sent: i64) -> String {
        let Change {
            definition,
            time,
            position,
            ..
        } = change;
        let row = || {
            object(&definition.columns, |column| {
                Some(if change.unsent.contains(&column.number) {
                    "\"__debezium_unavailable_value\"".to_owned()
                } else {
                    cell(&change.row, column, Kind::connect_json)
                })
            })
        };
        let null = || "null".to_owned();
        let (op, snapshot, before, after) = match change.op {
            Op::Insert => ("c", "false", null(), row()),
            Op::Update => ("u", "false", null(), row()),
            Op::Delete => ("d", "false", row(), null()),
            Op::Truncate => ("t", "false", null(), null()),
            Op::Snapshot { is_first } => {
                ("r", if is_first { "first" } else { "true" }, null(), row())
            }
        };
        let place = if self == Self::DebeziumPostgres {
            format!(r#""connector":"postgresql","schema":"public","ts_ms":{time},"lsn":{position}"#)
        } else {
            format!(
                r#""connector":"mysql","ts_ms":{},"file":"log.000001","pos":{position},"row":0"#,
                time / 1_000 * 1_000
            )
        };
        let fields = &definition.connect_fields;
        let [old, new] = ["before", "after"].map(|side| {
            format!(r#"{{"type":"struct","name":"shop.t.Value","optional":true,"field":"{side}","fields":{fields}}}"#)
        });
        let source =
            format!(r#"{{"name":"shop","db":"shop","table":"t","snapshot":"{snapshot}",{place}}}"#);
        let payload = format!(
            r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":{sent}}}"#
        );
        format!(r#"{{"schema":{{"type":"struct","fields":[{old},{new}]}},"payload":{payload}}}"#)
    }
}

fn canal(change: &Change, sent: i64) -> String {
    let head = format!(
        r#""id":1,"database":"shop","table":"t","es":{},"ts":{sent}"#,
        change.time / 1_000 * 1_000
    );
    let op = match change.op {
        Op::Insert => "INSERT",
        Op::Update => "UPDATE",
        Op::Delete => "DELETE",
        Op::Snapshot { .. } => "INIT",
        Op::Truncate => return format!(r#"{{{head},"type":"TRUNCATE","isDdl":true}}"#),
    };
    let types = object(&change.definition.columns, |column| {
        Some(format!("\"{}\"", column.kind.mysql_type()))
    });
    let old = change
        .old_key
        .map_or_else(|| "null".to_owned(), |key| format!(r#"[{{"id":"{key}"}}]"#));
    let row = change.sent_columns(Kind::canal_json);
    format!(
        r#"{{{head},"type":"{op}","pkNames":["id"],"mysqlType":{types},"data":[{row}],"old":{old}}}"#
    )
}

fn maxwell(change: &Change) -> String {
    let op = match change.op {
        Op::Insert => "insert",
        Op::Update => "update",
        Op::Delete => "delete",
        Op::Snapshot { .. } => "bootstrap-insert",
        Op::Truncate => unreachable!("Maxwell sends no truncates"),
    };
    let old = change
        .old_key
        .map(|key| format!(r#","old":{{"id":{key}}}"#))
        .unwrap_or_default();
    let seconds = change.time / 1_000;
    let row = change.sent_columns(Kind::json);
    format!(r#"{{"database":"shop","table":"t","type":"{op}","ts":{seconds},"data":{row}{old}}}"#)
}
