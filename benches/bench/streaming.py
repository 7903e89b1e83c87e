"""Kafka to HDFS: each engine drains the same topics, and what it wrote is read back."""

import contextlib
import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from bench.measure import Contender, Cost, Jvm, Result, announce, in_turns, run_process, start_up
from harness import java, orders
from harness.hdfs import Hdfs
from harness.kafka import Kafka
from harness.lake import Lake
from harness.lakefeed import Pipeline, binary
from harness.process import unique
from harness.producers import Messages
from harness.registry import Registry

PARTITIONS = 4
# A run over so few messages costs start-up and little else.
FEW = 100
TABLE = "orders"
# A directory under benches/java, and its main class. A new peer takes the same arguments and input as these.
PEERS = {"flink": "FlinkJob", "spark": "SparkJob"}


@dataclass
class Servers:
    directory: Path
    kafka: Kafka
    hdfs: Hdfs
    registry: Registry


@dataclass
class Topic:
    name: str
    count: int
    messages: Messages


class Engine(Protocol):
    warms_up: bool

    def drain(self, topic: Topic, format: str, lake: Lake) -> Cost: ...
    def close(self) -> None: ...


class Lakefeed:
    warms_up = False

    def __init__(self, servers: Servers) -> None:
        self.servers = servers

    def drain(self, topic: Topic, format: str, lake: Lake) -> Cost:
        pipeline = Pipeline(self.servers.directory, self.servers.kafka.brokers, lake.url)
        stream = {"topics": [topic.name], "input": topic.messages.input, "columns": topic.messages.columns}
        pipeline.settings |= {
            "kafka": {"brokers": self.servers.kafka.brokers},
            "registry": {"url": self.servers.registry.url},
            "stream": [stream | {"table": TABLE, "format": format}],
        }
        command: list[str | Path] = [binary(), "run", "-c", pipeline.file(), "--until-end"]
        return run_process(command, self.servers.directory / "lakefeed.log")

    def close(self) -> None:
        pass


class ConsumeOnly:
    warms_up = False

    def __init__(self, servers: Servers) -> None:
        self.servers = servers

    def drain(self, topic: Topic, format: str, lake: Lake) -> Cost:
        arguments = [self.servers.kafka.brokers, topic.name, str(PARTITIONS), str(topic.count)]
        return run_process([os.environ["CONSUME_ONLY_BIN"], *arguments], self.servers.directory / "consume.log")

    def close(self) -> None:
        pass


class Peer:
    warms_up = True

    def __init__(self, name: str, servers: Servers, encoding: str) -> None:
        cores = min(PARTITIONS, len(os.sched_getaffinity(0)))
        arguments = [servers.kafka.brokers, servers.registry.url, encoding, str(cores)]
        self.jvm = Jvm(name, PEERS[name], arguments, servers.directory / f"{name}.log", servers.hdfs.conf)

    def drain(self, topic: Topic, format: str, lake: Lake) -> Cost:
        return self.jvm.run(topic.name, format, f"{lake.url}/{TABLE}")

    def close(self) -> None:
        self.jvm.close()


@contextlib.contextmanager
def start_servers(parent: Path) -> Iterator[Servers]:
    directory = parent / unique("servers")
    for name in ("kafka", "hdfs"):
        (directory / name).mkdir(parents=True)
    with (
        contextlib.closing(Kafka(directory / "kafka", java.FULL_SPEED)) as kafka,
        contextlib.closing(Hdfs(directory / "hdfs", java.FULL_SPEED)) as hdfs,
        contextlib.closing(Registry()) as registry,
    ):
        kafka.wait_ready()
        hdfs.wait_ready()
        yield Servers(directory, kafka, hdfs, registry)


def compare(
    servers: Servers, encoding: str, formats: list[str], engines: list[str], count: int, runs: int
) -> Iterator[Result]:
    messages = Messages(encoding, servers.registry)
    full, few = (_fill(servers.kafka, messages, size) for size in (count, FEW))
    positions = []
    with contextlib.ExitStack() as stack:
        started = {name: stack.enter_context(contextlib.closing(_start(name, servers, encoding))) for name in engines}
        for format in formats:
            # The loop has no output, so once is enough.
            names = [name for name in engines if name != "consume" or format == formats[0]]
            measured = _measure([started[name] for name in names], servers.hdfs, full, few, format, runs)
            for name, (costs, lake) in zip(names, measured, strict=True):
                output = "nothing" if name == "consume" else format
                yield announce(Result("streaming", encoding, output, name, count - FEW, costs))
                if name != "consume":
                    rows = lake.scan(TABLE)
                    positions.append(orders.check_rows(rows, count, format, messages.tells_op, full.name, PARTITIONS))
                    if positions[-1] != positions[0]:
                        raise AssertionError(f"{name} gives position {positions[-1][0]}, not {positions[0][0]}")
                lake.delete()


def _measure(
    engines: list[Engine], hdfs: Hdfs, full: Topic, few: Topic, format: str, runs: int
) -> Iterator[tuple[list[Cost], Lake]]:
    """For each engine, the cost of each full run less that of starting, and the output of the last."""
    lakes = {engine: Lake(hdfs) for engine in engines}

    def drain_full(engine: Engine) -> Cost:
        lakes[engine].delete()
        lakes[engine] = Lake(hdfs)
        return engine.drain(full, format, lakes[engine])

    contenders = [Contender(functools.partial(drain_full, engine), engine.warms_up) for engine in engines]
    for engine, costs in zip(engines, in_turns(contenders, runs), strict=True):
        start = start_up([engine.drain(few, format, Lake(hdfs)) for _ in range(runs)])
        yield [cost.without(start) for cost in costs], lakes[engine]


def _start(name: str, servers: Servers, encoding: str) -> Engine:
    if name in PEERS:
        return Peer(name, servers, encoding)
    return Lakefeed(servers) if name == "lakefeed" else ConsumeOnly(servers)


def _fill(kafka: Kafka, messages: Messages, count: int) -> Topic:
    name = kafka.create_topic("orders", PARTITIONS)
    kafka.produce(name, messages.records(0, count, PARTITIONS))
    return Topic(name, count, messages)
