"""What a DBA does to a table `orders` while it is being written to, and while Debezium reads it."""

import collections
import contextlib
import datetime as dt
import json
from decimal import Decimal

from confluent_kafka.admin import NewPartitions

from e2e.current_rows import unattended
from e2e.workload import KEYS, SqlWorkload, decimals, integers, large_text, or_null, text, times
from harness.mysql import MySql
from harness.postgres import Postgres
from harness.process import unique, wait_until

SIGNALS = "CREATE TABLE signals (id varchar(64) PRIMARY KEY, type varchar(40), data text)"
CONNECTOR = {
    "topic.creation.default.partitions": 2,
    "topic.creation.default.replication.factor": 1,
    "incremental.snapshot.chunk.size": 30,
}


class Source:
    """A database with a connector on it, and a second server to go on with. Servers stop when `stack` closes."""

    def __init__(self, stack, directory, debezium):
        self.stack, self.directory, self.debezium = stack, directory, debezium
        self.prefix = unique("shop")

    def start_server(self, kind):
        directory = self.directory / unique("server")
        directory.mkdir()
        server = self.keep(kind(directory))
        server.wait_ready()
        return server

    def keep(self, resource):
        return self.stack.enter_context(contextlib.closing(resource))


class PostgresSource(Source):
    retype = "ALTER TABLE orders ALTER {} TYPE {}"
    own_columns = ()

    def open(self):
        self.server, self.second = self.start_server(Postgres), self.start_server(Postgres)
        self.database = self.keep(self.server.create_database())
        self.settings = CONNECTOR | {"signal.data.collection": "public.signals"}
        self.namespace = "public"
        # Each switch skips 16 MiB of the log, so positions are far ahead of those in a new cluster.
        for _ in range(3):
            self.database.execute("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()")

    def connect(self):
        database = self.keep(self.server.connect(self.database.info.dbname))
        # A prepared statement would keep a column's old type.
        database.prepare_threshold = None
        return database

    def start_connector(self):
        self.capture = self.debezium.capture(self.database, settings=self.settings, prefix=self.prefix)

    def position(self):
        return self.database.execute("SELECT pg_current_wal_lsn() - '0/0' AS bytes").fetchone()["bytes"]

    def change_servers(self):
        """The database is dumped into a new cluster, where a new connector starts."""
        self.capture.sync()
        self.capture.stop()
        self.server = self.second
        self.database = self.keep(self.server.copy_database(self.database))
        # A snapshot would send every row again, and hide what went wrong before.
        self.settings |= {"snapshot.mode": "no_data"}
        self.start_connector()

    def rows(self):
        return self.database.execute("SELECT * FROM orders").fetchall()


class MySqlSource(Source):
    retype = "ALTER TABLE orders MODIFY {} {}"
    # A name, its type and values at first, and its type and values later.
    own_columns = [
        ("shipped", "datetime", times(dt.timedelta(seconds=1)), "datetime(6)", times(dt.timedelta(microseconds=1))),
        ("flags", "bit(1)", integers(0, 1), "bit(8)", integers(0, 255)),
        ("serial_no", "bigint", integers(0, 2**63 - 1), "bigint unsigned", integers(0, 2**64 - 1)),
    ]

    def open(self):
        self.server, self.second = self.start_server(MySql), self.start_server(MySql)
        self.second.follow(self.server)
        self.database = self.keep(self.server.create_database())
        self.settings = CONNECTOR | {"signal.data.collection": f"{self.database.name}.signals"}
        self.namespace = self.database.name
        for _ in range(5):
            self.database.execute("FLUSH LOCAL BINARY LOGS")

    def connect(self):
        return self.keep(self.server.connect(self.database.name))

    def start_connector(self):
        self.capture = self.debezium.capture_mysql(self.database, self.settings, self.prefix)

    def position(self):
        return self.database.execute("SHOW BINARY LOG STATUS")[0]["File"]

    def change_servers(self):
        """The primary dies, and the connector goes on from its replica."""
        self.second.take_over(self.server)
        self.capture.stop()
        self.server = self.second
        self.database = self.connect()
        self.start_connector()

    def rows(self):
        rows = self.database.execute("SELECT * FROM orders")
        as_in_lake = {"flags": int.from_bytes, "serial_no": Decimal}
        return [
            row | {name: convert(row[name]) for name, convert in as_in_lake.items() if row[name] is not None}
            for row in rows
        ]


def run(source, kafka, pipeline, lake, seed=1, **stream):
    """Lands the whole history in the table `orders`, and returns the rows that the database has at the end."""
    columns = [
        ("note", "varchar(40)", text),
        ("price", "numeric(10,2)", decimals(10, 2)),
        ("code", "int", integers(-(2**31), 2**31 - 1)),
        ("doc", "text", large_text),
        # When this one is dropped, another of its type moves into its place.
        ("legacy", "varchar(40)", text),
        ("city", "varchar(40)", text),
        *(column[:3] for column in source.own_columns),
    ]
    source.open()
    declared = ", ".join(f"{name} {kind}" for name, kind, _ in columns)
    source.database.execute(f"CREATE TABLE orders (id int PRIMARY KEY, {declared})")
    source.database.execute(SIGNALS)
    workload = SqlWorkload(source.connect(), {name: or_null(make) for name, _, make in columns}, seed)
    topic = f"{source.prefix}.{source.namespace}.orders"
    pipeline.stream(topic, "debezium", table="orders", **stream)
    dba = Dba(source, workload, kafka, topic)

    with unattended(pipeline, kafka, lake):
        with workload.running():
            dba.start_connector()
            dba.truncate()
            dba.rename("note", "remark")
            dba.retype("price", "numeric(12,4)", decimals(12, 4))
            dba.add("weight", "int", or_null(integers(0, 1000)))
            dba.add_partitions()
            # Messages of the old schemas come again after those of the new.
            with dba.sent_twice():
                dba.retype("code", "varchar(20)", text)
                dba.rename("doc", "body")
                dba.add("channel", "varchar(20) NOT NULL DEFAULT 'web'", lambda chance: chance.choice(["web", "shop"]))
            for name, _, _, kind, make in source.own_columns:
                dba.retype(name, kind, make)
            dba.drop("legacy")
            dba.take_incremental_snapshot()
            dba.change_servers()
        source.capture.sync()
    return source.rows()


class Dba:
    """Each step lets the workload move on, so that some rows stay as they were before it and some as it left them."""

    def __init__(self, source, workload, kafka, topic):
        self.source, self.workload, self.kafka, self.topic = source, workload, kafka, topic

    def start_connector(self):
        self.source.start_connector()
        self.workload.move_on()

    def truncate(self):
        with self._between_changes():
            self.source.database.execute("TRUNCATE orders")
            self.workload.fill(range(self.workload.first_key, self.workload.first_key + KEYS, 2))

    def rename(self, old, new):
        with self._between_changes():
            self.source.database.execute(f"ALTER TABLE orders RENAME COLUMN {old} TO {new}")
            self.workload.columns[new] = self.workload.columns.pop(old)

    def retype(self, name, kind, make):
        with self._between_changes():
            self.source.database.execute(self.source.retype.format(name, kind))
            self.workload.columns[name] = or_null(make)

    def add(self, name, kind, make):
        with self._between_changes():
            self.source.database.execute(f"ALTER TABLE orders ADD {name} {kind}")
            self.workload.columns[name] = make

    def drop(self, name):
        with self._between_changes():
            self.source.database.execute(f"ALTER TABLE orders DROP {name}")
            del self.workload.columns[name]

    def add_partitions(self):
        self.kafka.admin.create_partitions([NewPartitions(self.topic, 5)])[self.topic].result()
        self._wait_until(lambda: sum(map(bool, self.kafka.end_offsets(self.topic).values())) == 5, "new partitions")
        self.workload.move_on()

    @contextlib.contextmanager
    def sent_twice(self):
        """The connector stores its position before the block, and its worker is killed after it."""
        self.source.capture.stop()
        self.source.start_connector()
        yield
        self.source.capture.sync()
        self.source.debezium.crash()
        self.source.start_connector()
        self.workload.move_on()

        changes = [change for change in self._changes() if change["op"] in "cu"]
        counts = collections.Counter(json.dumps([change["source"]["ts_us"], change["after"]]) for change in changes)
        shapes = {tuple(json.loads(change)[1]) for change, count in counts.items() if count > 1}
        assert len(shapes) > 1, "changes from before and after an ALTER must have come twice"

    def take_incremental_snapshot(self):
        """It leaves out the rows that no longer change, or it would hide what went wrong for them."""
        table = f"{self.source.namespace}.orders"
        only = {"data-collection": table, "filter": f"id >= {self.workload.first_key}"}
        signal = json.dumps({"data-collections": [table], "additional-conditions": [only]})
        finished = f"incremental snapshotting of table '{table}' finished"
        self.source.database.execute("INSERT INTO signals VALUES ('1', 'execute-snapshot', %s)", [signal])
        # A connector that lags sends a chunk later than the changes that were made after it read that chunk.
        chunk_read = "SELECT id FROM signals WHERE type = 'snapshot-window-close'"
        wait_until(lambda: any(self.source.database.execute(chunk_read)), "the first chunk", pause=0.002)
        with self.source.debezium.process.frozen():
            self.workload.move_on()
        self._wait_until(lambda: finished in self.source.debezium.process.output(), "the incremental snapshot")
        self.workload.move_on()
        self.source.capture.sync()
        assert any(change["source"]["snapshot"] == "incremental" for change in self._changes())

    def change_servers(self):
        with self._between_changes():
            before = self.source.position()
            self.source.change_servers()
            self.workload.database = self.source.connect()
            assert self.source.position() < before

    @contextlib.contextmanager
    def _between_changes(self):
        with self.workload.paused():
            yield
        self.workload.move_on()

    def _changes(self):
        return [json.loads(message.value())["payload"] for message in self.kafka.consume(self.topic) if message.value()]

    def _wait_until(self, condition, what):
        self.source.debezium.wait_until(self.source.capture.name, condition, what)
