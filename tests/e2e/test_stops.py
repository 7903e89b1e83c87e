"""What must stop a topic loudly, what must not, and `audit`. Each way out is taken from the message that names it."""

import contextlib
import json
import os
import re
import shlex
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic

from harness.kafka import Record
from harness.lakefeed import binary, lakefeed
from harness.process import Process, wait_until
from harness.registry import Registry

ID = {"name": "id", "type": "long"}


@pytest.fixture
def topic(kafka, pipeline):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="rows")
    return topic


def rows(ids):
    return [json.dumps({"id": id}).encode() for id in ids]


def landed(lake, table="rows"):
    return sorted(row["id"] for row in lake.rows(table))


def wait_for_rows(lake, ids, table="rows"):
    wait_until(lambda: len(landed(lake, table)) >= len(ids), f"{len(ids)} rows in {table}", 40)
    assert landed(lake, table) == list(ids)


def wait_for_stop(member, topic, cause):
    """Returns the reason, which /readyz and the log must both give."""
    member.wait_until(lambda: member.metric("lakefeed_paused", topic=topic, cause=cause), f"a stop for {cause}", 40)
    reply = member.get("/readyz")
    assert reply.status_code == 503 and topic in reply.text
    assert way_out(reply.text) in member.output()
    return reply.text


def way_out(reason):
    return re.findall(r"`lakefeed (offsets [^`]+)`", reason)[0]


def take_way_out(member, reason):
    lakefeed(*shlex.split(way_out(reason)), "--yes")
    member.wait_ready()


def audit(pipeline, *args, code=0):
    return lakefeed("audit", "-c", pipeline.file(), *args, code=code).stdout


def configure(kafka, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    kafka.admin.incremental_alter_configs([resource])[resource].result()


def earliest(kafka, topic):
    (found,) = kafka.admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest()}).values()
    return found.result().offset


def test_retention_that_overtakes_the_lake_stops_that_topic_alone(kafka, lake, pipeline, topic):
    other = kafka.create_topic()
    pipeline.stream(other, "records", table="other")
    kafka.produce(topic, rows(range(10)))
    pipeline.run_until_end()
    kafka.produce(topic, rows(range(10, 30)))
    configure(kafka, topic, "retention.ms", "1")
    wait_until(lambda: earliest(kafka, topic) == 30, "retention")
    configure(kafka, topic, "retention.ms", "-1")
    kafka.produce(topic, rows(range(30, 35)))

    assert "offsets 10 to 29 of partition 0" in pipeline.run_until_end(code=1).stderr
    member = pipeline.start()
    reason = wait_for_stop(member, topic, "retention")
    assert "offsets 10 to 29 of partition 0" in reason
    kafka.produce(other, rows(range(3)))
    wait_for_rows(lake, range(3), "other")
    assert landed(lake) == list(range(10))

    take_way_out(member, reason)
    wait_for_rows(lake, [*range(10), *range(30, 35)])
    audit(pipeline)


def test_retention_in_a_partition_that_was_added_meanwhile_stops_the_topic(kafka, lake, pipeline, topic):
    kafka.produce(topic, rows(range(10)))
    pipeline.run_until_end()
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    wait_until(lambda: kafka.partitions(topic) == [0, 1], "the new partition")
    kafka.produce(topic, [Record(row, partition=1) for row in rows(range(10, 80))])
    (deleted,) = kafka.admin.delete_records([TopicPartition(topic, 1, 60)]).values()
    deleted.result()

    reason = pipeline.run_until_end(code=1).stderr

    assert "offsets 0 to 59 of partition 1" in reason
    lakefeed(*shlex.split(way_out(reason)), "--yes")
    pipeline.run_until_end()
    assert landed(lake) == [*range(10), *range(70, 80)]


def test_a_log_that_was_cut_while_no_member_ran_stops_the_topic(kafka, lake, pipeline, topic):
    kafka.produce(topic, rows(range(50)))
    (segment,) = (kafka.data / f"{topic}-0").glob("*.log")
    half = segment.stat().st_size
    kafka.produce(topic, rows(range(50, 100)))
    pipeline.run_until_end()
    kafka.process.kill()
    try:
        os.truncate(segment, half)
    finally:
        kafka.process.start()
        kafka.wait_ready()
    kafka.produce(topic, rows(range(100, 180)))
    assert kafka.end_offsets(topic) == {0: 130}

    lost = "lost offsets 50 to 99 of partition 0"
    assert lost in audit(pipeline, code=1)
    for _ in range(2):
        reason = pipeline.run_until_end(code=1).stderr
        assert lost in reason
    assert landed(lake) == list(range(100))

    lakefeed(*shlex.split(way_out(reason)), "--yes")
    pipeline.run_until_end()
    assert landed(lake) == list(range(180))
    audit(pipeline)


def test_a_topic_that_is_deleted_ends_a_run_with_an_end(kafka, registry, lake, pipeline, topic):
    serialize = registry.serializer(f"{topic}-value", {"type": "record", "name": "Row", "fields": [ID]})
    kafka.produce(topic, [serialize({"id": id}) for id in range(10)])
    pipeline.settings["registry"] = {"url": registry.url}

    with registry.failing(503):
        member = pipeline.start("--until-end")
        member.wait_until(lambda: member.metric("lakefeed_waiting", topic=topic, cause="registry"), "the wait", 40)
        kafka.admin.delete_topics([topic])[topic].result()
        assert member.child.wait(90) == 1

    assert f"topic {topic} was deleted during this run, and 10 of its offsets had not landed" in member.output()


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_glob_leaves_out_the_topics_of_kafka_itself(kafka, lake, pipeline, topic, protocol):
    kafka.produce(topic, rows(range(10)))
    kafka.set_group_offsets(topic, topic, {0: 0})
    assert kafka.partitions("__consumer_offsets")
    pipeline.settings["kafka"]["properties"] = {"group.protocol": protocol}
    pipeline.stream("*consumer_offsets", "records")

    member = pipeline.start()
    wait_for_rows(lake, range(10))

    assert "assigned topics=1 partitions=1" in member.output()
    assert member.get("/readyz").ok
    assert [it["topic"] for it in json.loads(lakefeed("status", "-c", pipeline.file(), "--json").stdout)] == [topic]


def test_of_two_overlapping_replays_the_later_one_stops(kafka, registry, lake, pipeline, topic):
    schema = {"type": "record", "name": "Row", "fields": [ID]}
    with contextlib.closing(Registry()) as slow:
        serialize = slow.serializer(f"{topic}-value", schema)
        kafka.produce(topic, [serialize({"id": id}) for id in range(5)])
        pipeline.settings["registry"] = {"url": registry.url}
        pipeline.run_until_end()
        assert len(lake.rows("dead_letters")) == 5
        registry.register(f"{topic}-value", schema)
        prompt = pipeline.file()
        pipeline.settings["registry"] = {"url": slow.url}

        # The first has read the replay log by the time it asks for the schema. Both commits end at the same place.
        with slow.stalled():
            first = Process([binary(), "replay", "-c", pipeline.file()], pipeline.directory / "replay.log")
            pipeline.members.append(first)
            first.wait_until(lambda: slow.requests, "its question", 40)
            lakefeed("replay", "-c", prompt)
        assert first.child.wait(90) == 1

    assert "another replay is running" in first.output()
    assert landed(lake) == list(range(5))


def test_no_writer_lands_a_column_that_was_kept_out(kafka, lake, pipeline, topic):
    [stream] = pipeline.settings["stream"]
    stream["columns"] = {"ssn": {"drop": True}}
    kafka.produce(topic, [b'{"id": 0, "ssn": "secret"}'])
    pipeline.run_until_end()
    del stream["columns"]
    kafka.produce(topic, [b'{"id": 1, "ssn": "secret"}'])

    assert "has been kept out" in pipeline.run_until_end(code=78).stderr
    load = ["convert", "--input", "records", "-", "--lake", lake.url, "--table", "rows"]
    assert "has been kept out" in lakefeed(*load, stdin='{"id": 2, "ssn": "secret"}', code=78).stderr

    stream["columns"] = {"ssn": {"drop": True}}
    pipeline.run_until_end()
    assert landed(lake) == [0, 1]
    assert "secret" not in str(lake.rows("rows")) and lake.rows("dead_letters") == []


def test_a_static_member_that_was_killed_waits_for_its_old_session(kafka, lake, pipeline, topic):
    pipeline.settings["kafka"]["properties"] = {"group.protocol": "consumer", "group.instance.id": "one"}
    kafka.produce(topic, rows(range(10)))
    old = pipeline.start()
    wait_for_rows(lake, range(10))

    new = pipeline.start()
    new.wait_until(lambda: "session must end first" in new.get("/readyz").text, "the reason", 40)
    old.kill()
    kafka.produce(topic, rows(range(10, 20)))

    wait_for_rows(lake, range(20))
    new.wait_ready()


@pytest.mark.parametrize("count", [pytest.param(3, marks=pytest.mark.long), 50], ids=["shorter", "longer"])
def test_a_topic_re_created_under_a_member_stops(kafka, lake, pipeline, topic, count):
    kafka.produce(topic, rows(range(10)))
    member = pipeline.start()
    wait_for_rows(lake, range(10))

    with member.frozen():
        kafka.admin.delete_topics([topic])[topic].result()
        wait_until(lambda: not kafka.admin.create_topics([NewTopic(topic, 1)])[topic].exception(), "the new topic")
        wait_until(lambda: kafka.partitions(topic), "its partition")
        kafka.produce(topic, rows(range(10, 10 + count)))

    reason = wait_for_stop(member, topic, "recreated")
    assert "offset 10 of partition 0" in reason
    assert landed(lake) == list(range(10))
    take_way_out(member, reason)
    wait_for_rows(lake, range(10 + count))
    assert f"a deleted topic used them too: 0 to {min(count, 10) - 1}" in audit(pipeline)


@pytest.mark.parametrize(
    "after", [range(20, 30), pytest.param(range(0), marks=pytest.mark.long)], ids=["in the middle", "at the end"]
)
def test_a_corrupt_batch_stops_its_topic(kafka, lake, pipeline, topic, after):
    kafka.produce(topic, rows(range(10)))
    (segment,) = (kafka.data / f"{topic}-0").glob("*.log")
    kafka.produce(topic, rows(range(10, 20)))
    last_byte = segment.stat().st_size - 1
    kafka.produce(topic, rows(after))
    with segment.open("r+b") as file:
        file.seek(last_byte)
        file.write(b"\xff")

    member = pipeline.start()
    reason = wait_for_stop(member, topic, "corrupt")

    assert "offsets 10 to 19 of partition 0" in reason
    assert landed(lake) == list(range(10))
    take_way_out(member, reason)
    kafka.produce(topic, rows([30]))
    wait_for_rows(lake, [*range(10), *after, 30])
    audit(pipeline)


def test_a_deleted_state_stops_a_member_and_the_next_one(kafka, hdfs, lake, pipeline, topic):
    kafka.produce(topic, rows(range(10)))
    member = pipeline.start()
    wait_until(lambda: kafka.group_offsets(pipeline.name, topic) == {0: 10}, "the commit")

    hdfs.call("DELETE", f"{lake.path}/_state", "DELETE", recursive="true")
    kafka.produce(topic, rows(range(10, 20)))

    member.wait_until(lambda: "no commit log" in member.get("/readyz").text, "a stop", 40)
    member.stop()
    member = pipeline.start()
    reason = wait_for_stop(member, topic, "state")
    assert "offset 10 of partition 0" in reason
    assert landed(lake) == list(range(10))
    take_way_out(member, reason)
    wait_for_rows(lake, range(20))
    audit(pipeline)


@pytest.mark.long
def test_a_running_member_goes_on_after_its_state_is_replaced(kafka, hdfs, lake, pipeline, topic):
    kafka.produce(topic, rows(range(10)))
    member = pipeline.start()
    wait_until(lambda: kafka.group_offsets(pipeline.name, topic) == {0: 10}, "the commit")
    hdfs.call("DELETE", f"{lake.path}/_state", "DELETE", recursive="true")
    member.wait_until(lambda: "no commit log" in member.get("/readyz").text, "a stop", 40)

    take_way_out(member, member.get("/readyz").text)
    kafka.produce(topic, rows(range(10, 20)))

    wait_for_rows(lake, range(20))
    assert re.search(rf"{topic}\s+10\s", audit(pipeline))


def test_compaction_and_aborted_transactions_raise_no_alarm(kafka, lake, pipeline):
    config = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = kafka.create_topic(config=config)
    pipeline.stream(topic, "records", table="rows")
    kafka.produce(topic, [Record(b'{"id":-1}', b"first")])
    pipeline.run_until_end()
    kafka.produce(topic, (Record(value, b"same") for value in rows(range(100))))
    kafka.produce(topic, [Record(b'{"id":100}', b"last", timestamp_ms=int(time.time() + 60) * 1000)])
    log = kafka.data / f"{topic}-0"
    wait_until(lambda: list(log.glob("*.log.deleted")), "compaction")
    producer = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": topic, "log_level": 3})
    producer.init_transactions(30)
    for id in range(101, 105):
        producer.begin_transaction()
        producer.produce(topic, rows([id])[0], str(id))
        producer.flush(30)
        producer.commit_transaction(30) if id % 2 else producer.abort_transaction(30)

    member = pipeline.start()
    wait_until(lambda: kafka.group_offsets(pipeline.name, topic) == kafka.end_offsets(topic), "the end")

    assert landed(lake) == [-1, 99, 100, 101, 103]
    assert member.get("/readyz").ok and member.metric("lakefeed_errors_total") == 0
    audit(pipeline)


def test_audit_names_the_ranges_of_a_removed_and_a_doubled_file(kafka, hdfs, lake, pipeline, topic):
    files = []
    for batch in (rows(range(10)), rows(range(10, 20)), [b"broken", *rows(range(21, 30))]):
        kafka.produce(topic, batch)
        pipeline.run_until_end()
        files += set(lake.files("rows")) - set(files)
    assert re.search(rf"{topic}\s+29\s+1\s+0\s+0\s+0", audit(pipeline))

    hdfs.rename(files[2], f"{lake.path}/rows/compacted.avro")
    audit(pipeline)
    hdfs.call("DELETE", files[0], "DELETE")
    hdfs.write(files[1].replace(".avro", "-copy.avro"), hdfs.read(files[1]))

    report = audit(pipeline, code=1)
    assert f"{topic}, partition 0, missing: 0 to 9\n" in report
    assert f"{topic}, partition 0, doubled: 10 to 19\n" in report


def test_audit_since_leaves_out_an_expired_day(kafka, hdfs, lake, pipeline, topic):
    day = 86_400_000
    kafka.produce(
        topic, (Record(value, timestamp_ms=(19_000 + n // 5) * day) for n, value in enumerate(rows(range(10))))
    )
    pipeline.run_until_end()

    hdfs.call("DELETE", f"{lake.path}/rows/dt=2022-01-08", "DELETE", recursive="true")

    assert "missing: 0 to 4" in audit(pipeline, code=1)
    audit(pipeline, "--since", "2022-01-09T00:00:00Z")


def test_offsets_starts_a_topic_at_a_time(kafka, lake, pipeline, topic):
    march_1, day = 1_709_251_200_000, 86_400_000
    kafka.produce(topic, [Record(row, timestamp_ms=march_1 + id * day) for id, row in enumerate(rows(range(5)))])
    lakefeed("offsets", "-c", pipeline.file(), "--to", "2024-03-03", "--yes")
    pipeline.run_until_end()
    assert landed(lake) == [2, 3, 4]


@pytest.mark.long
def test_a_table_over_its_quota_holds_up_no_other(kafka, hdfs, lake, pipeline, topic):
    other = kafka.create_topic()
    pipeline.stream(other, "records", table="other")
    hdfs.call("PUT", f"{lake.path}/rows", "MKDIRS")
    hdfs.call("PUT", f"{lake.path}/rows", "SETQUOTA", namespacequota=1)
    kafka.produce(topic, rows(range(100_000)))
    member = pipeline.start()
    member.wait_until(lambda: "quota" in member.get("/readyz").text, "the reason", 40)

    kafka.produce(other, rows(range(3)))
    wait_for_rows(lake, range(3), "other")

    hdfs.call("PUT", f"{lake.path}/rows", "SETQUOTA", namespacequota=-1)
    wait_until(lambda: kafka.group_offsets(pipeline.name, topic) == {0: 100_000}, "the rest")
    assert landed(lake) == list(range(100_000))
