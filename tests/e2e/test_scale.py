"""Many days, topics, commits and starts, with the default memory budget."""

import json
import os
import statistics
import time

import psutil
import pytest
from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from e2e.costs import MEBIBYTE, cost_so_far
from harness.kafka import Record
from harness.lakefeed import lakefeed
from harness.process import unique, wait_until

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]
DAY = 86_400_000
# The whole process: 32 MiB of open files, and what Kafka's client, uploads and the program itself take.
MOST_MEMORY = 256 * MEBIBYTE


def message(id):
    return json.dumps({"id": id, "text": os.urandom(200).hex()}).encode()


def land(member, count):
    """Returns the member's peak memory."""
    start = time.monotonic()
    wait_until(lambda: member.metric("lakefeed_rows_total") >= count, f"{count} rows", 1500, pause=2)
    peak, files = cost_so_far(member).peak, member.metric("lakefeed_files_total")
    print(f"{count} rows in {files:.0f} files, {time.monotonic() - start:.0f} s, peak {peak / MEBIBYTE:.0f} MiB")
    assert member.metric("lakefeed_paused") == 0
    assert member.stop() == 0
    return peak


def timed(*args):
    """Returns a command's seconds and its output."""
    start = time.monotonic()
    output = lakefeed(*args).stdout
    return time.monotonic() - start, output


def test_a_snapshot_over_five_thousand_days(kafka, lake, pipeline):
    count, topic = 1_000_000, kafka.create_topic(partitions=4)
    kafka.produce(topic, (Record(message(id), timestamp_ms=(10_000 + id * 7 % 5000) * DAY) for id in range(count)))
    pipeline.stream(topic, "records", table="rows", roll={"age": "1m"})

    peak = land(pipeline.start(), count)

    assert len({file.split("/")[-2] for file in lake.files("rows")}) == 5000
    assert sorted(row["id"] for row in lake.scan("rows")) == list(range(count))
    assert peak < MOST_MEMORY


def test_five_hundred_topics_on_one_member(kafka, lake, pipeline):
    prefix, each = unique("many"), 2000
    topics = [f"{prefix}_{n}" for n in range(500)]
    for created in kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics]).values():
        created.result()
    producer = Producer({"bootstrap.servers": kafka.brokers, "enable.idempotence": True, "linger.ms": 50})
    for topic in topics:
        for id in range(each):
            producer.produce(topic, message(id))
        if len(producer) > 50_000:
            producer.flush(120)
    assert producer.flush(120) == 0
    pipeline.stream(f"{prefix}_*", "records", roll={"age": "1m"})

    peak = land(pipeline.start(), len(topics) * each)

    for topic in topics:
        assert sorted(row["id"] for row in lake.scan(topic)) == list(range(each))
    assert peak < MOST_MEMORY


def test_two_hundred_quiet_topics_that_each_had_a_large_message(kafka, lake, pipeline):
    prefix, each = unique("quiet"), 20_000
    topics = kafka.create_topics(prefix, 200)
    rows = [{"id": str(id), "a": "1", "b": "2", "c": "3"} for id in range(each)]

    def change(table):
        fields = {"type": "INSERT", "database": "shop", "table": table, "es": 1_709_287_200_000, "data": rows}
        return json.dumps(fields, separators=(",", ":")).encode()

    assert len(change(topics[0])) > 750_000
    kafka.produce_to_many({topic: [change(topic)] for topic in topics})
    pipeline.stream(f"{prefix}_*", "canal", table="{table}", roll={"age": "1h"})
    member = pipeline.start()
    process = psutil.Process(member.child.pid)

    member.wait_until(lambda: member.metric("lakefeed_messages_total") == len(topics), "every message to be read")
    # Free memory goes back to the system every five seconds. The rows are all still in open files.
    time.sleep(12)
    quiet, peak = process.memory_info().rss, cost_so_far(member).peak
    print(f"{len(topics)} quiet topics hold {quiet / MEBIBYTE:.0f} MiB, after a peak of {peak / MEBIBYTE:.0f} MiB")

    assert member.stop() == 0
    statuses = json.loads(lakefeed("status", "-c", pipeline.file(), "--json").stdout)
    assert [status["rows"] for status in statuses] == [each] * len(topics)
    assert [int(row["id"]) for row in lake.scan(topics[-1])] == list(range(each))
    assert quiet < MOST_MEMORY
    # The limit in config/kubernetes.yml.
    assert peak < 1024 * MEBIBYTE


def test_audit_and_check_of_five_hundred_small_topics(kafka, pipeline):
    prefix, each = unique("small"), 10
    topics = kafka.create_topics(prefix, 500)
    kafka.produce_to_many({topic: map(message, range(each)) for topic in topics})
    pipeline.stream(f"{prefix}_*", "records")
    seconds = {}

    seconds["check before landing"], before = timed("check", "-c", pipeline.file())
    pipeline.run_until_end()
    seconds["check after landing"], after = timed("check", "-c", pipeline.file())
    seconds["audit"], audit = timed("audit", "-c", pipeline.file())
    print(f"{len(topics)} topics:", ", ".join(f"{name} {taken:.1f} s" for name, taken in seconds.items()))

    assert [output.count(f": {each} messages read, 0 rejected") for output in (before, after)] == [len(topics)] * 2
    assert [line.split() for line in audit.splitlines()[1:]] == [[it, str(each), *"0000"] for it in sorted(topics)]
    assert max(seconds.values()) < 20


def test_fifty_demos_in_a_row(tmp_path):
    runs = [timed("demo", "--lake", tmp_path / str(number)) for number in range(50)]

    seconds = [taken for taken, _ in runs]
    print(f"{len(runs)} demos: {statistics.median(seconds):.1f} s at the median, {max(seconds):.1f} s at most")
    assert all("Teapot" in output for _, output in runs)
    assert max(seconds) < 5


def test_memory_sockets_and_state_stay_flat_over_ten_thousand_commits(kafka, hdfs, lake, pipeline):
    topics = [kafka.create_topic() for _ in range(10)]
    for topic in topics:
        pipeline.stream(topic, "records", roll={"age": "10ms"})
    member = pipeline.start()
    process, producer = psutil.Process(member.child.pid), Producer({"bootstrap.servers": kafka.brokers})

    def sample_at(commits):
        while member.metric("lakefeed_commits_total", outcome="committed") < commits:
            for _ in range(10):
                for topic in topics:
                    producer.produce(topic, message(0))
                time.sleep(0.1)
        # Between commits, so that no upload is counted.
        producer.flush(30)
        wait_until(lambda: all(kafka.group_offsets(pipeline.name, t) == kafka.end_offsets(t) for t in topics), "rest")
        state = hdfs.call("GET", f"{lake.path}/_state", "GETCONTENTSUMMARY").json()["ContentSummary"]
        sample = {
            "memory": process.memory_info().rss / MEBIBYTE,
            "sockets": len(process.net_connections()),
            "descriptors": process.num_fds(),
            "state entries": state["fileCount"] + state["directoryCount"],
            "state bytes": state["length"],
        }
        print(time.strftime("%T"), commits, sample, flush=True)
        return sample

    # The allocator's stock of free memory takes some thousands of commits to settle.
    first, *later = [sample_at(commits) for commits in range(5000, 15_001, 1000)]

    # Each log keeps 8 to 16 manifests.
    slack = {"memory": 8, "sockets": 4, "descriptors": 4, "state entries": 8 * len(topics), "state bytes": 64 << 10}
    for name, allowed in slack.items():
        assert max(sample[name] for sample in later) <= first[name] + allowed, name
