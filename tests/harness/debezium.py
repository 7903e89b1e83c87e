"""Debezium's connectors in a standalone Kafka Connect worker."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import requests

from harness import java, mongodb, mysql, postgres
from harness.kafka import Kafka
from harness.process import HOST, Process, free_port, unique

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
Settings = dict[str, Any]


class Debezium:
    """Version 3.8 reads PostgreSQL and MySQL. 3.6 reads PostgreSQL and MongoDB, and has Apicurio's converters."""

    def __init__(self, directory: Path, kafka: Kafka, version: Literal["3.6", "3.8"] = "3.8") -> None:
        self.kafka = kafka
        self.url = f"http://{HOST}:{free_port(8083)}"
        self.connectors: set[str] = set()
        self.session = requests.Session()
        self.session.trust_env = False
        settings = {
            "bootstrap.servers": kafka.brokers,
            "listeners": self.url,
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.storage.file.filename": directory / "offsets",
            # A connector stores its position only when it stops, so a test knows what a crash makes it send again.
            "offset.flush.interval.ms": 24 * 3600 * 1000,
            "producer.metadata.max.age.ms": 1000,
            "plugin.discovery": "service_load",
        }
        file = java.write_properties(directory / "connect.properties", settings)
        program = "debezium" if version == "3.8" else "debezium36"
        command = java.command(program, "org.apache.kafka.connect.cli.ConnectStandalone", file, flags=["-Xmx512m"])
        self.process = Process(command, directory / "connect.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "Kafka Connect started" in self.process.output(), "Kafka Connect")

    def close(self) -> None:
        self.process.kill()

    def crash(self) -> None:
        """Kills the worker and starts it again, without connectors."""
        self.process.kill()
        self.connectors.clear()
        self.process.start()
        self.wait_ready()

    def capture(
        self,
        database: postgres.Database,
        schemas: bool = True,
        settings: Settings | None = None,
        prefix: str | None = None,
    ) -> Capture:
        """Starts a connector on all tables of a PostgreSQL database, and returns once its snapshot is in Kafka.

        Topics start with `prefix`. With that of an earlier connector, a new one goes on in the same topics."""
        prefix = prefix or unique("pg")
        database.execute("CREATE SCHEMA IF NOT EXISTS harness")
        database.execute("CREATE TABLE IF NOT EXISTS harness.marks (id text PRIMARY KEY)")
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": HOST,
            "database.port": database.info.port,
            "database.user": "postgres",
            "database.dbname": database.info.dbname,
            "plugin.name": "pgoutput",
            "slot.name": prefix,
        }
        name = f"{prefix}_{database.info.port}"
        self.start_connector(name, _common(prefix, schemas) | config | (settings or {}))
        streaming = "SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid"
        streaming += " WHERE slot_name = %s AND state = 'streaming'"
        self.wait_until(name, lambda: database.execute(streaming, [prefix]).rowcount, "Debezium's snapshot")

        def write_mark(mark: str) -> None:
            database.execute("INSERT INTO harness.marks VALUES (%s)", [mark])

        return Capture(self, name, prefix, "public", f"{prefix}.harness.marks", write_mark)

    def capture_mysql(
        self, database: mysql.Database, settings: Settings | None = None, prefix: str | None = None
    ) -> Capture:
        """As `capture`. With the `prefix` of an earlier connector it goes on from that one's position."""
        prefix = prefix or unique("mysql")
        database.execute("CREATE TABLE IF NOT EXISTS marks (id varchar(40) PRIMARY KEY)")
        config = {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.hostname": HOST,
            "database.port": database.port,
            "database.user": "root",
            "database.include.list": database.name,
            # No server's own id, which is its port, is as low.
            "database.server.id": 1,
            "schema.history.internal.kafka.bootstrap.servers": self.kafka.brokers,
            "schema.history.internal.kafka.topic": f"history.{prefix}",
            "bigint.unsigned.handling.mode": "precise",
            "enable.time.adjuster": False,
        }
        self.start_connector(prefix, _common(prefix, schemas=True) | config | (settings or {}))

        def write_mark(mark: str) -> None:
            database.execute("INSERT INTO marks VALUES (%s)", [mark])

        return Capture(self, prefix, prefix, database.name, f"{prefix}.{database.name}.marks", write_mark)

    def capture_mongodb(
        self, server: mongodb.MongoDb, database: mongodb.Database, schemas: bool, settings: Settings | None = None
    ) -> Capture:
        """As `capture`, for all collections of a database."""
        prefix = unique("mongodb")
        config = {
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": f"{server.url}/?replicaSet=rs0",
            "database.include.list": database.name,
        }
        self.start_connector(prefix, _common(prefix, schemas) | config | (settings or {}))

        def write_mark(mark: str) -> None:
            database["marks"].insert_one({"_id": mark})

        return Capture(self, prefix, prefix, database.name, f"{prefix}.{database.name}.marks", write_mark)

    def stop_connector(self, name: str) -> None:
        self.session.delete(f"{self.url}/connectors/{name}", timeout=120).raise_for_status()
        self.connectors.remove(name)

    def stop_connectors(self) -> None:
        for name in list(self.connectors):
            self.stop_connector(name)

    def start_connector(self, name: str, config: Settings) -> None:
        reply = self.session.put(f"{self.url}/connectors/{name}/config", json=config, timeout=120)
        if not reply.ok:
            raise RuntimeError(f"Kafka Connect refused the connector: {reply.text}")
        self.connectors.add(name)

    def wait_until(self, name: str, condition: Callable[[], object], what: str) -> None:
        """Fails at once, with the reason, if the connector's task does."""

        def unless_failed() -> object:
            for task in self.session.get(f"{self.url}/connectors/{name}/status", timeout=120).json().get("tasks", []):
                if task["state"] == "FAILED":
                    raise RuntimeError(f"the connector failed before {what}:\n{task['trace']}")
            return condition()

        self.process.wait_until(unless_failed, what)


def _common(prefix: str, schemas: bool) -> Settings:
    settings: Settings = {"topic.prefix": prefix, "skipped.operations": "none", "poll.interval.ms": 50}
    for part in ("key", "value"):
        settings[f"{part}.converter"] = JSON_CONVERTER
        settings[f"{part}.converter.schemas.enable"] = schemas
        settings[f"{part}.converter.replace.null.with.default"] = False
    return settings


class Capture:
    """One running connector. `write_mark` puts a text into the table whose changes go to `marks_topic`."""

    def __init__(
        self,
        debezium: Debezium,
        name: str,
        prefix: str,
        namespace: str,
        marks_topic: str,
        write_mark: Callable[[str], None],
    ) -> None:
        self.debezium, self.name, self.prefix, self.namespace = debezium, name, prefix, namespace
        self._marks_topic, self._write_mark = marks_topic, write_mark
        self.sync()

    def topic(self, table: str) -> str:
        return f"{self.prefix}.{self.namespace}.{table}"

    def stop(self) -> None:
        """Stops the connector in good order, which stores its position."""
        self.debezium.stop_connector(self.name)

    def sync(self) -> None:
        """Returns when every change made so far is in Kafka."""
        # A mark follows the changes through the log. Topics are written independently, so the first mark can overtake
        # them; the second is sent only after the first, and all that was in flight with it, was acknowledged.
        for _ in range(2):
            self._pass_mark(unique("mark"))

    def _pass_mark(self, mark: str) -> None:
        self._write_mark(mark)

        def arrived() -> bool:
            messages = self.debezium.kafka.consume(self._marks_topic)
            return any(mark.encode() in (message.value() or b"") for message in messages)

        self.debezium.wait_until(self.name, arrived, "Debezium to catch up")
