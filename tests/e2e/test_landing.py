"""What a healthy member puts in the lake, and when."""

import base64
import json
import time

import pytest
from confluent_kafka import Producer

from harness.process import unique, wait_until
from harness.producers import ENCODINGS


@pytest.mark.parametrize("format", ["avro", "json"])
def test_every_producer_gives_the_same_rows(pipeline, feed, format):
    feeds = [feed(encoding, format=format) for encoding in ENCODINGS]
    for each in feeds:
        each.send(11_000)
    pipeline.run_until_end()
    for each in feeds:
        each.check()


def test_every_codec_is_readable(lake, pipeline, feed):
    suffixes = {("avro", codec): ".avro" for codec in ("null", "deflate", "snappy", "zstandard")}
    suffixes |= {("json", "gzip"): ".json.gz", ("json", "zstd"): ".json.zst"}
    feeds = {feed(format=format, codec=codec): suffix for (format, codec), suffix in suffixes.items()}
    for each in feeds:
        each.send(3000)
    pipeline.run_until_end()
    for each, suffix in feeds.items():
        each.check()
        assert all(file.endswith(suffix) for file in lake.files(each.table))


def test_one_file_a_day_holds_all_kafka_partitions(lake, pipeline, feed):
    orders = feed(roll={"age": "1h"})
    orders.send(8000)
    pipeline.run_until_end()

    assert [file.split("/")[-2] for file in lake.files(orders.table)] == ["dt=2024-03-01", "dt=2024-03-02"]
    assert [field["name"] for field in lake.schema(orders.table)["fields"]] == list(lake.rows(orders.table)[0])
    orders.check()


def test_files_roll_by_size(hdfs, lake, pipeline, feed):
    orders = feed(format="json", partition_by=[], roll={"size": "4MiB", "age": "1h"})
    orders.send(60_000)
    pipeline.run_until_end()

    sizes = sorted(len(hdfs.read(file)) for file in lake.files(orders.table))
    assert len(sizes) > 4
    assert all(3 << 20 < size < 6 << 20 for size in sizes[1:]), sizes
    orders.check()


def test_one_record_on_a_quiet_topic_becomes_visible(lake, pipeline, feed):
    orders = feed()
    pipeline.start().wait_ready()
    orders.send(1)

    wait_until(lambda: lake.files(orders.table), "the file")
    orders.check()
    orders.wait_committed()


def test_a_new_topic_that_matches_the_glob_is_picked_up(kafka, lake, pipeline):
    prefix = unique("family")
    pipeline.settings["kafka"]["properties"]["topic.metadata.refresh.interval.ms"] = "1000"
    pipeline.stream(f"{prefix}_*", "records")
    topics = [kafka.create_topic(prefix)]
    pipeline.start().wait_ready()
    topics.append(kafka.create_topic(prefix))

    for number, topic in enumerate(topics):
        kafka.produce(topic, [b'{"n": %d}' % number])
        assert [row["n"] for row in wait_until(lambda t=topic: lake.rows(t), f"table {topic}")] == [number]


def test_a_bad_message_becomes_a_dead_letter_beside_its_neighbours(kafka, lake, pipeline):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="events")
    bad = b'{"n": 2, "secret": "hunter2\xff'
    kafka.produce(topic, [b'{"n": 1}', bad, b'{"n": 3}'])
    logs = pipeline.run_until_end().stderr
    pipeline.run_until_end()

    assert [row["n"] for row in lake.rows("events")] == [1, 3]
    [letter] = lake.rows("dead_letters")
    assert (letter["topic"], letter["partition"], letter["offset"]) == (topic, 0, 1)
    assert base64.b64encode(bad).decode() in letter.values()
    assert "hunter2" not in logs
    [file] = lake.files("dead_letters")
    assert lake.hdfs.call("GET", file, "GETFILESTATUS").json()["FileStatus"]["permission"] == "600"


def test_aborted_transactions_never_land_and_their_markers_end_no_run_early(kafka, lake, pipeline):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="events")
    producer = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": topic})
    producer.init_transactions(60)
    for number in range(4):
        producer.begin_transaction()
        producer.produce(topic, b'{"n": %d}' % number)
        producer.flush(60)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(60)
    wait_until(lambda: kafka.end_offsets(topic) == {0: 8}, "the last marker")

    pipeline.run_until_end()
    assert [row["n"] for row in lake.rows("events")] == [0, 2]
    assert kafka.group_offsets(pipeline.name, topic) == {0: 8}


def test_alternating_schema_versions_lose_no_field_and_cut_no_files(kafka, registry, lake, pipeline):
    def version(*names):
        fields = [{"name": name, "type": "long"} for name in names]
        return registry.serializer("events-value", {"type": "record", "name": "Event", "fields": fields})

    versions = [version("n", "old"), version("n", "new")]
    topic = kafka.create_topic()
    kafka.produce(topic, (versions[n % 2]({"n": n, "old": -n, "new": 2 * n}) for n in range(100_000)))
    pipeline.settings["registry"] = {"url": registry.url}
    pipeline.stream(topic, "records", table="events", partition_by=[], roll={"age": "1h"})
    pipeline.run_until_end()

    assert len(lake.files("events")) <= 2
    found = sorted((row["n"], row.get("old"), row.get("new")) for row in lake.scan("events"))
    assert found == [(n, None, 2 * n) if n % 2 else (n, -n, None) for n in range(100_000)]
    assert len(registry.requests) == 2


def test_a_new_type_goes_on_and_a_doubtful_column_pauses_its_topic_alone(kafka, lake, pipeline, feed):
    def message(kind, value, name="amount"):
        schema = {"type": "struct", "fields": [{"field": name, "type": kind, "optional": True}]}
        return json.dumps({"schema": schema, "payload": {name: value}}).encode()

    orders, topic = feed(), kafka.create_topic()
    pipeline.stream(topic, "records", table="events", columns={"snn": {"drop": True}})
    kafka.produce(topic, [message("int64", 1), message("bytes", "AP8="), message("string", "secret", "ssn")])
    member = pipeline.start()
    member.wait_until(lambda: "columns.ssn.drop" in member.output(), "the way out to be named", 60)
    orders.send(100)
    orders.wait_committed()

    [line, *_] = [line for line in member.output().splitlines() if "columns.ssn.drop" in line]
    assert "offset 2" in line and "columns.snn" in line
    assert member.get("/healthz").ok
    member.stop()
    orders.check()
    assert lake.rows("dead_letters") == []

    pipeline.settings["stream"][-1]["columns"] = {"ssn": {"drop": True}}
    pipeline.run_until_end()
    found = sorted((row["meta_offset"], row.get("amount"), row.get("amount_2")) for row in lake.rows("events"))
    assert found == [(0, 1, None), (1, None, b"\0\xff"), (2, None, None)]
    assert not any("ssn" in row for row in lake.rows("events"))


def test_metrics_agree_with_kafka_and_the_lake(kafka, hdfs, lake, pipeline, feed):
    # Kafka's end offsets are read every five seconds, and the lag must show before the roll.
    orders = feed(partitions=1, roll={"age": "20s"})
    member = pipeline.start()
    member.wait_ready()
    orders.send(6000)
    kafka.produce(orders.topic, [b"{"])

    def metric(name):
        return member.metric(f"lakefeed_{name}", topic=orders.topic)

    wait_until(lambda: metric("lag_messages") == 6001, "the lag to count what is read but not committed")
    wait_until(lambda: metric("committed_offset") == 6001 and metric("lag_messages") == 0, "the commit")
    files = lake.files(orders.table) + lake.files("dead_letters")
    read = sum(len(message.value()) + len(message.key() or b"") for message in kafka.consume(orders.topic))
    assert (metric("messages_total"), metric("message_bytes_total")) == (6001, read)
    assert (metric("rows_total"), metric("dead_letters_total")) == (6000, 1)
    assert metric("files_total") == len(files)
    assert metric("file_bytes_total") == sum(len(hdfs.read(file)) for file in files)
    assert member.metric("lakefeed_commit_duration_seconds_count") >= 1
    age = metric("last_commit_age_seconds")
    wait_until(lambda: metric("last_commit_age_seconds") > age, "the last commit to age")
    assert member.get("/healthz").ok and member.get("/readyz").ok
    assert member.get("/nothing").status_code == 404


def test_the_group_is_told_each_offset_once(kafka, pipeline, feed):
    orders = feed(partitions=8)
    pipeline.start()
    orders.send(100)
    orders.wait_committed()

    before = kafka.end_offsets("__consumer_offsets")[0]
    # An unconfirmed offset is sent again each second. The groups of earlier tests may add a record as they expire.
    time.sleep(4)
    assert kafka.end_offsets("__consumer_offsets")[0] - before < 2 * 8
