//! Tests tables, open files and logs together on a local directory. apache-avro reads the files back.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apache_avro::types::Value;
use bytesize::ByteSize;
use serde_json::json;

use super::format::FormatKind;
use super::{
    AppendError, CommitTotals, DEAD_LETTERS, DeadLetter, Lake, LakeLog, LakeManifest,
    LayoutSettings, LogName, OpenBatch, Partitioning, Settings, Span, TableRegistry, TableSource,
};
use crate::commit::{CommitOutcome, versioned_json};
use crate::error::ErrorKind;

use crate::normalize::{
    InputKind, Message, Need, NormalizeError, Normalizer, Reason, Rejection, Rules,
};
use crate::{normalize, storage};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

/// A lake in a temporary directory, with little memory for open files.
struct TestLake {
    directory: tempfile::TempDir,
    lake: Lake,
}

/// One thread of a pipeline, landing plain records in table `t`.
struct TestWorker {
    tables: TableRegistry,
    normalizer: Normalizer,
    open: OpenBatch,
}

impl TestLake {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let settings = Settings {
            memory: ByteSize::mib(1),
            ..Settings::new(directory.path().to_str().unwrap())
        };
        Self {
            lake: Lake::open(&settings).unwrap(),
            directory,
        }
    }

    fn tables(&self, pipeline: &str, topic: &str, partition_by: &[&str]) -> TableRegistry {
        let layout = LayoutSettings {
            partition_by: Some(Partitioning::parse(partition_by).unwrap()),
            ..Default::default()
        };
        self.lake.tables(
            Some(TableSource {
                pipeline: pipeline.into(),
                topic: topic.into(),
            }),
            layout,
        )
    }

    async fn open_log(&self, topic: &str) -> LakeLog {
        self.lake
            .open_or_create_log(
                &LogName::Topic {
                    pipeline: "p",
                    topic,
                },
                None,
            )
            .await
            .unwrap()
    }

    fn path(&self, path: &str) -> PathBuf {
        self.directory.path().join(path)
    }

    async fn files(&self) -> Vec<String> {
        let files = self.lake.root.join("t").walk().await.unwrap();
        files
            .iter()
            .map(|(file, _)| file.path().to_owned())
            .collect()
    }

    async fn directories(&self) -> Vec<String> {
        let table = self.path("t");
        let directory = |file: &String| {
            Path::new(file)
                .parent()
                .unwrap()
                .strip_prefix(&table)
                .unwrap()
                .display()
                .to_string()
        };
        self.files().await.iter().map(directory).collect()
    }

    async fn column(&self, name: &str) -> Vec<Value> {
        let rows =
            self.files().await.into_iter().flat_map(|file| {
                apache_avro::Reader::new(std::fs::File::open(file).unwrap()).unwrap()
            });
        let cell = |row| {
            let Ok(Value::Record(cells)) = row else {
                panic!("{row:?}")
            };
            let Some((_, Value::Union(_, value))) = cells.into_iter().find(|cell| cell.0 == name)
            else {
                panic!()
            };
            *value
        };
        rows.map(cell).collect()
    }
}

impl TestWorker {
    fn new(tables: &TableRegistry) -> Self {
        let settings = normalize::Settings {
            table: Some("t".into()),
            ..normalize::Settings::new(InputKind::Records)
        };
        let normalizer = Normalizer::new(Arc::new(Rules::new(settings).unwrap()));
        Self {
            tables: tables.clone(),
            normalizer,
            open: tables.open_batch(),
        }
    }

    async fn write(&mut self, record: serde_json::Value, time: i64) -> Result<(), AppendError> {
        let value = record.to_string();
        loop {
            let message = Message {
                value: Some(value.as_bytes()),
                time,
                ..Message::default()
            };
            let fact = match self
                .normalizer
                .normalize(&message, None)
                .map_err(|stop| *stop)
            {
                Ok(rows) => return self.open.append(rows),
                Err(NormalizeError::Need(Need::Table(name))) => self.tables.table(&name).await?,
                Err(NormalizeError::Need(Need::Growth { from, to })) => {
                    self.tables.grow(from.as_ref(), &to).await?
                }
                Err(stop) => panic!("{stop:?}"),
            };
            self.normalizer.learn(fact);
        }
    }

    async fn commit(&mut self, log: &mut LakeLog, watermark: Option<i64>) -> CommitTotals {
        let from = log.state().next(0);
        let spans = BTreeMap::from([(
            0,
            Span {
                watermark,
                ..Span::new(from, from + 1)
            },
        )]);
        let mut batch = std::mem::replace(&mut self.open, self.tables.open_batch())
            .seal(0, spans)
            .unwrap();
        assert_eq!(
            log.commit(&mut batch).await.unwrap(),
            CommitOutcome::Committed
        );
        batch.change.totals()
    }
}

fn millis(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

#[tokio::test]
async fn a_version_with_the_same_schema_keeps_its_blocks_until_the_table_grows() {
    let lake = TestLake::new();
    let tables = lake.tables("p", "a", &[]);
    let mut writer = TestWorker::new(&tables);
    writer.write(json!({"n": 1}), 0).await.unwrap();
    let first = tables.latest("t").unwrap();
    let mut noted = crate::table::Table::clone(&first.table);
    noted.history.new_snapshot = Some(1);
    let fact = tables.grow(Some(&first.table), &Arc::new(noted)).await;
    writer.normalizer.learn(fact.unwrap());
    let second = tables.latest("t").unwrap();
    assert_ne!(first.table, second.table);
    assert!(first.encoder.shares_avro_header_with(&second.encoder));

    writer.write(json!({"n": 2}), 0).await.unwrap();
    let mut log = lake.open_log("a").await;
    writer.commit(&mut log, None).await;
    writer.write(json!({"n": 3}), 0).await.unwrap();
    let fact = tables.grow(Some(&second.table), &first.table).await;
    writer.normalizer.learn(fact.unwrap());
    writer.write(json!({"n": 4}), 0).await.unwrap();
    writer.write(json!({"n": 5, "new": true}), 0).await.unwrap();
    writer.commit(&mut log, None).await;

    let landed = lake.column("n").await;
    assert_eq!(landed.len(), 5);
    assert!((1..=5).all(|n| landed.contains(&Value::Long(n))));
}

#[tokio::test]
async fn a_file_that_cannot_be_encoded_is_no_outage() {
    let lake = TestLake::new();
    let mut writer = TestWorker::new(&lake.tables("p", "a", &["day"]));
    writer.write(json!({"n": 1}), 0).await.unwrap();
    let mut batch = writer
        .open
        .seal(0, BTreeMap::from([(0, Span::new(0, 1))]))
        .unwrap();
    let chunks = || {
        Box::pin(futures::stream::iter([Err(std::io::Error::other(
            "a row is cut short",
        ))]))
    };
    batch.change.files[0].content = Box::new(move || storage::FileContent {
        size: 1,
        chunks: chunks(),
    });
    let error = lake
        .open_log("a")
        .await
        .commit(&mut batch)
        .await
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::Other && error.to_string().contains("a row is cut short"),
        "{error}"
    );
}

#[tokio::test]
async fn two_threads_and_a_schema_change_make_one_file() {
    let lake = TestLake::new();
    let tables = lake.tables("p", "a", &["day"]);
    let (mut early, mut late) = (TestWorker::new(&tables), TestWorker::new(&tables));
    early.write(json!({"n": 1}), 0).await.unwrap();
    late.write(json!({"n": 2.5, "note": "new"}), 0)
        .await
        .unwrap();
    early.write(json!({"n": 3}), 0).await.unwrap();
    early.open.absorb(late.open);
    early.commit(&mut lake.open_log("a").await, None).await;

    assert_eq!(lake.directories().await, ["dt=1970-01-01"]);
    assert_eq!(lake.column("n").await, [1.0, 3.0, 2.5].map(Value::Double));
    assert_eq!(
        lake.column("note").await,
        [Value::Null, Value::Null, Value::String("new".into())]
    );
    assert!(
        std::fs::read_to_string(lake.path("t.avsc"))
            .unwrap()
            .contains("note")
    );
}

#[tokio::test]
async fn plain_json_rolls_near_its_size_though_it_waits_as_rows() {
    const SIZE: u64 = 12 << 20;
    let lake = TestLake::new();
    let layout = LayoutSettings {
        format: Some(FormatKind::Json),
        ..Default::default()
    };
    let (mut writer, mut sent) = (TestWorker::new(&lake.lake.tables(None, layout)), Vec::new());
    while !writer.open.is_full(SIZE) {
        let mut row =
            json!({"n": sent.len(), "text": "a \"quoted\" word ".repeat(sent.len() % 40)});
        if sent.len() > 9_000 {
            (0..30).for_each(|n| row[format!("later{n}")] = true.into());
        }
        writer.write(row.clone(), 0).await.unwrap();
        sent.push(row);
    }
    let totals = writer.commit(&mut lake.open_log("a").await, None).await;

    let text = std::fs::read_to_string(&lake.files().await[0]).unwrap();
    assert_eq!(totals.bytes, text.len() as u64);
    assert!(totals.bytes.abs_diff(SIZE) < SIZE / 25, "{totals:?}");
    let columns = |line| {
        let mut row: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        row.retain(|name, _| !name.starts_with("meta_"));
        serde_json::Value::from(row)
    };
    assert!(text.lines().map(columns).eq(sent));
}

#[tokio::test]
async fn many_open_files_stay_within_the_budget() {
    let lake = TestLake::new();
    let (mut idle, mut busy) = (
        TestWorker::new(&lake.tables("p", "a", &["day"])),
        TestWorker::new(&lake.tables("p", "b", &["day"])),
    );
    let mut random = fastrand::Rng::with_seed(1);
    for n in 0..8_000 {
        let text: String = std::iter::repeat_with(|| random.alphanumeric())
            .take(500)
            .collect();
        let writer = if n < 600 { &mut idle } else { &mut busy };
        writer
            .write(json!({"n": n, "text": text}), n % 100 * DAY)
            .await
            .unwrap();
        assert!(lake.lake.buffered().0 < (1 << 20) + 20_000);
    }
    assert!(lake.lake.buffered().1 > 2 << 20);
    idle.commit(&mut lake.open_log("a").await, None).await;
    busy.commit(&mut lake.open_log("b").await, None).await;

    assert_eq!(lake.lake.buffered(), (0, 0));
    assert_eq!(lake.files().await.len(), 200);
    let mut numbers = lake.column("n").await;
    numbers.sort_by_key(|value| if let Value::Long(n) = value { *n } else { -1 });
    assert_eq!(numbers, (0..8_000).map(Value::Long).collect::<Vec<_>>());
}

#[tokio::test]
async fn directories_are_spelled_as_hive_does() {
    let lake = TestLake::new();
    let mut writer = TestWorker::new(&lake.tables("p", "a", &["Region", "hour(at, Asia/Kolkata)"]));
    writer
        .write(
            json!({"region": "a/b: 100% é+}", "at": "2024-03-01T18:30:00Z"}),
            0,
        )
        .await
        .unwrap();
    writer
        .write(json!({"region": "", "at": "2024-03-01 23:00:00"}), 0)
        .await
        .unwrap();
    writer
        .write(json!({"region": "..", "at": null}), 0)
        .await
        .unwrap();
    let too_long = writer
        .write(json!({"region": "/".repeat(90), "at": null}), 0)
        .await;
    writer.commit(&mut lake.open_log("a").await, None).await;

    assert!(matches!(
        too_long,
        Err(AppendError::Reject(Rejection {
            reason: Reason::Limit,
            ..
        }))
    ));
    let expected = [
        "p_region=../dt=__HIVE_DEFAULT_PARTITION__/hr=__HIVE_DEFAULT_PARTITION__",
        "p_region=__HIVE_DEFAULT_PARTITION__/dt=2024-03-01/hr=23",
        "p_region=a%2Fb%3A 100%25 é+}/dt=2024-03-02/hr=00",
    ];
    assert_eq!(lake.directories().await, expected);
}

#[tokio::test]
async fn settings_that_contradict_a_table_are_conflicts() {
    let lake = TestLake::new();
    let conflict = async |tables: TableRegistry, record| match TestWorker::new(&tables)
        .write(record, 0)
        .await
    {
        Err(AppendError::Failed(error)) if error.kind() == ErrorKind::Conflict => error.to_string(),
        Err(AppendError::Failed(error)) if error.kind() == ErrorKind::Settings => {
            format!("this topic alone: {error}")
        }
        other => panic!("{other:?}"),
    };
    assert!(
        conflict(lake.tables("p", "a", &["nmae"]), json!({"name": 1}))
            .await
            .contains("alone: cannot partition table t: it has no column `nmae`")
    );
    assert!(
        conflict(lake.tables("p", "a", &["day(n)"]), json!({"n": 1}))
            .await
            .contains("columns.n.from")
    );
    TestWorker::new(&lake.tables("p", "a", &["hour"]))
        .write(json!({"n": 1}), 0)
        .await
        .unwrap();

    let as_json = lake.lake.tables(
        None,
        LayoutSettings {
            format: Some(FormatKind::Json),
            ..Default::default()
        },
    );
    assert!(
        conflict(as_json, json!({"n": 1}))
            .await
            .contains("format = avro")
    );
    assert!(
        conflict(lake.tables("p", "b", &["day"]), json!({"n": 1}))
            .await
            .contains("partition_by")
    );
    assert!(
        conflict(lake.tables("p", "a", &["hour"]), json!({"HR": 1}))
            .await
            .contains("columns.HR.name")
    );
    assert!(
        conflict(lake.tables("q", "a", &["hour"]), json!({"n": 1}))
            .await
            .contains("lakefeed offsets")
    );

    let mut log = lake
        .lake
        .open_or_create_log(
            &LogName::Topic {
                pipeline: "q",
                topic: "a",
            },
            None,
        )
        .await
        .unwrap();
    log.reset(0, |state| {
        state.move_partitions(&BTreeMap::from([(0, 1)]), None)
    })
    .await
    .unwrap();
    TestWorker::new(&lake.tables("q", "a", &["hour"]))
        .write(json!({"n": 1}), 0)
        .await
        .unwrap();
    let mut heir = TestWorker::new(&lake.lake.tables(None, LayoutSettings::default()));
    heir.write(json!({"n": 1}), 0).await.unwrap();
    heir.commit(&mut lake.open_log("c").await, None).await;
    assert_eq!(lake.directories().await, ["dt=1970-01-01/hr=00"]);
}

#[tokio::test]
async fn files_take_their_tables_permissions_and_dead_letters_are_private() {
    let lake = TestLake::new();
    std::fs::create_dir(lake.path("t")).unwrap();
    std::fs::set_permissions(lake.path("t"), PermissionsExt::from_mode(0o770)).unwrap();
    let mut writer = TestWorker::new(&lake.tables("p", "a", &["day"]));
    writer.write(json!({"n": 1}), 0).await.unwrap();
    let rejection = Rejection {
        reason: Reason::Malformed,
        column: None,
        detail: "not JSON".into(),
    };
    let letter = DeadLetter::new(
        &Message {
            value: Some(b"\xff\n"),
            ..Message::default()
        },
        &rejection,
        jiff::Timestamp::now(),
    );
    writer.open.append_dead_letter(&letter).unwrap();
    let totals = writer.commit(&mut lake.open_log("a").await, None).await;

    assert_eq!((totals.rows, totals.dead_letters, totals.files), (1, 1, 2));
    let mode = |path: &str| lake.path(path).metadata().unwrap().mode() & 0o777;
    let file = lake.lake.dead_letter_files().await.unwrap().remove(0);
    assert_eq!(
        [mode("t/dt=1970-01-01"), mode(&lake.files().await[0])],
        [0o770, 0o660]
    );
    assert_eq!([mode(DEAD_LETTERS), mode(file.path())], [0o700, 0o600]);
    assert_eq!(
        DeadLetter::parse(&file.read().await.unwrap(), &file).unwrap(),
        letter
    );
}

#[tokio::test]
async fn a_marker_waits_for_every_topic_and_for_a_repeated_hour() {
    let lake = TestLake::new();
    let hourly = ["hour(meta_time, Europe/Berlin)"];
    let (mut a, mut b) = (
        TestWorker::new(&lake.tables("p", "a", &hourly)),
        TestWorker::new(&lake.tables("p", "b", &hourly)),
    );
    let (mut log_a, mut log_b) = (lake.open_log("a").await, lake.open_log("b").await);
    let start = millis("2024-10-27T02:00+02:00");
    let is_marked = async |log: &mut LakeLog| {
        // As a new process would, which remembers no watermark.
        Lake {
            watermarks: Arc::default(),
            ..lake.lake.clone()
        }
        .markers()
        .write_for_topic(log)
        .await
        .unwrap();
        lake.path("t/dt=2024-10-27/hr=02/_SUCCESS").exists()
    };
    a.write(json!({"n": 1}), start).await.unwrap();
    b.write(json!({"n": 2}), start).await.unwrap();
    a.commit(&mut log_a, Some(start + 2 * HOUR)).await;
    assert!(!is_marked(&mut log_a).await);
    b.commit(&mut log_b, Some(start + 2 * HOUR - 1)).await;
    assert!(!is_marked(&mut log_a).await);
    b.commit(&mut log_b, Some(start + 2 * HOUR)).await;
    assert!(is_marked(&mut log_a).await);
    assert!(log_a.state().unmarked.is_empty());

    a.write(json!({"n": 3}), start).await.unwrap();
    assert_eq!(a.commit(&mut log_a, Some(i64::MAX)).await.late_rows, 1);
    assert!(log_a.state().watermark() <= Some(jiff::Timestamp::now().as_millisecond()));
}

#[tokio::test]
async fn state_and_start_up_do_not_grow_with_commits() {
    let lake = TestLake::new();
    let (mut writer, mut log) = (
        TestWorker::new(&lake.tables("p", "a", &[])),
        lake.open_log("a").await,
    );
    let mut costs = Vec::new();
    for commits in [17, 48] {
        for _ in 0..commits {
            writer.write(json!({"n": 1}), 0).await.unwrap();
            writer.commit(&mut log, None).await;
        }
        let before = lake.lake.root.calls();
        lake.open_log("a").await;
        costs.push((
            lake.lake.root.calls() - before,
            lake.lake.state("pipelines").walk().await.unwrap().len(),
        ));
    }
    assert_eq!(costs[0], costs[1]);
}

#[tokio::test]
async fn a_deleted_state_stops_its_writers_even_if_made_again() {
    let lake = TestLake::new();
    let mut zombie = lake.open_log("a").await;
    std::fs::remove_dir_all(lake.path("_state")).unwrap();
    lake.open_log("a").await;
    assert!(matches!(
        zombie.amend(|manifest| manifest.state.add_partitions(&[0].into(), &[(0, 5)].into())).await,
        Err(error) if error.kind() == ErrorKind::DamagedState
    ));
}

#[tokio::test]
async fn a_lost_state_does_not_narrow_the_published_schema() {
    let lake = TestLake::new();
    TestWorker::new(&lake.tables("p", "a", &[]))
        .write(json!({"n": 2.5, "old": "x"}), 0)
        .await
        .unwrap();
    std::fs::remove_dir_all(lake.path("_state")).unwrap();
    let mut writer = TestWorker::new(&lake.tables("p", "a", &[]));
    writer.write(json!({"n": 1, "new": true}), 0).await.unwrap();
    writer.commit(&mut lake.open_log("a").await, None).await;

    assert_eq!(lake.column("n").await, [Value::Double(1.0)]);
    let published = std::fs::read_to_string(lake.path("t.avsc")).unwrap();
    assert!(
        ["\"old\"", "\"new\"", "\"double\""]
            .iter()
            .all(|word| published.contains(word)),
        "{published}"
    );
}

#[tokio::test]
async fn later_metadata_replaces_earlier_under_its_own_keys() {
    let TestLake {
        lake,
        directory: _kept,
    } = TestLake::new();
    for (keys, json) in [(["orders", "v1"], "1"), (["orders", "v2"], "2")] {
        let metadata = normalize::QlikMetadata {
            keys: keys.map(String::from).into(),
            json: json.into(),
        };
        lake.qlik_metadata("p")
            .save(&Arc::new(metadata))
            .await
            .unwrap();
    }
    let recall = async |key| match lake.qlik_metadata("p").load(key).await.unwrap() {
        normalize::Fact::QlikMetadata(metadata) => Some(metadata.json.clone()),
        _ => None,
    };
    assert_eq!(
        [
            recall("orders").await,
            recall("v1").await,
            recall("v3").await
        ],
        [Some("2".into()), Some("1".into()), None]
    );
}

#[test]
fn the_first_format_opens_and_a_later_one_is_refused() {
    let first = r#"{"version":1,"seq":7,"epoch":1,"committed_at":"2024-03-01T10:15:30Z","topic_id":"id",
        "partitions":{"-3":{"start":2,"next":9,"watermark":5,"deleted_key":18446744073709551615,"table":"t"}},
        "totals":{"rows":7},"unmarked":{"t/dt=2024-03-01":9},"batch":{"directory":"d","files":{"a":"t/a.avro"}}}"#;
    let manifest: LakeManifest = versioned_json::parse(first.as_bytes(), 1, &"here").unwrap();
    assert_eq!(
        (
            manifest.state.next(-3),
            manifest.state.partitions[&-3].memory.deleted_key
        ),
        (9, Some(u64::MAX))
    );
    let later = versioned_json::parse::<LakeManifest>(br#"{"version":2}"#, 1, &"here").unwrap_err();
    assert!(later.to_string().contains("upgrade lakefeed"));
}
