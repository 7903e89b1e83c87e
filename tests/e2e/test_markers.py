"""A `_SUCCESS` marker means that its hour's rows are all there."""

import json
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from harness.kafka import Record
from harness.lake import decode
from harness.lakefeed import lakefeed
from harness.process import unique, wait_until

BERLIN = ZoneInfo("Europe/Berlin")
FOREVER = {"retention.ms": "-1"}


def record(moment, partition):
    value = json.dumps({"at": moment.isoformat()}).encode()
    return Record(value, partition=partition, timestamp_ms=int(moment.timestamp() * 1000))


def directory(moment):
    return moment.astimezone(BERLIN).strftime("dt=%Y-%m-%d/hr=%H")


def marked(lake):
    root = f"{lake.path}/t/"
    files = lake.hdfs.files(root.rstrip("/"))
    return {file.removeprefix(root).removesuffix("/_SUCCESS") for file in files if file.endswith("/_SUCCESS")}


def rows_in(lake, hour):
    return sum(len(list(decode(file, lake.hdfs.read(file)))) for file in lake.files(f"t/{hour}"))


@pytest.mark.parametrize("night", ["2024-03-30T23:00Z", "2024-10-26T23:00Z"], ids=["spring", "autumn"])
def test_each_hour_is_marked_once_and_only_when_whole(kafka, pipeline, lake, night):
    topic = kafka.create_topic(partitions=3, config=FOREVER)
    pipeline.stream(topic, "records", table="t", partition_by=["hour(meta_time, Europe/Berlin)"])
    members = [pipeline.start(), pipeline.start()]
    wait_until(lambda: sorted(kafka.group_members(pipeline.name).values()) == [1, 2], "both members to join")
    moments = [datetime.fromisoformat(night) + timedelta(minutes=30 * step) for step in range(9)]
    whole = Counter(directory(moment) for moment in moments for _ in range(2))
    stamps = {}

    def look():
        for hour in marked(lake):
            assert rows_in(lake, hour) == whole[hour]
            status = lake.hdfs.call("GET", f"{lake.path}/t/{hour}/_SUCCESS", "GETFILESTATUS").json()["FileStatus"]
            assert stamps.setdefault(hour, status["fileId"]) == status["fileId"]
        return set(stamps)

    # Partition 2 stays idle.
    for step, moment in enumerate(moments):
        kafka.produce(topic, [record(moment, 0), record(moment, 1)])
        past = {directory(earlier) for earlier in moments[:step]} - {directory(moment)}
        wait_until(lambda: look() == past and len(lake.rows("t")) == 2 * step + 2, f"the hours before {moment}")  # noqa: B023

    # The producer has stopped, which must not look like the end of the last hour.
    time.sleep(12)
    assert set(whole) - look() == {directory(moments[-1])}
    assert len(whole) == (5 if "03-30" in night else 4)

    kafka.produce(topic, [record(moments[0], 0)])
    wait_until(lambda: sum(member.metric("lakefeed_late_rows_total") for member in members) == 1, "the late row")
    assert rows_in(lake, directory(moments[0])) == whole[directory(moments[0])] + 1


def test_idle_after_closes_the_hours_of_a_stopped_producer(kafka, pipeline, lake):
    topic = kafka.create_topic(partitions=2, config=FOREVER)
    moment = datetime.now(UTC) - timedelta(hours=3)
    kafka.produce(topic, [record(moment, 0)])
    pipeline.stream(topic, "records", table="t", partition_by=["hour(meta_time, Europe/Berlin)"], idle_after="2s")
    pipeline.start().wait_until(lambda: marked(lake) == {directory(moment)}, "the marker")
    assert len(lake.rows("t")) == 1


def test_an_open_transaction_keeps_its_partition_from_being_idle(kafka, pipeline, lake):
    topic = kafka.create_topic(partitions=3, config=FOREVER)
    pipeline.stream(topic, "records", table="t", partition_by=["hour(meta_time, Europe/Berlin)"])
    early, late = (datetime.now(UTC) - timedelta(hours=hours) for hours in (5, 2))
    kafka.produce(topic, [record(early, 0), record(late, 1)])
    producer = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": topic, "log_level": 3})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, record(early, 0).value, partition=0, timestamp=record(early, 0).timestamp_ms)
    producer.flush(30)
    kafka.produce(topic, [record(early, 0)] * 100)

    def status():
        return json.loads(lakefeed("status", "-c", pipeline.file(), "--json").stdout)[0]

    def watermarks():
        return [partition["watermark"] for partition in status()["partitions"]]

    # Partition 2 is idle, and follows partition 1. Partition 0 has been read as far as it can be, and must not.
    member = pipeline.start()
    member.wait_until(lambda: all(times := watermarks()) and times[2] == times[1], "the idle partition", 40)
    assert watermarks()[0] < watermarks()[1]
    assert (marked(lake), status()["lag"]) == (set(), 101)
    member.wait_until(lambda: member.metric("lakefeed_lag_messages") == 101, "the lag", 40)

    producer.commit_transaction(30)
    member.wait_until(lambda: marked(lake) == {directory(early)}, "the marker", 40)
    assert rows_in(lake, directory(early)) == 102


def test_heartbeats_close_the_hours_of_a_connector_that_has_caught_up(kafka, pipeline, lake):
    connector, topic = unique("shop"), kafka.create_topic(config=FOREVER)
    heartbeats = f"__debezium-heartbeat.{connector}"
    kafka.admin.create_topics([NewTopic(heartbeats, 1)])[heartbeats].result()
    wait_until(lambda: kafka.partitions(heartbeats), "the topic of heartbeats")
    pipeline.stream(topic, "debezium", table="t", partition_by=["hour(meta_time, Europe/Berlin)"])
    now = datetime.now(UTC)

    def ago(minutes):
        return int((now - timedelta(minutes=minutes)).timestamp() * 1000)

    def beat(minutes):
        kafka.produce(heartbeats, [Record(json.dumps({"ts_ms": ago(minutes)}).encode(), timestamp_ms=ago(minutes))])
        pipeline.run_until_end()

    # The connector is three hours behind when it sends this change, and may have more from that hour.
    change = {"op": "c", "after": {"id": 1}, "source": {"name": connector, "table": "t", "ts_ms": ago(240)}}
    kafka.produce(topic, [Record(json.dumps(change).encode(), timestamp_ms=ago(60))])
    beat(59)
    assert (len(lake.rows("t")), marked(lake)) == (1, set())

    beat(30)
    assert marked(lake) == {directory(now - timedelta(minutes=240))}
