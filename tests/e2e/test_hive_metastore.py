"""The metastore follows the lake: after outages and crashes, and without touching what is not lakefeed's."""

import json
import time

import pytest

from harness.kafka import Record
from harness.process import wait_until
from harness.sql import Engine

DAY_MS = 86_400_000


@pytest.fixture
def engine(hive):
    return Engine.of_hive(hive)


def day(number):
    return Record(json.dumps({"id": number}).encode(), timestamp_ms=number * DAY_MS)


def partitions(engine, table):
    try:
        return sorted(row["partition"] for row in engine.query(f"SHOW PARTITIONS $db.{table}"))
    except Exception as error:
        return [str(error)]


def test_rows_land_through_an_outage_and_partitions_follow(engine, metastore, kafka, pipeline, lake):
    topic = kafka.create_topic(config={"retention.ms": "-1"})
    pipeline.stream(topic, "records", table="t")
    pipeline.settings["hive"] = engine.settings()
    member = pipeline.start()
    kafka.produce(topic, [day(1)])
    member.wait_until(lambda: partitions(engine, "t") == ["dt=1970-01-02"], "the first partition")

    metastore.process.kill()
    try:
        kafka.produce(topic, [day(2)])
        member.wait_until(lambda: len(lake.rows("t")) == 2, "a commit without the metastore")
        member.wait_until(lambda: member.metric("lakefeed_metastore_behind") == 1, "the outage to show")
        # What this member had still to register dies with it.
        member.kill()
        member = pipeline.start()
        kafka.produce(topic, [day(3)])
        member.wait_until(lambda: len(lake.rows("t")) == 3, "another commit without the metastore")
    finally:
        metastore.process.start()
        metastore.wait_ready()

    days = [f"dt=1970-01-0{number}" for number in (2, 3, 4)]
    wait_until(lambda: partitions(engine, "t") == days, "the missed partitions")
    assert sorted(row["id"] for row in engine.query("SELECT id FROM $db.t")) == [1, 2, 3]
    member.wait_until(lambda: member.metric("lakefeed_metastore_behind") == 0, "the gauge to fall")


def test_what_belongs_to_others_is_left_alone(engine, kafka, pipeline, lake):
    engine.query("CREATE DATABASE $db")
    elsewhere = f"PARTITIONED BY (dt string) LOCATION '{lake.url}-elsewhere'"
    engine.query(f"CREATE EXTERNAL TABLE $db.taken (own int) {elsewhere}")
    engine.query("CREATE VIEW $db.free_current AS SELECT 7 AS own")
    for table in ("taken", "free"):
        topic = kafka.create_topic()
        kafka.produce(topic, [Record(b'{"id": 1}', timestamp_ms=int(time.time() * 1000))])
        pipeline.stream(topic, "records", table=table, key=["id"])
    pipeline.settings["hive"] = engine.settings()

    assert "taken is left alone" in pipeline.run_until_end().stderr
    assert partitions(engine, "taken") == []
    assert [row["col_name"] for row in engine.query("DESCRIBE $db.taken")][:2] == ["own", "dt"]
    assert engine.query("SELECT * FROM $db.free_current") == [{"own": 7}]
    assert engine.query("SELECT id FROM $db.free") == [{"id": 1}]

    engine.query("DROP TABLE $db.free")
    assert len(lake.rows("free")) == 1
