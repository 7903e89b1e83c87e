"""Steady load on three members, the faults that they must live through, and the proof that nothing went amiss."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import requests
from confluent_kafka import KafkaError, KafkaException, Producer

from harness.hdfs_ha import HaHdfs
from harness.kafka import Kafka
from harness.lake import Lake
from harness.lakefeed import Pipeline
from harness.process import unique, wait_until
from harness.registry import Registry

PARTITIONS = 6
MEMBERS = 3
GROUP_TIMEOUT = 10
# Writes under way hold some, and each member that is killed leaves those that it had.
MOST_RESERVED_BLOCKS = 30
# Message n goes to the table `TABLES[n % 2]`, and holds n as its id.
TABLES = ("changes", "events")
CHANGE = (
    b'{"before":null,"after":{"id":"%09d"},"source":{"connector":"postgresql","db":"shop","schema":"public",'
    b'"table":"changes","ts_ms":%d,"lsn":%d},"op":"c"}'
)

Fault = Callable[[], AbstractContextManager[object]]


class Background(threading.Thread):
    """Repeats `step` until `finish`, which raises what the step has raised."""

    def __init__(self, step: Callable[[], None], pause: float) -> None:
        super().__init__(daemon=True)
        self.step, self.pause, self.stopping = step, pause, threading.Event()
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            while not self.stopping.wait(self.pause):
                self.step()
        except Exception as error:
            self.error = error

    def finish(self) -> None:
        self.stopping.set()
        self.join()
        if self.error:
            raise self.error


class Load:
    """Numbered messages at a steady rate: Debezium's JSON on one topic, and registry Avro on the other."""

    def __init__(self, kafka: Kafka, registry: Registry, rate: int) -> None:
        self.registry, self.rate, self.sent, self.started = registry, rate, 0, time.monotonic()
        self.topics = [kafka.create_topic(table, PARTITIONS) for table in TABLES]
        self.errors: list[KafkaError] = []
        self.versions = 0
        self.use_new_schema()
        settings = {"enable.idempotence": True, "compression.type": "lz4", "linger.ms": 200, "log_level": 0}
        outages = {"message.timeout.ms": 0, "queue.buffering.max.messages": 0, "reconnect.backoff.max.ms": 500}
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: self.errors.append(error)}
        self.producer = Producer({"bootstrap.servers": kafka.brokers, **settings, **outages, **reports})

    def use_new_schema(self) -> None:
        """A member asks the registry only for a schema that it has not seen."""
        self.versions += 1
        fields = [{"name": "id", "type": "string"}]
        schema = {"type": "record", "name": "Event", "doc": f"Version {self.versions}", "fields": fields}
        self.avro_prefix = self.registry.serializer("events-value", schema)({"id": "0" * 9})[:-9]

    def keep_up(self) -> None:
        self.send_until(int((time.monotonic() - self.started) * self.rate))

    def send_until(self, count: int) -> None:
        produce, (changes, events), now = self.producer.produce, self.topics, int(time.time() * 1000)
        while self.sent < count:
            n = self.sent
            produce(changes, CHANGE % (n, now, n), None, n // 2 % PARTITIONS)
            produce(events, b"%b%09d" % (self.avro_prefix, n + 1), None, n // 2 % PARTITIONS)
            self.sent += 2
        self.producer.poll(0)


class Ordeal:
    def __init__(self, kafka: Kafka, registry: Registry, lake: Lake, pipeline: Pipeline, rate: int, seed: int) -> None:
        assert isinstance(lake.hdfs, HaHdfs)
        self.kafka, self.registry, self.lake, self.hdfs, self.pipeline = kafka, registry, lake, lake.hdfs, pipeline
        self.random, self.load = random.Random(seed), Load(kafka, registry, rate)
        pipeline.settings["kafka"]["properties"] = {"session.timeout.ms": str(GROUP_TIMEOUT * 1000)}
        pipeline.settings["lake"]["hdfs"] = {"conf_dir": str(self.hdfs.conf)}
        pipeline.settings["registry"] = {"url": registry.url}
        for topic, table, input in zip(self.load.topics, TABLES, ("debezium", "records"), strict=True):
            pipeline.stream(topic, input, table=table, roll={"age": "5s"})
        self.members = [pipeline.start() for _ in range(MEMBERS)]
        self.sizes_seen: dict[str, set[int]] = {}
        self.listings = 0
        self.producing, self.listing = Background(self.load.keep_up, 0.1), Background(self._list_tables, 0.5)

    def close(self) -> None:
        self.producing.stopping.set()
        self.listing.stopping.set()

    def layers(self) -> list[list[Fault]]:
        """Faults of different layers can hold at once. Each has healed when its context ends."""
        return [
            [self.member_killed, self.member_frozen, self.member_stopped, self.member_added],
            [
                *(self.datanode_killed, self.datanode_frozen, self.namenode_killed, self.namenode_frozen),
                *(self.namenode_failover, self.safe_mode, self.space_quota, self.name_quota),
            ],
            # A broker is slow to start, so it takes fewer turns.
            [self.broker_killed, *[self.registry_failing, self.registry_stalled] * 2],
        ]

    def seconds_to_resume(self, patience: float = 180) -> float:
        """Until every partition has committed a message that was produced after this call."""
        start, produced = time.monotonic(), self.load.sent // 2 // PARTITIONS + 1
        self._wait_for_offsets(lambda _: produced + 1, patience)
        return time.monotonic() - start

    def check_room_for_others(self) -> int:
        """Another client writes at its first attempt. Returns what `check_reservations` does."""
        # The DataNode that takes this call writes with Hadoop's own client, which asks for room for a block of 128 MiB.
        self.hdfs.write(f"/{unique('other')}", b"another client's file")
        return self.check_reservations()

    def check_reservations(self) -> int:
        """Returns how many blocks the NameNode holds room for on one DataNode."""
        reserved = self.hdfs.reserved_blocks()
        assert reserved <= MOST_RESERVED_BLOCKS
        return reserved

    def finish(self, at_least: int) -> int:
        """Lands all that is left, checks the lake, and returns the number of messages."""
        self.producing.finish()
        self.load.send_until(at_least)
        assert self.load.producer.flush(120) == 0 and not self.load.errors
        pairs = self.load.sent // 2
        self._wait_for_offsets(lambda partition: len(range(partition, pairs, PARTITIONS)), 300)
        self.listing.finish()
        assert [member.stop() for member in self.members] == [0] * MEMBERS

        final = self._sizes()
        assert {path: sizes for path, sizes in self.sizes_seen.items() if sizes != {final.get(path)}} == {}
        assert self.lake.files("dead_letters") == []
        landed = bytearray(self.load.sent)
        for parity, table in enumerate(TABLES):
            for row in self.lake.scan(table):
                n = int(row["id"])
                assert n == (row["meta_offset"] * PARTITIONS + row["meta_partition"]) * 2 + parity
                landed[n] += 1
        assert {"lost": landed.count(0), "once": landed.count(1)} == {"lost": 0, "once": len(landed)}
        return len(landed)

    @contextlib.contextmanager
    def member_killed(self) -> Iterator[None]:
        member = self.random.choice(self.members)
        member.kill()
        yield
        member.start()

    @contextlib.contextmanager
    def member_frozen(self) -> Iterator[None]:
        with self.random.choice(self.members).frozen():
            past_the_timeout = time.monotonic() + GROUP_TIMEOUT + 3
            yield
            time.sleep(max(0, past_the_timeout - time.monotonic()))

    @contextlib.contextmanager
    def member_stopped(self) -> Iterator[None]:
        member = self.random.choice(self.members)
        member.child.terminate()
        yield
        member.child.wait(60)
        member.start()

    @contextlib.contextmanager
    def member_added(self) -> Iterator[None]:
        member = self.pipeline.start()
        yield
        member.stop()

    @contextlib.contextmanager
    def datanode_killed(self) -> Iterator[None]:
        datanode = self.random.choice(self.hdfs.datanodes)
        datanode.kill()
        yield
        self.hdfs.restart_datanode(datanode)

    def datanode_frozen(self) -> AbstractContextManager[None]:
        return self.random.choice(self.hdfs.datanodes).frozen()

    @contextlib.contextmanager
    def namenode_killed(self) -> Iterator[None]:
        old = self.hdfs.active
        self.hdfs.wait_for_namenode(1 - old)
        self.hdfs.namenode.kill()
        yield
        self.hdfs.activate(1 - old)
        self.hdfs.namenodes[old].start()

    @contextlib.contextmanager
    def namenode_frozen(self) -> Iterator[None]:
        """The old one stays frozen while the members turn to the new one."""
        old = self.hdfs.active
        self.hdfs.wait_for_namenode(1 - old)
        with self.hdfs.namenode.frozen():
            yield
            self.hdfs.activate(1 - old)
            time.sleep(10)
            self.hdfs.namenodes[old].kill()
        self.hdfs.namenodes[old].start()

    @contextlib.contextmanager
    def namenode_failover(self) -> Iterator[None]:
        old = self.hdfs.active
        self.hdfs.wait_for_namenode(1 - old)
        self.hdfs.stand_by(old)
        yield
        self.hdfs.activate(1 - old)

    def safe_mode(self) -> AbstractContextManager[None]:
        return self.hdfs.safe_mode()

    def space_quota(self) -> AbstractContextManager[None]:
        return self._full_quota("storagespacequota")

    def name_quota(self) -> AbstractContextManager[None]:
        return self._full_quota("namespacequota")

    @contextlib.contextmanager
    def broker_killed(self) -> Iterator[None]:
        self.kafka.process.kill()
        yield
        self.kafka.process.start()
        self.kafka.wait_ready()

    @contextlib.contextmanager
    def registry_failing(self) -> Iterator[None]:
        with self.registry.failing(self.random.choice([429, 500, 503])):
            self.load.use_new_schema()
            yield

    @contextlib.contextmanager
    def registry_stalled(self) -> Iterator[None]:
        with self.registry.stalled():
            self.load.use_new_schema()
            yield

    @contextlib.contextmanager
    def _full_quota(self, kind: str) -> Iterator[None]:
        self.hdfs.call("PUT", self.lake.path, "SETQUOTA", None, **{kind: 1})
        yield
        self.hdfs.call("PUT", self.lake.path, "SETQUOTA", None, **{kind: -1})

    def _wait_for_offsets(self, least: Callable[[int], int], seconds: float) -> None:
        """The group learns of an offset only after its files are visible."""

        def reached() -> bool:
            assert [member.child.poll() for member in self.members] == [None] * MEMBERS, "a member has exited"
            try:
                offsets = [self.kafka.group_offsets(self.pipeline.name, topic) for topic in self.load.topics]
            except KafkaException:
                return False
            return all(found.get(p, 0) >= least(p) for found in offsets for p in range(PARTITIONS))

        wait_until(reached, "commits on every partition", seconds, pause=0.3)

    def _list_tables(self) -> None:
        with contextlib.suppress(OSError, requests.RequestException):
            for path, size in self._sizes().items():
                self.sizes_seen.setdefault(path, set()).add(size)
            self.listings += 1

    def _sizes(self) -> dict[str, int]:
        return {path: size for table in TABLES for path, size in self.hdfs.sizes(f"{self.lake.path}/{table}").items()}
