"""An outage is not bad data: members wait, stay in their group, and go on unaided."""

import time

import pytest

from harness.lakefeed import lakefeed
from harness.process import unique, wait_until


@pytest.mark.parametrize("status", [401, 429, 500, 503])
def test_a_failing_registry_holds_up_only_its_topic(registry, lake, pipeline, feed, status):
    framed, plain = feed("debezium-avro"), feed("odata-json")
    framed.send(1000)
    with registry.failing(status):
        pipeline.start()
        wait_until(lambda: len(registry.requests) >= 2, "a second attempt")
        plain.send(1000)
        plain.wait_committed()
        assert framed.committed() == 0

    framed.wait_committed()
    framed.check()
    assert lake.rows("dead_letters") == []


def test_a_stalled_registry_holds_up_only_its_topic(registry, lake, pipeline, feed):
    framed, plain = feed("debezium-avro"), feed("odata-json")
    framed.send(1000)
    with registry.stalled():
        member = pipeline.start()
        wait_until(lambda: registry.requests, "the first request")
        plain.send(1000)
        plain.wait_committed()
        assert member.get("/healthz").ok

    framed.wait_committed()
    framed.check()
    assert lake.rows("dead_letters") == []


@pytest.mark.parametrize("node", ["namenode", "datanode"])
def test_a_frozen_hdfs_pauses_consumption_and_costs_no_membership(kafka, hdfs, pipeline, feed, node):
    pipeline.settings["kafka"]["properties"]["max.poll.interval.ms"] = "6000"
    orders = feed(format="json", roll={"size": "4MiB", "age": "1s"})
    member = pipeline.start()
    orders.send(100)
    orders.wait_committed()
    members = kafka.group_members(pipeline.name)

    with getattr(hdfs, node).frozen():
        orders.send(60_000)
        # Twice what the group would allow a member that had stopped polling.
        time.sleep(12)
        assert kafka.group_members(pipeline.name) == members
        assert member.metric("lakefeed_messages_total") < orders.count
        assert orders.committed() == 100
        assert member.get("/healthz").ok

    orders.wait_committed(seconds=180)
    assert kafka.group_members(pipeline.name) == members
    orders.check()


@pytest.mark.parametrize("server", ["namenode", "datanode", "broker"])
def test_commits_resume_after_a_server_is_killed_and_restarted(kafka, hdfs, pipeline, feed, server):
    process = kafka.process if server == "broker" else getattr(hdfs, server)
    orders = feed()
    member = pipeline.start()
    orders.send(1000)
    orders.wait_committed()

    orders.send(50_000)
    process.kill()
    try:
        time.sleep(3)
    finally:
        process.start()
        kafka.wait_ready()
        hdfs.wait_ready()
    orders.send(1000)

    orders.wait_committed(seconds=180)
    member.wait_ready()
    orders.check()


def test_writes_to_a_dead_datanode_leave_no_reservation_and_no_file(kafka, hdfs, lake, pipeline):
    topics = [kafka.create_topic() for _ in range(10)]
    for topic in topics:
        pipeline.stream(topic, "records", table=topic)
    member = pipeline.start()

    def send(number):
        for topic in topics:
            kafka.produce(topic, [b'{"n": %d}' % number])

    def wait_for_rows(count):
        member.wait_until(lambda: member.metric("lakefeed_rows_total") == count * len(topics), "a commit on each topic")

    send(1)
    wait_for_rows(1)
    reserved = hdfs.reserved_blocks()
    hdfs.datanode.kill()
    try:
        calls = len(hdfs.rpc_calls(lake.path))
        send(2)
        attempts = 2 * len(topics)
        member.wait_until(lambda: hdfs.rpc_calls(lake.path)[calls:].count("create") > attempts, "repeated writes")
        lakefeed("convert", "--input", "records", "-", "--lake", lake.url, "--table", "new", stdin="{}", code=69)
        assert hdfs.call("GET", f"{lake.path}/_state/loads", "LISTSTATUS").json()["FileStatuses"]["FileStatus"] == []
        wait_until(lambda: hdfs.reserved_blocks() <= reserved, "the failed blocks to be abandoned", 30)
    finally:
        hdfs.datanode.start()

    wait_for_rows(2)
    hdfs.write(f"{lake.path}-other", b"another client's file")
    assert all(sorted(row["n"] for row in lake.rows(topic)) == [1, 2] for topic in topics)
    assert member.stop() == 0
    assert [file for file, size in hdfs.sizes(f"{lake.path}/_state").items() if not size and "/head/" not in file] == []


def test_twenty_topics_back_off_while_the_only_datanode_is_down(kafka, hdfs, lake, pipeline):
    prefix = unique("many")
    topics = kafka.create_topics(prefix, 20)
    pipeline.stream(f"{prefix}_*", "records")
    kafka.produce_to_many({topic: [b'{"n": 1}'] for topic in topics})
    member = pipeline.start()
    member.wait_until(lambda: member.metric("lakefeed_rows_total") == len(topics), "a commit on each topic")
    reserved = hdfs.reserved_blocks()

    hdfs.datanode.kill()
    try:
        start, before = time.monotonic(), len(hdfs.rpc_calls(lake.path))
        kafka.produce_to_many({topic: [b'{"n": 2}'] for topic in topics})
        member.wait_until(lambda: member.metric("lakefeed_waiting", cause="lake"), "the outage to show")
        time.sleep(max(0, start + 20 - time.monotonic()))
        calls, seconds = len(hdfs.rpc_calls(lake.path)) - before, time.monotonic() - start
        wait_until(lambda: hdfs.reserved_blocks() <= reserved, "the failed blocks to be abandoned", 30)
    finally:
        hdfs.datanode.start()

    print(f"{calls} NameNode calls in {seconds:.0f} s")
    member.wait_until(lambda: member.metric("lakefeed_rows_total") == 2 * len(topics), "the commits to resume")
    # A slow machine makes fewer calls, never more. Without a pause between attempts a topic makes over fifty a second.
    assert 0 < calls < 5 * len(topics) * seconds
