"""Three members under load, on HDFS with two NameNodes and three DataNodes, while things break."""

import contextlib
import itertools
import os
import statistics
import time
from collections import Counter

import pytest

from harness.hdfs_ha import HaHdfs
from harness.lake import Lake
from harness.lakefeed import Pipeline
from harness.ordeal import Ordeal

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]
RESUME_WITHIN = 20


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(HaHdfs(tmp_path_factory.mktemp("ha"))) as cluster:
        cluster.wait_ready()
        yield cluster


@pytest.fixture
def lake(cluster):
    return Lake(cluster)


@pytest.fixture
def ordeal(kafka, registry, lake, pipeline):
    with contextlib.closing(Ordeal(kafka, registry, lake, pipeline, rate=8_000, seed=1)) as ordeal:
        ordeal.seconds_to_resume()
        yield ordeal


def endure(ordeal, faults, seconds):
    """Holds the faults together, heals them, and returns how long commits took to resume."""
    with contextlib.ExitStack() as stack:
        for fault in faults:
            stack.enter_context(fault())
        time.sleep(seconds)
    resumed = ordeal.seconds_to_resume()
    figures = f"resumed in {resumed:.1f} s, {ordeal.check_room_for_others()} blocks reserved"
    print(time.strftime("%T"), *(fault.__name__ for fault in faults), figures, flush=True)
    return resumed


def shuffled_for_ever(items, random):
    while True:
        yield from random.sample(items, len(items))


def test_each_fault_alone(ordeal):
    waits = {fault.__name__: endure(ordeal, [fault], 6) for layer in ordeal.layers() for fault in dict.fromkeys(layer)}

    ordeal.finish(at_least=0)
    assert {name: wait for name, wait in waits.items() if wait > RESUME_WITHIN} == {}


def test_ten_million_messages_land_once_through_a_hundred_faults(ordeal):
    layers = [shuffled_for_ever(layer, ordeal.random) for layer in ordeal.layers()]
    rounds = list(itertools.islice(zip(*layers, strict=True), 34))

    waits = [endure(ordeal, faults, ordeal.random.uniform(3, 8)) for faults in rounds]

    messages = ordeal.finish(at_least=10_000_000)
    kinds = Counter(fault.__name__ for faults in rounds for fault in faults)
    print(f"{messages} messages, {len(ordeal.sizes_seen)} files, {ordeal.listings} listings, {kinds}")
    print(f"resumed in {statistics.median(waits):.1f} s at the median, {max(waits):.1f} s at most")
    assert kinds.total() >= 100
    assert ordeal.listings > 100
    assert max(waits) <= RESUME_WITHIN


@pytest.mark.parametrize("fault", ["datanode_frozen", "datanode_killed"])
def test_commits_go_on_while_one_datanode_of_three_is_out(ordeal, fault):
    """The NameNode goes on offering it for more than ten minutes."""
    with getattr(ordeal, fault)():
        waits = [ordeal.seconds_to_resume(patience=150) for _ in range(3)]
        reserved = ordeal.check_reservations()
    after = ordeal.check_room_for_others()
    print(f"{fault}: commits within {max(waits):.1f} s, {reserved} blocks reserved while it is out and {after} after")

    ordeal.finish(at_least=0)
    assert max(waits) <= RESUME_WITHIN


def test_an_erasure_coded_lake_takes_rows(tmp_path, kafka):
    topic, policy = kafka.create_topic(), "RS-3-2-1024k"
    kafka.produce(topic, (b'{"id": %d, "text": "%s"}' % (id, os.urandom(200).hex().encode()) for id in range(20_000)))
    with contextlib.closing(HaHdfs(tmp_path, datanodes=5)) as cluster:
        cluster.wait_ready()
        lake = Lake(cluster)
        cluster.call("PUT", lake.path, "MKDIRS")
        cluster.call("PUT", "/", "ENABLEECPOLICY", ecpolicy=policy)
        cluster.call("PUT", lake.path, "SETECPOLICY", ecpolicy=policy)
        pipeline = Pipeline(tmp_path, kafka.brokers, lake.url)
        pipeline.settings["lake"]["hdfs"] = {"conf_dir": str(cluster.conf)}
        pipeline.stream(topic, "records", table="rows", roll={"age": "1m"})

        pipeline.run_until_end()

        assert sorted(row["id"] for row in lake.scan("rows")) == list(range(20_000))
        assert cluster.call("GET", lake.files("rows")[0], "GETFILESTATUS").json()["FileStatus"]["ecPolicy"] == policy
