"""lakefeed's cost per input byte on unusual inputs, beside the main case's."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import fastavro

from bench.convert import write_input
from bench.measure import Cost, Result, announce, cpu_seconds, peak_mib, repeat, run_process, start_up
from bench.shapes import Shape, shapes
from bench.streaming import FEW, Servers
from harness.lake import Lake, decode
from harness.lakefeed import Pipeline, binary
from harness.process import unique
from harness.producers import Messages
from harness.registry import Registry

# A file has this many bytes for each of --messages.
BYTES_PER_MESSAGE = 200
TOPICS = 500
IDLE_SECONDS = 10


def in_files(directory: Path, count: int, runs: int) -> Iterator[Result]:
    with contextlib.closing(Registry()) as registry:
        for shape in shapes(directory, registry):
            yield announce(_convert(shape, directory, count * BYTES_PER_MESSAGE * shape.scale, runs))


def _convert(shape: Shape, directory: Path, size: int, runs: int) -> Result:
    messages = [shape.message(n) for n in range(shape.distinct)]
    count = shape.distinct * max(1, size // sum(map(len, messages)))
    source = write_input(
        directory / "input", itertools.islice(itertools.cycle(messages), count), shape.encoding == "Atom"
    )
    # Nothing is deleted between runs: ext4 without a journal is slow to make files after many were removed.
    lakes = [directory / "lakes" / str(run) for run in range(runs)]
    costs = []
    for lake in lakes:
        command = [binary(), "convert", *shape.options, f"--lake={lake}", "--table=orders", str(source)]
        costs.append(run_process(command, directory / "corner.log", exit_code=65 if shape.dead_letters else 0))
    rejected = round(count * shape.dead_letters)
    found = (_count_rows(lakes[-1] / "orders"), _count_rows(lakes[-1] / "dead_letters"))
    if found != (count - rejected, rejected):
        raise AssertionError(f"{shape.name}: {count} messages gave {found[0]} rows and {found[1]} dead letters")
    result = Result("corners", shape.encoding, shape.name, "lakefeed", count, costs, source.stat().st_size)
    source.unlink()
    shutil.rmtree(directory / "lakes")
    return result


def _count_rows(table: Path) -> int:
    def count(path: Path) -> int:
        if path.suffix != ".avro":
            return sum(1 for _ in decode(path.name, path.read_bytes()))
        with path.open("rb") as file:
            return sum(block.num_records for block in fastavro.block_reader(file))

    return sum(count(path) for path in table.glob("*/[!_.]*"))


def in_kafka(servers: Servers, count: int, runs: int) -> Iterator[Result]:
    """The same messages in one topic and spread over many, each with its own table. Then a member idles on those."""
    messages = Messages("debezium-json", servers.registry)
    count = 4 * count // TOPICS * TOPICS
    size = sum(len(record.value or b"") for record in messages.records(0, count))
    for name, topics in [("main case", 1), (f"{TOPICS} topics", TOPICS)]:
        _, starts = _drain(servers, messages, topics, FEW, runs)
        pipeline, costs = _drain(servers, messages, topics, count // topics, runs)
        running = [cost.without(start_up(starts)) for cost in costs]
        left = count - FEW * topics
        yield announce(Result("corners", "JSON from Kafka", name, "lakefeed", left, running, size * left // count))
    yield announce(Result("corners", "JSON from Kafka", f"{name}, with start-up", "lakefeed", count, costs, size))

    member = pipeline.start()
    with contextlib.ExitStack() as stack:
        stack.callback(member.kill)
        member.wait_ready()
        member.wait_until(lambda: len(member.samples("lakefeed_committed_offset")) == TOPICS, "every topic")
        time.sleep(IDLE_SECONDS)
        pid = member.child.pid

        def idle() -> Cost:
            before = cpu_seconds(pid)
            time.sleep(IDLE_SECONDS)
            return Cost(cpu_seconds(pid) - before, IDLE_SECONDS, peak_mib(pid))

        yield announce(Result("idle", f"{TOPICS} topics", "nothing", "lakefeed", TOPICS, repeat(idle, runs, False)))


def _drain(servers: Servers, messages: Messages, topics: int, each: int, runs: int) -> tuple[Pipeline, list[Cost]]:
    """Lands new topics of `each` messages in new tables."""
    prefix, count, costs = unique("orders"), topics * each, []
    created = servers.kafka.create_topics(prefix, topics)
    servers.kafka.produce_to_many({topic: messages.records(0, each) for topic in created})
    for _ in range(runs):
        pipeline = Pipeline(servers.directory, servers.kafka.brokers, Lake(servers.hdfs).url)
        stream = {"topics": [f"{prefix}*"], "input": "debezium", "table": "{topic}", "columns": messages.columns}
        pipeline.settings |= {"kafka": {"brokers": servers.kafka.brokers}, "stream": [stream]}
        log = servers.directory / f"{pipeline.name}.log"
        costs.append(run_process([binary(), "run", "-c", pipeline.file(), "--until-end"], log))
        if (committed := servers.kafka.group_total(pipeline.name)) != count:
            raise AssertionError(f"{committed} of {count} messages were committed")
    return pipeline, costs
