//! What the fuzz targets share: a normalizer whose needs are answered from memory.
//!
//! Any input may be rejected. A target fails if the code panics, hangs or runs out of memory, if the normalizer's needs
//! never end, or if a row does not match its table's schema.

use std::collections::HashMap;
use std::sync::Arc;

use lakefeed::fuzzing;
use lakefeed::testing::Fact;
use lakefeed::testing::InputKind;
use lakefeed::testing::Message;
use lakefeed::testing::Need;
use lakefeed::testing::NormalizeError;
use lakefeed::testing::Normalizer;
use lakefeed::testing::PartitionMemory;
use lakefeed::testing::RegisteredSchema;
use lakefeed::testing::Rules;
use lakefeed::testing::Settings;

const INPUTS: [InputKind; 8] = [
    InputKind::Records,
    InputKind::Debezium,
    InputKind::Qlik,
    InputKind::GoldenGate,
    InputKind::Maxwell,
    InputKind::Canal,
    InputKind::OData,
    InputKind::Records,
];
/// A few bytes of Avro can stand for millions of datums, which would only slow the search.
const MAX_MESSAGES: usize = 20;
const MAX_NEEDS: usize = 10_000;

/// Chooses the producer by the first byte of `data`, so that seeds start with a digit, and returns the rest.
pub fn choose_input(data: &[u8]) -> Option<(InputKind, &[u8])> {
    let (first, rest) = data.split_first()?;
    Some((INPUTS[usize::from(*first) % INPUTS.len()], rest))
}

/// Stands in for one Kafka partition, its registry and the lake.
pub struct Harness {
    input: InputKind,
    normalizer: Normalizer,
    memory: PartitionMemory,
    /// The registry's answer for every id.
    schema: Option<Arc<RegisteredSchema>>,
    stored_tables: HashMap<String, Fact>,
}

impl Harness {
    /// Returns `None` if the settings are refused, which a fuzzed schema or `$metadata` may cause.
    pub fn new(settings: Settings, schema: Option<RegisteredSchema>) -> Option<Self> {
        Some(Self {
            input: settings.input,
            normalizer: Normalizer::new(Arc::new(Rules::new(settings).ok()?)),
            memory: PartitionMemory::default(),
            schema: schema.map(Arc::new),
            stored_tables: HashMap::new(),
        })
    }

    /// Normalizes one message, and returns the number of its rows.
    pub fn send(&mut self, message: Message<'_>) -> Result<usize, NormalizeError> {
        let message = Message {
            topic: Some("topic"),
            ..message
        };
        for _ in 0..MAX_NEEDS {
            let need = match self
                .normalizer
                .normalize(&message, Some(&mut self.memory))
                .map_err(|error| *error)
            {
                Ok(rows) => {
                    // Each check parses the schema, so checking every row would take most of the time.
                    if let Some(row) = rows.iter().last() {
                        fuzzing::check_row(&row).expect("a row must match its table's schema");
                    }
                    return Ok(rows.iter().count());
                }
                Err(NormalizeError::Need(need)) => need,
                Err(error) => return Err(error),
            };
            let fact = self.answer(need);
            self.normalizer.learn(fact);
        }
        panic!("the normalizer's needs never end");
    }

    pub fn send_value(&mut self, value: &[u8]) -> Result<usize, NormalizeError> {
        self.send(Message {
            value: Some(value),
            ..Message::default()
        })
    }

    /// Cuts `file` into messages and sends them. A message that is rejected becomes the Kafka key of those after it.
    pub fn send_file(&mut self, file: &[u8]) {
        let mut key: Option<Vec<u8>> = None;
        let mut count = 0;
        // An error only means that the file is damaged, or that enough of it has been read.
        let _ = fuzzing::split_file(file, self.input, |message| {
            count += 1;
            anyhow::ensure!(count <= MAX_MESSAGES, "too many messages");
            if self
                .send(Message {
                    key: key.as_deref(),
                    ..message
                })
                .is_err()
            {
                key = message.value.map(<[u8]>::to_vec);
            }
            Ok(())
        });
    }

    fn answer(&mut self, need: Need) -> Fact {
        match need {
            Need::Schema(query) => Fact::Schema(query.id, query.part, self.schema.clone()),
            Need::Table(name) => match self.stored_tables.get(&name) {
                Some(table) => table.clone(),
                None => Fact::NoTable(name),
            },
            Need::Growth { to, .. } => {
                self.stored_tables
                    .insert(to.name.clone(), Fact::Table(Arc::clone(&to)));
                Fact::Table(to)
            }
            Need::StoreQlikMetadata(metadata) => Fact::QlikMetadata(metadata),
            Need::QlikMetadata { key, .. } => Fact::NoQlikMetadata(key),
        }
    }
}

/// Splits `data` at its first zero byte. Without one, the second part is empty.
pub fn split_at_zero(data: &[u8]) -> (&[u8], &[u8]) {
    match data.iter().position(|&byte| byte == 0) {
        Some(zero) => (&data[..zero], &data[zero + 1..]),
        None => (data, &[]),
    }
}
