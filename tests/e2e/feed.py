"""A topic of orders, the stream that lands it, and the check that it has landed."""

from harness import orders
from harness.process import wait_until
from harness.producers import Messages


class Feed:
    def __init__(self, kafka, registry, pipeline, lake, encoding="debezium-json", partitions=4, **stream):
        self.kafka, self.pipeline, self.lake, self.partitions = kafka, pipeline, lake, partitions
        self.messages = Messages(encoding, registry)
        self.topic = self.table = kafka.create_topic("orders", partitions)
        self.format = stream.get("format", "avro")
        self.count = 0
        pipeline.settings["registry"] = {"url": registry.url}
        pipeline.stream(self.topic, self.messages.input, table=self.table, columns=self.messages.columns, **stream)

    def send(self, count):
        self.kafka.produce(self.topic, self.messages.records(self.count, self.count + count, self.partitions))
        self.count += count

    def committed(self):
        """By the group's offsets, which follow the lake's."""
        return sum(self.kafka.group_offsets(self.pipeline.name, self.topic).values())

    def wait_committed(self, seconds=90):
        wait_until(lambda: self.committed() == self.count, f"all of {self.topic} to be committed", seconds)

    def check(self, table=None):
        rows = self.lake.scan(table or self.table)
        orders.check_rows(rows, self.count, self.format, self.messages.tells_op, self.topic, self.partitions)
