"""Maxwell and Canal. Each sends the changes of one MySQL database to one topic, from the log's end at its start."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from harness import java
from harness.kafka import Kafka
from harness.mysql import Database
from harness.process import HOST, Process, unique

# Maxwell takes no empty password.
USER, PASSWORD = "reader", "reader"


class BinlogReader:
    def __init__(self, process: Process, kafka: Kafka, topic: str, database: Database) -> None:
        self.process, self.kafka, self.topic, self.database = process, kafka, topic, database

    def sync(self) -> None:
        """Returns when every change made so far is in Kafka. It leaves a row in the table `marks`."""
        mark = unique("mark")
        self.database.execute("INSERT INTO marks VALUES (%s)", [mark])

        def arrived() -> bool:
            return any(mark.encode() in (message.value() or b"") for message in self.kafka.consume(self.topic))

        self.process.wait_until(arrived, "the log's reader to catch up")


def maxwell(
    directory: Path, kafka: Kafka, topic: str, database: Database
) -> contextlib.AbstractContextManager[BinlogReader]:
    """It keeps its own tables in the database `maxwell`, so a server can have only one."""
    settings = {
        "host": HOST,
        "port": database.port,
        "user": USER,
        "password": PASSWORD,
        "producer": "kafka",
        "kafka.bootstrap.servers": kafka.brokers,
        "kafka_topic": topic,
    }
    arguments = (f"--{name}={value}" for name, value in settings.items())
    command = java.command("maxwell", "com.zendesk.maxwell.Maxwell", *arguments, flags=["-Xmx256m"])
    return _running(command, directory / "maxwell.log", kafka, topic, database)


def canal(
    directory: Path, kafka: Kafka, topic: str, database: Database
) -> contextlib.AbstractContextManager[BinlogReader]:
    arguments = [HOST, str(database.port), USER, PASSWORD, database.name, kafka.brokers, topic]
    command = java.command("canal", "CanalToKafka", *arguments, flags=["-Xmx256m"])
    return _running(command, directory / "canal.log", kafka, topic, database)


@contextlib.contextmanager
def _running(command: list[str], log: Path, kafka: Kafka, topic: str, database: Database) -> Iterator[BinlogReader]:
    database.execute(f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}'")
    database.execute(f"GRANT ALL ON *.* TO {USER}")
    database.execute("CREATE TABLE marks (id varchar(40) PRIMARY KEY)")
    process = Process(command, log)
    try:
        reading = "SELECT 1 FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
        process.wait_until(lambda: database.execute(reading), "the log to be read")
        yield BinlogReader(process, kafka, topic, database)
    finally:
        process.kill()
