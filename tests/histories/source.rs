//! A database that keeps the true table, and a producer that sends its changes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;

use crate::columns::{Column, KEY, Kind, Row};
use crate::history::{CurrentRow, Event, History, Job, Record};
use crate::producer::{Change, Definition, Op, Producer};

/// 2024-03-01T00:00:00Z
const START: i64 = 1_709_251_200_000;
/// Few, so that changes meet on one key.
const KEYS: i64 = 6;

struct Source<'r> {
    rng: &'r mut Rng,
    history: History,
    definition: Rc<Definition>,
    table: BTreeMap<i64, Row>,
    /// For each key, the columns whose value has been sent. It holds no values, so it cannot hide a wrong one.
    told: BTreeMap<i64, Told>,
    now: i64,
    position: i64,
    /// Changes that the database has made and the producer has not sent yet.
    waiting: Vec<Change>,
    /// The changes that a crashed producer could send again.
    sent: Vec<Change>,
}

#[derive(Clone, Default)]
struct Told {
    columns: BTreeSet<usize>,
    /// Some row was sent when the table had had only this many columns, so it has the defaults of all later ones.
    made: Option<usize>,
}

/// Each history allows only some events, so that rare pairs of them meet and failures are short.
pub fn history(producer: Producer, rng: &mut Rng) -> History {
    let share = rng.u8(2..=10);
    let mut allowed = Event::all_of(producer);
    allowed.retain(|event| *event <= Event::Unsent || rng.u8(..10) < share);
    let mut kinds = kinds(producer).to_vec();
    rng.shuffle(&mut kinds);
    let name = |number| {
        if number == KEY {
            "id".to_owned()
        } else {
            format!("c{number}")
        }
    };
    let column = |(number, kind)| Column {
        number,
        name: name(number),
        kind,
        default: None,
    };
    let columns: Vec<Column> = [Kind::Int]
        .into_iter()
        .chain(kinds)
        .enumerate()
        .map(column)
        .collect();
    let history = History {
        producer,
        topics: vec![(0..rng.usize(1..=3)).map(|_| Vec::new()).collect()],
        jobs: Vec::new(),
        columns: Vec::new(),
        dropped: Vec::new(),
        rows: Vec::new(),
        allowed,
        events: BTreeSet::new(),
        steps: Vec::new(),
    };
    let mut source = Source {
        rng,
        history,
        definition: Definition::new(columns.clone(), columns.len()),
        table: BTreeMap::new(),
        told: BTreeMap::new(),
        now: START,
        position: 1_000_000,
        waiting: Vec::new(),
        sent: Vec::new(),
    };
    source.write_and_send();
    for _ in 0..source.rng.usize(2..24) {
        source.step();
    }
    source.finish()
}

/// Without a schema, a decimal or a time would land as a plain number or text.
fn kinds(producer: Producer) -> &'static [Kind] {
    if producer == Producer::Maxwell {
        &[Kind::Text, Kind::Int, Kind::Text]
    } else {
        &Kind::FIRST
    }
}

impl Source<'_> {
    fn step(&mut self) {
        let event = *self.rng.choice(&self.history.allowed).unwrap();
        let has_happened = match event {
            Event::Truncate | Event::TruncateInOneMillisecond => self.truncate(event),
            Event::FailOver => {
                self.position = self.rng.i64(1..self.position.max(2));
                true
            }
            Event::CompressedTransaction => self.compressed_transaction(),
            Event::SnapshotWithHeldChanges => self.snapshot(),
            Event::Resend => self.resend(),
            Event::AddedPartition => {
                self.history.topics.last_mut().unwrap().push(Vec::new());
                true
            }
            Event::RecreatedTopic => {
                self.history
                    .topics
                    .push((0..self.rng.usize(1..=3)).map(|_| Vec::new()).collect());
                true
            }
            Event::Extract | Event::CompleteExtract => {
                self.extract(event == Event::CompleteExtract)
            }
            Event::LossAndRetire => self.lose_changes_and_retire(),
            _ if event >= Event::Rename => self.alter(event),
            // The others happen within a write, or while the topic is read.
            _ => false,
        };
        if has_happened {
            self.history.events.insert(event);
            self.history.steps.push(format!("(that was {event:?})"));
        }
        // An `ALTER` shows only in the rows after it, and two of them with no row between would look like one.
        if event >= Event::Rename || !has_happened || self.rng.bool() {
            self.write_and_send();
        }
    }

    fn happens(&mut self, event: Event, one_in: u8) -> bool {
        let happens = self.history.allowed.contains(&event) && self.rng.u8(..one_in) == 0;
        self.history.events.extend(happens.then_some(event));
        happens
    }

    fn tick(&mut self) -> i64 {
        self.now += self.rng.i64(1..300);
        self.now
    }

    fn change(&mut self, op: Op, row: Row) -> Change {
        self.position += 10;
        let definition = self.definition.clone();
        let time = self.now;
        let position = self.position;
        Change {
            op,
            definition,
            row,
            unsent: Vec::new(),
            old_key: None,
            time,
            position,
        }
    }

    fn write_and_send(&mut self) {
        self.write();
        self.send_waiting();
    }

    fn write(&mut self) {
        self.tick();
        let key = self.rng.i64(0..KEYS);
        match self.table.remove(&key) {
            None => self.insert(key),
            Some(row) if self.rng.u8(..4) == 0 => {
                self.history.events.insert(Event::Delete);
                let change = self.change(Op::Delete, row);
                self.waiting.push(change);
            }
            Some(row) => self.update(key, row),
        }
    }

    fn insert(&mut self, key: i64) {
        let mut row: Row = self
            .definition
            .columns
            .iter()
            .map(|it| (it.number, it.random(self.rng)))
            .collect();
        row.insert(KEY, Some(key));
        self.table.insert(key, row.clone());
        self.history.events.insert(Event::Insert);
        let change = self.change(Op::Insert, row);
        self.waiting.push(change);
    }

    fn update(&mut self, key: i64, old: Row) {
        let mut change = self.change(Op::Update, old.clone());
        self.history.events.insert(Event::Update);
        for column in &self.definition.clone().columns[1..] {
            if self.rng.u8(..3) == 0 {
                change.row.insert(column.number, column.random(self.rng));
            } else if self.may_go_unsent(column)
                && old[&column.number].is_some()
                && self.happens(Event::Unsent, 2)
            {
                change.unsent.push(column.number);
            }
        }
        if self.happens(Event::LockWait, 3) {
            change.time -= self.rng.i64(1..5_000);
        }
        let other = self.rng.i64(0..KEYS);
        if other != key && !self.table.contains_key(&other) && self.happens(Event::KeyChange, 2) {
            change.row.insert(KEY, Some(other));
            if self.history.producer.is_debezium() {
                self.waiting.push(Change {
                    op: Op::Delete,
                    row: old,
                    ..change.clone()
                });
                change.op = Op::Insert;
            } else {
                change.old_key = Some(key);
            }
        }
        self.table.insert(change.key().unwrap(), change.row.clone());
        self.waiting.push(change);
    }

    /// Maxwell declares no columns, so the table would never have one that no row has named.
    fn may_go_unsent(&self, column: &Column) -> bool {
        let is_named = || {
            self.told
                .values()
                .any(|told| told.columns.contains(&column.number))
        };
        column.kind == Kind::Text && (self.history.producer != Producer::Maxwell || is_named())
    }

    fn send_waiting(&mut self) {
        for change in std::mem::take(&mut self.waiting) {
            self.tick();
            self.send(&change);
            self.sent.push(change);
        }
    }

    fn send(&mut self, change: &Change) {
        let producer = self.history.producer;
        let time = self.now;
        let topic = self.history.topics.last_mut().unwrap();
        let partition = change.key().map_or_else(
            || self.rng.usize(..topic.len()),
            |key| key as usize % topic.len(),
        );
        let key = change.key().and_then(|key| producer.key(key));
        self.history.steps.push(format!(
            "sent at {} to {partition}/{}: {:?} of {:?} from {:?} at {}, without {:?}",
            time - START,
            topic[partition].len(),
            change.op,
            change.key(),
            change.old_key,
            change.time - START,
            change.unsent,
        ));
        topic[partition].push(Record {
            key: key.clone(),
            value: Some(producer.value(change, time)),
            time,
        });
        if change.op == Op::Delete && self.happens(Event::Tombstone, 1) {
            self.history.topics.last_mut().unwrap()[partition].push(Record {
                key,
                value: None,
                time,
            });
        }
        tell(&mut self.told, change);
    }

    fn truncate(&mut self, event: Event) -> bool {
        self.tick();
        if event == Event::TruncateInOneMillisecond {
            self.insert(KEYS);
        }
        self.table.clear();
        let change = self.change(Op::Truncate, Row::new());
        self.waiting.push(change);
        if event == Event::TruncateInOneMillisecond {
            self.insert(0);
            for change in std::mem::take(&mut self.waiting) {
                self.send(&change);
                self.sent.push(change);
            }
        }
        self.send_waiting();
        true
    }

    fn compressed_transaction(&mut self) -> bool {
        (0..3).for_each(|_| self.write());
        self.waiting
            .iter_mut()
            .for_each(|change| (change.position, change.time) = (self.position, self.now));
        self.send_waiting();
        true
    }

    /// Its rows have the time at which they are sent, and the changes that are made meanwhile come after them all.
    fn snapshot(&mut self) -> bool {
        self.sent.clear();
        for (index, row) in self.table.clone().into_values().enumerate() {
            if self.rng.bool() {
                self.write();
            }
            self.tick();
            let change = self.change(
                Op::Snapshot {
                    is_first: index == 0,
                },
                row,
            );
            self.send(&change);
        }
        let has_held_changes = !self.waiting.is_empty();
        self.send_waiting();
        has_held_changes
    }

    fn resend(&mut self) -> bool {
        let changes = self.sent[self.sent.len().saturating_sub(self.rng.usize(1..8))..].to_vec();
        for change in &changes {
            if !Rc::ptr_eq(&change.definition, &self.definition) {
                self.history.events.insert(Event::ResendAcrossAlter);
            }
            self.tick();
            self.send(change);
        }
        !changes.is_empty()
    }

    /// It reads each key at another moment, and all its rows count as of its start.
    fn extract(&mut self, is_complete: bool) -> bool {
        let as_of = self.now + 1;
        let mut told = if is_complete {
            BTreeMap::new()
        } else {
            self.told.clone()
        };
        let mut rows = Vec::new();
        let sent_before = self.sent.len();
        for key in 0..KEYS {
            if self.rng.u8(..3) == 0 {
                self.write_and_send();
            }
            if let Some(row) = self.table.get(&key).cloned() {
                rows.push(self.history.producer.extracted(&self.definition, &row));
                tell(
                    &mut told,
                    &self.change(Op::Snapshot { is_first: false }, row),
                );
            }
        }
        self.sent[sent_before..]
            .iter()
            .for_each(|change| tell(&mut told, change));
        self.told = told;
        self.tick();
        self.history.steps.push(format!(
            "extract of {} rows as of {}",
            rows.len(),
            as_of - START
        ));
        // `convert` refuses to call a file without rows complete.
        let has_rows = !rows.is_empty();
        self.history.jobs.extend(has_rows.then_some(Job::Extract {
            as_of,
            rows,
            is_complete,
        }));
        has_rows
    }

    fn lose_changes_and_retire(&mut self) -> bool {
        (0..4).for_each(|_| self.write());
        self.waiting.clear();
        self.told.clear();
        let before = self.tick();
        self.history.jobs.push(Job::Retire { before });
        self.snapshot();
        true
    }

    fn alter(&mut self, event: Event) -> bool {
        let mut columns = self.definition.columns.clone();
        let mut made = self.definition.made;
        let retyped = match event {
            Event::RetypeDecimal => Some(Kind::Decimal2),
            Event::RetypeInt => Some(Kind::Int),
            Event::RetypeMillis => Some(Kind::Millis),
            Event::RetypeBoolean => Some(Kind::Boolean),
            _ => None,
        };
        let count = columns.len();
        match event {
            Event::Add | Event::AddWithDefault => {
                let kind = *self.rng.choice(kinds(self.history.producer)).unwrap();
                let default = (event == Event::AddWithDefault).then(|| kind.random(self.rng));
                self.table
                    .values_mut()
                    .for_each(|row| row.extend([(made, default)]));
                columns.push(Column {
                    number: made,
                    name: format!("c{made}"),
                    kind,
                    default,
                });
                made += 1;
            }
            Event::Drop if count > 3 => self
                .history
                .dropped
                .push(columns.remove(self.rng.usize(1..count)).name),
            // In the last place, a rename cannot be told from a drop and an add.
            Event::Rename => columns[self.rng.usize(1..count - 1)].name.push('r'),
            _ => match columns[1..]
                .iter_mut()
                .find(|column| Some(column.kind) == retyped)
            {
                Some(column) => column.kind = column.kind.retyped().unwrap(),
                None => return false,
            },
        }
        let spelled = columns
            .iter()
            .map(|Column { name, kind, .. }| format!("{name}:{kind:?}"));
        self.history.steps.push(format!(
            "columns are now {}",
            spelled.collect::<Vec<_>>().join(" ")
        ));
        self.definition = Definition::new(columns, made);
        true
    }

    fn finish(self) -> History {
        let columns = self.definition.columns.clone();
        let declares_defaults = self.history.producer.is_debezium();
        let current = |(key, mut values): (i64, Row)| {
            let told = &self.told[&key];
            let has_default = |it: &Column| {
                declares_defaults
                    && it.default.is_some()
                    && told.made.is_some_and(|made| made <= it.number)
            };
            let unknown: Vec<_> = columns
                .iter()
                .filter(|it| !told.columns.contains(&it.number) && !has_default(it))
                .collect();
            values.extend(unknown.iter().map(|column| (column.number, None)));
            CurrentRow {
                values,
                missing: unknown.iter().map(|column| column.name.clone()).collect(),
            }
        };
        History {
            rows: self.table.into_iter().map(current).collect(),
            columns,
            ..self.history
        }
    }
}

fn tell(told: &mut BTreeMap<i64, Told>, change: &Change) {
    let Some(key) = change.key() else {
        return told.clear();
    };
    told.retain(|&other, _| {
        Some(other) != change.old_key && (other != key || change.op != Op::Delete)
    });
    if change.op != Op::Delete {
        let told = told.entry(key).or_default();
        let definition = &change.definition;
        told.columns.extend(
            definition
                .columns
                .iter()
                .map(|it| it.number)
                .filter(|it| !change.unsent.contains(it)),
        );
        told.made = told.made.into_iter().chain([definition.made]).min();
    }
}
