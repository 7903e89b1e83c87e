"""A partition on two brokers, which go offline and lose messages in a real unclean election."""

import contextlib
import json
import shlex

from confluent_kafka.cimpl import NewTopic

from e2e.test_stops import audit, configure, landed, rows, take_way_out, wait_for_rows, wait_for_stop, way_out
from harness.kafka import Kafka, Record
from harness.lakefeed import Pipeline, lakefeed
from harness.process import unique, wait_until

QUICK_ELECTIONS = {"broker.heartbeat.interval.ms": 500, "unclean.leader.election.interval.ms": 500}


def test_an_unclean_election_pauses_the_topic_across_restarts(tmp_path, lake):
    with contextlib.ExitStack() as stack:
        # The first node stays up: it is the controller and the group's coordinator, and has partition 1.
        kafka = stack.enter_context(contextlib.closing(Kafka(tmp_path, more=QUICK_ELECTIONS)))
        kafka.wait_ready()
        pipeline = stack.enter_context(contextlib.closing(Pipeline(tmp_path, kafka.brokers, lake.url)))
        topic = unique("topic")
        pipeline.stream(topic, "records", table="rows")
        kafka.set_group_offsets("first", kafka.create_topic(), {0: 0})
        leader, follower = kafka.start_broker(2), kafka.start_broker(3)
        for broker in (leader, follower):
            stack.callback(broker.kill)
        for broker in (leader, follower):
            broker.wait_until(lambda: "Kafka Server started" in broker.output(), "a broker to start")  # noqa: B023

        def await_partition(**expected):
            def holds():
                found = kafka.admin.list_topics(timeout=30).topics.get(topic)
                return found and all(getattr(found.partitions[0], key) == expected[key] for key in expected)

            wait_until(holds, f"partition 0 to have {expected}", 240)

        def produce(partition, ids):
            kafka.produce(topic, [Record(row, partition=partition) for row in rows(ids)])

        # Every partition of a topic has as many replicas.
        new = NewTopic(topic, 2, replica_assignment=[[2, 3], [1, 2]])
        wait_until(lambda: not kafka.admin.create_topics([new])[topic].exception(), "the topic")
        await_partition(leader=2, isrs=[2, 3])
        produce(0, range(50))
        follower.stop()
        await_partition(isrs=[2])
        produce(0, range(50, 100))
        pipeline.run_until_end()
        running = pipeline.start()
        running.wait_ready()
        leader.stop()
        await_partition(leader=-1)

        # A member that starts while one partition is offline lands the other.
        running.stop()
        running.start()
        produce(1, range(100, 110))
        wait_for_rows(lake, range(110))
        running.wait_until(lambda: "partition 0 is offline" in running.get("/readyz").text, "the reason", 40)
        assert running.samples("lakefeed_lag_messages", partition="1")
        assert "offline" in json.loads(lakefeed("status", "-c", pipeline.file(), "--json").stdout)[0]["problem"]

        with running.frozen():
            configure(kafka, topic, "unclean.leader.election.enable", "true")
            follower.start()
            await_partition(leader=3)
            produce(0, range(110, 190))
            lost = "lost offsets 50 to 99 of partition 0"
            assert lost in audit(pipeline, code=1)
        assert lost in wait_for_stop(running, topic, "recreated")
        running.stop()

        assert shlex.split(way_out(pipeline.run_until_end(code=1).stderr))[-4:] == ["--partition", "0", "--to", "50"]
        member = pipeline.start()
        reason = wait_for_stop(member, topic, "recreated")
        assert landed(lake) == list(range(110))
        take_way_out(member, reason)
        wait_for_rows(lake, range(190))
        audit(pipeline)
