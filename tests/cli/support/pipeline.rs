//! An embedded broker, a settings file and a local lake, read back with apache-avro.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use lakefeed::testing::Broker;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::producer::BaseRecord;
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use serde_json::Value;
use tempfile::TempDir;

use super::wait_until;

pub const ORDERS: &str = "[[stream]]\ntopics = ['orders']\ninput = 'records'\nroll.age = '200ms'\n";

/// An embedded broker, and a directory with a settings file and a lake for it.
pub struct Pipeline {
    pub broker: Broker,
    pub home: TempDir,
}

/// A running `lakefeed` process, which is killed when this is dropped.
pub struct Member {
    child: Child,
    log: PathBuf,
}

impl Pipeline {
    /// `settings` follow the name, the brokers, the lake and the metrics port.
    pub fn new(topics: &[(&str, i32)], settings: &str) -> Self {
        let pipeline = Self {
            broker: Broker::start().unwrap(),
            home: tempfile::tempdir().unwrap(),
        };
        topics.iter().for_each(|(topic, partitions)| {
            pipeline.broker.create_topic(topic, *partitions).unwrap()
        });
        pipeline.configure("shop", settings);
        pipeline
    }

    pub fn configure(&self, name: &str, settings: &str) {
        // The embedded broker takes the session timeout, less a second, over each rebalance.
        let properties = "'session.timeout.ms' = 2500, 'heartbeat.interval.ms' = 200, 'fetch.wait.max.ms' = 20, \
                          'topic.metadata.refresh.interval.ms' = 500";
        self.write_settings(name, properties, settings);
    }

    /// With these of librdkafka's properties, and none that make the embedded broker quicker.
    pub fn configure_with(&self, properties: &str, settings: &str) {
        self.write_settings("shop", properties, settings);
    }

    fn write_settings(&self, name: &str, properties: &str, settings: &str) {
        let brokers = self.broker.address();
        let head = format!(
            "name = '{name}'\nkafka.brokers = '{brokers}'\nkafka.properties = {{ {properties} }}\n"
        );
        let text = head + "lake.url = 'lake'\nmetrics.listen = '127.0.0.1:0'\n" + settings;
        fs::write(self.home.path().join("shop.toml"), text).unwrap();
    }

    pub fn lake(&self) -> PathBuf {
        self.home.path().join("lake")
    }

    pub fn send<V: AsRef<[u8]>>(
        &self,
        topic: &str,
        partition: i32,
        values: impl IntoIterator<Item = V>,
    ) {
        for value in values {
            self.broker
                .send(
                    BaseRecord::to(topic)
                        .partition(partition)
                        .payload(value.as_ref()),
                )
                .unwrap();
        }
        self.broker.flush().unwrap();
    }

    /// To partition 0, with this Kafka timestamp.
    pub fn send_at(&self, topic: &str, millis: i64, value: &str) {
        self.broker
            .send(
                BaseRecord::to(topic)
                    .partition(0)
                    .payload(value.as_bytes())
                    .timestamp(millis),
            )
            .unwrap();
        self.broker.flush().unwrap();
    }

    /// Sends `{"id": N}` for each of `ids`, spread over the partitions.
    pub fn send_ids(&self, topic: &str, partitions: i32, ids: Range<i64>) {
        for partition in 0..partitions {
            let own = ids
                .clone()
                .filter(|id| id % i64::from(partitions) == i64::from(partition));
            self.send(topic, partition, own.map(|id| format!(r#"{{"id":{id}}}"#)));
        }
    }

    pub fn expire(&self, topic: &str, partition: i32, before: i64) {
        let topic = CString::new(topic).unwrap();
        // SAFETY: both pointers are valid for the call.
        unsafe {
            bindings::rd_kafka_mock_partition_delete_records(
                self.broker.native(),
                topic.as_ptr(),
                partition,
                before,
            )
        };
    }

    pub fn delete(&self, topic: &str) {
        let name = CString::new(topic).unwrap();
        // SAFETY: both pointers are valid for the call.
        unsafe { bindings::rd_kafka_mock_topic_delete(self.broker.native(), name.as_ptr()) };
    }

    pub fn recreate(&self, topic: &str, partitions: i32) {
        self.delete(topic);
        self.broker.create_topic(topic, partitions).unwrap();
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        ClientConfig::new()
            .set("bootstrap.servers", self.broker.address())
            .set("group.id", group)
            .create()
            .unwrap()
    }

    pub fn group_offset(&self, group: &str, topic: &str, partition: i32) -> Offset {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        self.consumer(group)
            .committed_offsets(list, Duration::from_secs(30))
            .unwrap()
            .elements()[0]
            .offset()
    }

    pub fn set_group_offset(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, Offset::Offset(offset))
            .unwrap();
        self.consumer(group)
            .commit(&list, CommitMode::Sync)
            .unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakefeed"));
        command
            .args(arguments.split_whitespace())
            .args(["-c", "shop.toml"]);
        command.current_dir(&self.home).stdin(Stdio::null());
        command
    }

    /// Runs a command, checks its exit code, and returns its stdout followed by its stderr.
    #[track_caller]
    pub fn expect(&self, arguments: &str, code: i32) -> String {
        let output = self.command(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(
            output.status.code(),
            Some(code),
            "lakefeed {arguments}:\n{text}"
        );
        text
    }

    #[track_caller]
    pub fn land(&self) -> String {
        self.expect("run --until-end", 0)
    }

    pub fn start(&self) -> Member {
        self.spawn("run", |_| {})
    }

    pub fn spawn(&self, arguments: &str, adjust: impl FnOnce(&mut Command)) -> Member {
        let mut command = self.command(arguments);
        let log = self.home.path().join(format!("{}.log", fastrand::u64(..)));
        adjust(command.stderr(File::create(&log).unwrap()));
        Member {
            child: command.spawn().unwrap(),
            log,
        }
    }

    pub fn files(&self, table: &str) -> Vec<PathBuf> {
        files_in(&self.lake().join(table))
    }

    pub fn rows(&self, table: &str) -> Vec<Value> {
        self.files(table)
            .iter()
            .flat_map(|file| rows_of(file))
            .collect()
    }

    /// The ids of the table's rows, sorted, with any duplicates.
    pub fn ids(&self, table: &str) -> Vec<i64> {
        let mut ids: Vec<i64> = self
            .rows(table)
            .iter()
            .map(|row| row["id"].as_i64().unwrap())
            .collect();
        ids.sort_unstable();
        ids
    }

    #[track_caller]
    pub fn await_ids(&self, table: &str, ids: impl IntoIterator<Item = i64>) {
        let ids: Vec<i64> = ids.into_iter().collect();
        wait_until(&format!("{table} has {} rows", ids.len()), || {
            self.ids(table).len() >= ids.len()
        });
        assert_eq!(self.ids(table), ids);
    }
}

pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let visible =
        paths.filter(|path| !path.file_name().unwrap().to_string_lossy().starts_with('_'));
    let mut files: Vec<_> = visible
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

pub fn rows_of(file: &Path) -> Vec<Value> {
    if file.extension().unwrap() == "json" {
        return fs::read_to_string(file)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
    }
    let reader =
        apache_avro::Reader::new(std::io::BufReader::new(File::open(file).unwrap())).unwrap();
    reader
        .map(|row| Value::try_from(row.unwrap()).unwrap())
        .collect()
}

impl Member {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub fn await_log(&self, phrase: &str) {
        wait_until(&format!("the log says `{phrase}`"), || {
            self.log().contains(phrase)
        });
    }

    /// Fetches a page of the metrics server, with its status line and headers.
    pub fn get(&self, path: &str) -> String {
        self.await_log("serving metrics");
        let log = self.log();
        let address = log
            .split("address=")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        let mut stream = TcpStream::connect(address).unwrap();
        let mut answer = String::new();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    #[track_caller]
    pub fn await_page(&self, path: &str, phrase: &str) -> String {
        let mut page = String::new();
        wait_until(&format!("{path} says `{phrase}`"), || {
            page = self.get(path);
            page.contains(phrase)
        });
        page
    }

    pub fn resident_mebibytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kibibytes = status
            .split("VmRSS:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap();
        kibibytes.parse::<u64>().unwrap() >> 10
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child has not been waited for, so the id is still its own.
        unsafe { libc::kill(self.child.id() as i32, signal) };
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.signal(libc::SIGTERM);
        self.await_exit(0);
    }

    #[track_caller]
    pub fn await_exit(&mut self, code: i32) {
        wait_until("the member exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        assert_eq!(self.child.wait().unwrap().code(), Some(code));
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!(
                "the member's log:\n{}",
                fs::read_to_string(&self.log).unwrap_or_default()
            );
        }
    }
}
