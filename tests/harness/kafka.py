"""Apache Kafka in KRaft mode: one node that is broker and controller, and more brokers where a test needs them."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from harness import java
from harness.process import HOST, Process, free_port, unique, wait_until


class Record(NamedTuple):
    """A message with more than a value. Without a partition, messages take turns."""

    value: bytes | None
    key: bytes | None = None
    partition: int | None = None
    timestamp_ms: int = 0


def _start(directory: Path, settings: Mapping[str, Any], flags: Sequence[str]) -> Process:
    file = java.write_properties(directory / "server.properties", settings)
    java.run("kafka", "kafka.tools.StorageTool", "format", "-t", "bGFrZWZlZWQtdGVzdGluZw", "-c", file)
    return Process(java.command("kafka", "kafka.Kafka", file, flags=["-Xmx512m", *flags]), directory / "kafka.log")


def _ask_coordinator[T](question: Callable[[], T]) -> T:
    """A new broker makes its topic of group offsets when it is first asked, and has no coordinator until then."""
    not_yet = (
        KafkaError.NOT_COORDINATOR,
        KafkaError.COORDINATOR_NOT_AVAILABLE,
        KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    )

    def answer() -> list[T]:
        try:
            return [question()]
        except KafkaException as error:
            if error.args[0].code() not in not_yet:
                raise
            return []

    return wait_until(answer, "the group's coordinator")[0]


class Kafka:
    def __init__(
        self,
        directory: Path,
        flags: Sequence[str] = (),
        listeners: Sequence[str] = (),
        more: Mapping[str, Any] | None = None,
    ) -> None:
        self.data = directory / "data"
        self.brokers, controller = f"{HOST}:{free_port(9092)}", f"{HOST}:{free_port()}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join([f"PLAINTEXT://{self.brokers}", f"CONTROLLER://{controller}", *listeners]),
            "advertised.listeners": ",".join([f"PLAINTEXT://{self.brokers}", *listeners]),
            "log.dirs": self.data,
            "log.retention.ms": -1,
            "log.retention.check.interval.ms": 1000,
            "log.initial.task.delay.ms": 0,
            "log.cleaner.backoff.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "group.consumer.min.session.timeout.ms": 6000,
            "group.consumer.session.timeout.ms": 6000,
            "group.consumer.min.heartbeat.interval.ms": 500,
            "group.consumer.heartbeat.interval.ms": 500,
            **(more or {}),
        }
        self.directory, self.settings = directory, settings
        self.process = _start(directory, settings, flags)

    def start_broker(self, node_id: int) -> Process:
        """Another broker of this cluster, which is no controller. The caller kills it."""
        directory, listener = self.directory / f"broker{node_id}", f"PLAINTEXT://{HOST}:{free_port()}"
        directory.mkdir()
        own = {"process.roles": "broker", "node.id": node_id, "log.dirs": directory / "data"}
        return _start(directory, self.settings | own | {"listeners": listener, "advertised.listeners": listener}, ())

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "Kafka Server started" in self.process.output(), "Kafka to start")
        self.admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 0})

    def close(self) -> None:
        self.process.kill()
        shutil.rmtree(self.data)

    def create_topic(self, prefix: str = "topic", partitions: int = 1, config: dict[str, str] | None = None) -> str:
        """Creates a topic whose name starts with `prefix`, and returns the name."""
        return self.create_topics(prefix, 1, partitions, config)[0]

    def create_topics(
        self, prefix: str, count: int, partitions: int = 1, config: dict[str, str] | None = None
    ) -> list[str]:
        topics = [unique(prefix) for _ in range(count)]
        for created in self.admin.create_topics(
            [NewTopic(t, partitions, config=config or {}) for t in topics]
        ).values():
            created.result()
        wait_until(lambda: len(self.partitions(topics[-1])) == partitions, f"topic {topics[-1]}", pause=0.02)
        return topics

    def partitions(self, topic: str) -> list[int]:
        found = self.admin.list_topics(timeout=30).topics.get(topic)
        return sorted(found.partitions) if found else []

    def produce(self, topic: str, messages: Iterable[bytes | Record]) -> None:
        self.produce_to_many({topic: messages})

    def produce_to_many(self, topics: Mapping[str, Iterable[bytes | Record]]) -> None:
        """Returns when the broker has them all."""
        errors: list[KafkaError] = []
        settings = {"enable.idempotence": True, "compression.type": "lz4", "linger.ms": 50, "log_level": 3}
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: errors.append(error)}
        producer = Producer({"bootstrap.servers": self.brokers, **settings, **reports})
        for topic, messages in topics.items():
            count = len(producer.list_topics(topic, timeout=30).topics[topic].partitions)
            for turn, message in enumerate(messages):
                value, key, partition, timestamp = message if isinstance(message, Record) else (message, None, None, 0)
                partition = turn % count if partition is None else partition
                while True:
                    try:
                        producer.produce(topic, value, key, partition, timestamp=timestamp)
                        break
                    except BufferError:
                        producer.poll(0.05)
        if producer.flush(120) or errors:
            raise RuntimeError(f"could not produce: {errors[:3]}")

    def end_offsets(self, topic: str) -> dict[int, int]:
        with self._consumer("offsets") as consumer:
            return {p: _watermarks(consumer, TopicPartition(topic, p))[1] for p in self.partitions(topic)}

    def group_offsets(self, group: str, topic: str) -> dict[int, int]:
        """What lag tools see."""
        with self._consumer(group) as consumer:
            partitions = [TopicPartition(topic, p) for p in self.partitions(topic)]
            committed = _ask_coordinator(lambda: consumer.committed(partitions, 30))
        return {entry.partition: entry.offset for entry in committed if entry.offset >= 0}

    def group_total(self, group: str) -> int:
        """The sum of a group's offsets over all topics."""
        request = [ConsumerGroupTopicPartitions(group)]
        listed = _ask_coordinator(lambda: self.admin.list_consumer_group_offsets(request)[group].result())
        return sum(entry.offset for entry in listed.topic_partitions)

    def set_group_offsets(self, group: str, topic: str, offsets: dict[int, int]) -> None:
        with self._consumer(group) as consumer:
            consumer.commit(offsets=[TopicPartition(topic, *item) for item in offsets.items()], asynchronous=False)

    def group_members(self, group: str) -> dict[str, int]:
        """The id of each member, and how many partitions it owns."""
        try:
            members = self.admin.describe_consumer_groups([group])[group].result().members
        except KafkaException:
            return {}
        return {member.member_id: len(member.assignment.topic_partitions) for member in members}

    def consume(self, topic: str) -> list[Message]:
        """Everything in a topic that has no transactions."""
        ends = self.end_offsets(topic)
        if not ends:
            return []
        messages: list[Message] = []
        with self._consumer("reader") as consumer:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in ends])

            def read_all() -> bool:
                messages.extend(consumer.consume(10_000, 0.2))
                return len(messages) >= sum(ends.values())

            wait_until(read_all, f"the end of {topic}", pause=0)
        return messages

    def _consumer(self, group: str) -> Consumer:
        return Consumer({"bootstrap.servers": self.brokers, "group.id": group, "enable.auto.commit": False})


def _watermarks(consumer: Consumer, partition: TopicPartition) -> tuple[int, int]:
    def once_led() -> tuple[int, int] | None:
        try:
            return consumer.get_watermark_offsets(partition, 30)
        except KafkaException as error:
            # The broker lists a new partition a moment before it leads it.
            if error.args[0].code() == KafkaError.NOT_LEADER_FOR_PARTITION:
                return None
            raise

    return wait_until(once_led, f"a leader of {partition.topic}")
