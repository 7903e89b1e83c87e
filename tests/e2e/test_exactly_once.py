"""Every message lands once, whatever happens to the members."""

import json
import random
import time

import pytest

from harness.process import wait_until
from harness.producers import ENCODINGS


def wait_for_owners(kafka, pipeline, count):
    def settled():
        members = kafka.group_members(pipeline.name)
        return len(members) == count and all(members.values())

    wait_until(settled, f"{count} members that own partitions")


@pytest.mark.parametrize("format", ["avro", "json"])
def test_a_million_messages_land_once_though_a_member_is_killed(kafka, pipeline, feed, format):
    feeds = [feed(encoding, format=format) for encoding in ENCODINGS if not encoding.startswith("qlik")]
    survivor, victim = pipeline.start(), pipeline.start()
    wait_for_owners(kafka, pipeline, 2)

    for round in range(4):
        for each in feeds:
            each.send(50_000)
        if round in (0, 2):
            wait_until(lambda: victim.metric("lakefeed_rows_total"), "the victim to be at work")
            feeds[0].send(1000)
            victim.kill()
            victim.start()
    for each in feeds:
        each.wait_committed(seconds=120)

    assert [survivor.stop(), victim.stop()] == [0, 0]
    assert sum(each.count for each in feeds) >= 1_000_000
    for each in feeds:
        each.check()


def test_a_member_killed_at_random_moments_loses_and_doubles_nothing(pipeline, feed):
    orders = feed(roll={"size": "64KiB", "age": "1s"})
    # A static member takes its partitions back without waiting for its old session to expire.
    pipeline.settings["kafka"]["properties"]["group.instance.id"] = "only"
    rng = random.Random(2)
    for _ in range(10):
        orders.send(10_000)
        member = pipeline.start()
        member.wait_until(lambda m=member: m.metric("lakefeed_rows_total"), "the first rows")
        time.sleep(rng.random() / 4)
        member.kill()

    pipeline.run_until_end()
    orders.check()


def test_a_member_that_wakes_after_losing_its_partitions_doubles_nothing(kafka, pipeline, feed):
    orders = feed(roll={"age": "5s"})
    sleeper = pipeline.start()
    orders.send(2000)
    sleeper.wait_until(lambda: sleeper.metric("lakefeed_messages_total") == 2000, "the messages to be read")

    with sleeper.frozen():
        other = pipeline.start()
        orders.send(2000)
        orders.wait_committed()
    wait_for_owners(kafka, pipeline, 2)
    orders.send(2000)
    orders.wait_committed()

    assert [sleeper.stop(), other.stop()] == [0, 0]
    orders.check()


def test_a_rebalance_commits_before_giving_up_partitions(kafka, pipeline, feed):
    orders = feed(roll={"age": "1h"})
    orders.send(4000)
    first = pipeline.start()
    first.wait_until(lambda: first.metric("lakefeed_messages_total") == 4000, "the messages to be read")

    second = pipeline.start()
    wait_for_owners(kafka, pipeline, 2)
    wait_until(lambda: orders.committed() >= 2000, "the revoked partitions to be committed")
    orders.send(400)
    second.wait_until(lambda: second.metric("lakefeed_messages_total") >= 200, "the new messages")

    assert second.metric("lakefeed_messages_total") == 200
    first.wait_until(lambda: first.metric("lakefeed_messages_total") == 4200, "the new messages")
    assert [second.stop(), first.stop()] == [0, 0]
    orders.check()


def test_members_that_come_and_go_under_load_double_nothing(kafka, pipeline, feed):
    orders = feed(partitions=6)
    members = [pipeline.start()]
    for _ in range(4):
        members.append(pipeline.start())
        orders.send(20_000)
        wait_for_owners(kafka, pipeline, 2)
        orders.send(20_000)
        assert members.pop(0).stop() == 0
    orders.wait_committed()
    orders.check()


def test_sigterm_commits_and_leaves_the_group(kafka, pipeline, feed):
    pipeline.settings["kafka"]["properties"]["session.timeout.ms"] = "120000"
    orders = feed(roll={"age": "1h"})
    orders.send(1000)
    member = pipeline.start()
    member.wait_until(lambda: member.metric("lakefeed_messages_total") == 1000, "the messages to be read")
    assert orders.lake.files(orders.table) == []
    assert orders.committed() == 0

    assert member.stop() == 0
    orders.check()
    assert kafka.group_offsets(pipeline.name, orders.topic) == kafka.end_offsets(orders.topic)
    wait_until(lambda: not kafka.group_members(pipeline.name), "the group to be empty", 20)


def test_moving_the_files_away_replays_nothing(hdfs, lake, pipeline, feed):
    orders = feed()
    orders.send(5000)
    pipeline.run_until_end()
    hdfs.rename(f"{lake.path}/{orders.table}", f"{lake.path}/archive")

    pipeline.run_until_end()
    assert lake.files(orders.table) == []
    orders.check("archive")

    orders.send(1)
    pipeline.run_until_end()
    assert [(row["meta_partition"], row["meta_offset"]) for row in lake.rows(orders.table)] == [(0, 1250)]


def test_the_lake_and_not_the_group_says_where_to_resume(kafka, pipeline, feed):
    orders = feed()
    orders.send(400)
    pipeline.run_until_end()
    orders.send(400)
    kafka.set_group_offsets(pipeline.name, orders.topic, {0: 0, 1: 50, 2: 150, 3: 200})

    pipeline.run_until_end()
    orders.check()
    assert orders.committed() == 800


def test_start_up_makes_as_many_storage_calls_with_ten_thousand_files_as_with_ten(kafka, hdfs, lake, pipeline):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="events", partition_by=["shard"], roll={"age": "1h"})

    def start_up_calls(shards):
        kafka.produce(topic, (json.dumps({"shard": shard}).encode() for shard in shards))
        pipeline.run_until_end()
        # The first restart may still tidy up after the run before it.
        pipeline.run_until_end()
        before = len(hdfs.rpc_calls(lake.path))
        pipeline.run_until_end()
        assert hdfs.count_files(f"{lake.path}/events") == shards.stop
        return sorted(hdfs.rpc_calls(lake.path)[before:])

    with_ten = start_up_calls(range(10))
    assert with_ten
    assert start_up_calls(range(10, 10_000)) == with_ten
