"""Debezium's PostgreSQL connector in a standalone Kafka Connect worker."""

from pathlib import Path
from typing import Any

import requests

from harness import java
from harness.kafka import Kafka
from harness.postgres import Database
from harness.process import HOST, Process, free_port, unique

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


class Debezium:
    def __init__(self, directory: Path, kafka: Kafka) -> None:
        self.kafka = kafka
        self.url = f"http://{HOST}:{free_port(8083)}"
        self.connectors: list[str] = []
        self.session = requests.Session()
        self.session.trust_env = False
        settings = {
            "bootstrap.servers": kafka.brokers,
            "listeners": self.url,
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.storage.file.filename": directory / "offsets",
            "plugin.discovery": "service_load",
        }
        file = java.write_properties(directory / "connect.properties", settings)
        command = java.command("debezium", "org.apache.kafka.connect.cli.ConnectStandalone", file, flags=["-Xmx512m"])
        self.process = Process(command, directory / "connect.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "Kafka Connect started" in self.process.output(), "Kafka Connect")

    def close(self) -> None:
        self.process.kill()

    def capture(self, database: Database, schemas: bool = True, settings: dict[str, Any] | None = None) -> "Capture":
        """Starts a connector on all tables of a database, and returns once its snapshot is in Kafka."""
        prefix = unique("pg")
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
            "topic.prefix": prefix,
            "skipped.operations": "none",
            "poll.interval.ms": 50,
        }
        for part in ("key", "value"):
            config[f"{part}.converter"] = JSON_CONVERTER
            config[f"{part}.converter.schemas.enable"] = schemas
            config[f"{part}.converter.replace.null.with.default"] = False
        url = f"{self.url}/connectors/{prefix}/config"
        reply = self.session.put(url, json=config | (settings or {}), timeout=120)
        if not reply.ok:
            raise RuntimeError(f"Kafka Connect refused the connector: {reply.text}")
        self.connectors.append(prefix)
        streaming = "SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid"
        streaming += " WHERE slot_name = %s AND state = 'streaming'"
        self.process.wait_until(lambda: database.execute(streaming, [prefix]).rowcount, "Debezium's snapshot", 120)
        capture = Capture(self, database, prefix)
        capture.sync()
        return capture

    def stop_connectors(self) -> None:
        while self.connectors:
            self.session.delete(f"{self.url}/connectors/{self.connectors.pop()}", timeout=120).raise_for_status()


class Capture:
    """One running connector."""

    def __init__(self, debezium: Debezium, database: Database, prefix: str) -> None:
        self.debezium, self.database, self.prefix = debezium, database, prefix

    def topic(self, table: str) -> str:
        return f"{self.prefix}.public.{table}"

    def sync(self) -> None:
        """Returns when every change made so far is in Kafka."""
        # A mark follows the changes through the log. Topics are written independently, so the first mark can overtake
        # them; the second is sent only after the first, and all that was in flight with it, was acknowledged.
        for _ in range(2):
            self._pass_mark(unique("mark"))

    def _pass_mark(self, mark: str) -> None:
        self.database.execute("INSERT INTO harness.marks VALUES (%s)", [mark])

        def arrived() -> bool:
            messages = self.debezium.kafka.consume(f"{self.prefix}.harness.marks")
            return any(mark.encode() in (message.value() or b"") for message in messages)

        self.debezium.process.wait_until(arrived, "Debezium to catch up", 120)
