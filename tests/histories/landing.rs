//! Reads a history through the real normalizer, in a random order, and writes its rows into files.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use lakefeed::testing::Audience;
use lakefeed::testing::BlockEncoder;
use lakefeed::testing::EncodedRow;
use lakefeed::testing::Fact;
use lakefeed::testing::FileFormat;
use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Need;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Normalizer;
use lakefeed::testing::PartitionMemory;
use lakefeed::testing::Rows;
use lakefeed::testing::Rules;
use lakefeed::testing::Schema;
use lakefeed::testing::Settings;
use lakefeed::testing::Stamp;
use lakefeed::testing::Table;

use crate::history::{Event, History, Job, Record, Topic};

/// The table as the lake stores it, and its rows.
#[derive(Default)]
pub struct Landed {
    pub table: Option<Arc<Table>>,
    files: Vec<File>,
}

/// The rows that were written under one version of the schema.
struct File {
    schema: Schema,
    rows: Vec<u8>,
    count: usize,
}

/// One thing that lakefeed does while it lands a history.
enum Step<'h> {
    Read {
        topic: usize,
        partition: usize,
        offset: usize,
    },
    /// Moving a partition back makes it forget what came before.
    Rewind {
        topic: usize,
        partition: usize,
    },
    Run(&'h Job),
}

pub fn land(history: &mut History, name: &str, rng: &mut Rng) -> Result<Landed> {
    let History {
        producer,
        topics,
        jobs,
        allowed,
        events,
        steps: story,
        ..
    } = history;
    let normalizer = |input, as_of: Option<i64>| {
        let key = as_of.map(|_| "id".to_owned()).into_iter().collect();
        let settings = Settings {
            table: Some(name.to_owned()),
            key,
            as_of,
            ..Settings::new(input)
        };
        Normalizer::new(Arc::new(Rules::new(settings).unwrap()))
    };
    let mut steps = Vec::new();
    for (index, topic) in topics.iter().enumerate() {
        interleave(
            index,
            topic,
            allowed.contains(&Event::Rewind),
            rng,
            &mut steps,
        );
    }
    for job in jobs.iter() {
        // `retire` needs a table.
        let earliest = if matches!(job, Job::Retire { .. }) {
            steps.len()
        } else {
            0
        };
        steps.insert(rng.usize(earliest..=steps.len()), Step::Run(job));
    }
    // Like two members of a group, each goes on with the version of the table that it knows.
    let mut members = [
        normalizer(producer.input(), None),
        normalizer(producer.input(), None),
    ];
    let mut landed = Landed::default();
    let mut memories = BTreeMap::new();
    let mut letters = Vec::new();
    for step in steps {
        match step {
            Step::Read {
                topic,
                partition,
                offset,
            } => {
                let member = &mut members[partition % 2];
                let memory = memories.entry((topic, partition)).or_default();
                let message = message(&topics[topic][partition][offset], partition, offset);
                if message.value.is_some()
                    && allowed.contains(&Event::DeadLetter)
                    && rng.u8(..8) == 0
                {
                    story.push(format!("rejected {partition}/{offset}"));
                    let outcome = member.normalize(
                        &Message {
                            value: Some(b"{"),
                            ..message
                        },
                        Some(memory),
                    );
                    ensure!(
                        outcome.is_err_and(|stop| matches!(*stop, NormalizeError::Reject(_))),
                        "a cut message has landed"
                    );
                    letters.push(Message {
                        stamp: Stamp::Exactly(memory.order),
                        is_timestamped: false,
                        ..message
                    });
                } else {
                    story.push(format!("read {partition}/{offset}"));
                    landed.take(member, |member| member.normalize(&message, Some(memory)))?;
                }
            }
            Step::Rewind { topic, partition } => {
                events.insert(Event::Rewind);
                memories.remove(&(topic, partition));
            }
            Step::Run(Job::Extract {
                as_of,
                rows,
                is_complete,
            }) => {
                story.push(format!("loaded the extract of {} rows", rows.len()));
                let mut loader = normalizer(InputKind::Records, Some(*as_of));
                for (offset, row) in (0..).zip(rows) {
                    let message = Message {
                        value: Some(row.as_bytes()),
                        offset: Some(offset),
                        ..Message::default()
                    };
                    landed.take(&mut loader, |loader| loader.normalize(&message, None))?;
                }
                if *is_complete {
                    landed.take(&mut loader, |loader| loader.truncate(*as_of))?;
                }
            }
            Step::Run(Job::Retire { before }) => {
                landed.take(&mut normalizer(InputKind::Records, None), |it| {
                    it.truncate(*before)
                })?;
            }
        }
    }
    let mut replayer = normalizer(producer.input(), None);
    for letter in letters {
        events.insert(Event::DeadLetter);
        landed.take(&mut replayer, |it| {
            it.normalize(&letter, Some(&mut PartitionMemory::default()))
        })?;
    }
    Ok(landed)
}

fn interleave(
    index: usize,
    topic: &Topic,
    may_rewind: bool,
    rng: &mut Rng,
    steps: &mut Vec<Step<'_>>,
) {
    let mut next = vec![0; topic.len()];
    let mut rewinds = if may_rewind { 2 } else { 0 };
    loop {
        let unread: Vec<usize> = (0..topic.len())
            .filter(|&it| next[it] < topic[it].len())
            .collect();
        let Some(partition) = rng.choice(unread) else {
            return;
        };
        let end = rng.usize(next[partition] + 1..=topic[partition].len());
        steps.extend((next[partition]..end).map(|offset| Step::Read {
            topic: index,
            partition,
            offset,
        }));
        next[partition] = end;
        if rewinds > 0 && rng.u8(..4) == 0 {
            rewinds -= 1;
            next[partition] = rng.usize(..end);
            steps.push(Step::Rewind {
                topic: index,
                partition,
            });
        }
    }
}

fn message(record: &Record, partition: usize, offset: usize) -> Message<'_> {
    Message {
        key: record.key.as_ref().map(String::as_bytes),
        value: record.value.as_ref().map(String::as_bytes),
        topic: Some("shop.t"),
        partition: Some(partition as i32),
        offset: Some(offset as i64),
        time: record.time,
        is_timestamped: true,
        ..Message::default()
    }
}

impl Landed {
    /// Calls `make` until its needs are met, and keeps its rows.
    fn take(
        &mut self,
        normalizer: &mut Normalizer,
        mut make: impl FnMut(&mut Normalizer) -> lakefeed::testing::Result<&Rows>,
    ) -> Result<()> {
        for _ in 0..20 {
            let name = match make(normalizer).map_err(|stop| *stop) {
                Ok(rows) => {
                    rows.iter().for_each(|row| self.append(row));
                    return Ok(());
                }
                Err(NormalizeError::Need(Need::Table(name))) => name,
                Err(NormalizeError::Need(Need::Growth { from, to })) => {
                    if from == self.table {
                        self.table = Some(to.clone());
                    }
                    to.name.clone()
                }
                Err(stop) => bail!("a good message did not land: {stop:?}"),
            };
            normalizer.learn(self.table.clone().map_or(Fact::NoTable(name), Fact::Table));
        }
        bail!("the table grows without end")
    }

    fn append(&mut self, row: EncodedRow<'_>) {
        let index = self
            .files
            .iter()
            .rposition(|file| file.schema == row.table.schema)
            .unwrap_or_else(|| {
                self.files.push(File {
                    schema: row.table.schema.clone(),
                    rows: Vec::new(),
                    count: 0,
                });
                self.files.len() - 1
            });
        self.files[index].rows.extend(row.bytes);
        self.files[index].count += 1;
    }

    /// Writes a file for each version of the schema, and publishes the latest version.
    pub fn write(&self, lake: &Path, encoding: FileFormat) -> Result<()> {
        let Some(table) = &self.table else {
            bail!("no table was made")
        };
        let directory = lake.join(&table.name).join("dt=2024-03-01");
        fs::create_dir_all(&directory)?;
        for (index, file) in self.files.iter().enumerate() {
            let encoder = BlockEncoder::new(encoding, &file.schema);
            let mut bytes = encoder.header().to_vec();
            encoder.encode_block(&file.rows, file.count, &mut bytes)?;
            fs::write(
                directory.join(format!("{index}{}", encoding.extension())),
                bytes,
            )?;
        }
        Ok(fs::write(
            lake.join(format!("{}.avsc", table.name)),
            table.schema.to_avro(Audience::Reader).to_string(),
        )?)
    }
}
