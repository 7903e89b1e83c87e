"""With a real Maxwell or Canal on a real MySQL, the current rows equal the database's."""

import contextlib
import datetime as dt
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from e2e.current_rows import assert_equal, read_view, unattended
from e2e.workload import SqlWorkload, decimals, integers, or_null, text, times
from harness import binlog_readers
from harness.process import wait_until

pytestmark = pytest.mark.conda

COLUMNS = [
    ("note", "varchar(40)", text),
    ("price", "decimal(10,2)", decimals(10, 2)),
    ("code", "bigint", integers(-(2**63), 2**63 - 1)),
    ("shipped", "datetime(6)", times(dt.timedelta(microseconds=1))),
]


@pytest.fixture
def database(old_mysql):
    with contextlib.closing(old_mysql.create_database()) as database:
        declared = ", ".join(f"{name} {kind}" for name, kind, _ in COLUMNS)
        database.execute(f"CREATE TABLE orders (id int PRIMARY KEY, {declared})")
        yield database


def new_workload(old_mysql, database):
    return SqlWorkload(old_mysql.connect(database.name), {name: or_null(make) for name, _, make in COLUMNS}, seed=2)


def update_behind_a_lock(old_mysql, database, key):
    """The last change to a row has an earlier time than the one before it: that of its statement's start."""
    update = "UPDATE orders SET note = %s WHERE id = %s"
    database.execute("INSERT INTO orders (id) VALUES (%s)", [key])
    database.execute("BEGIN")
    database.execute(update, ["holds the lock", key])
    with contextlib.closing(old_mysql.connect(database.name)) as other, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(other.execute, update, ["waited", key])
        try:
            waits = "SELECT 1 FROM performance_schema.data_lock_waits"
            wait_until(lambda: database.execute(waits), "the update to wait")
            # The log's times are in whole seconds.
            database.execute("DO sleep(1)")
            database.execute(update, ["overtook", key])
        finally:
            database.execute("COMMIT")
        waiting.result()


def bootstrap_during_writes(database, workload, maxwell):
    """Maxwell reads the table, rows change, and only then does it send what it has read."""
    # It counts the rows that it has sent, and this holds it up at the first.
    waits = "IF(OLD.inserted_rows = 0 AND NEW.inserted_rows > 0, GET_LOCK('bootstrap', -1), 0)"
    database.execute(f"CREATE TRIGGER maxwell.hold BEFORE UPDATE ON maxwell.bootstrap FOR EACH ROW SET @got = {waits}")
    database.execute("DO GET_LOCK('bootstrap', 0)")
    database.execute("INSERT INTO maxwell.bootstrap (database_name, table_name) VALUES (%s, 'orders')", [database.name])
    held = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'"
    maxwell.process.wait_until(lambda: database.execute(held), "the bootstrap to start")
    workload.move_on()
    database.execute("DO sleep(1), RELEASE_LOCK('bootstrap')")
    complete = "SELECT 1 FROM maxwell.bootstrap WHERE is_complete"
    maxwell.process.wait_until(lambda: database.execute(complete), "the bootstrap to end")


def test_maxwell_with_a_bootstrap_during_writes(tmp_path, old_mysql, database, kafka, pipeline, lake, on_spark):
    workload = new_workload(old_mysql, database)
    topic = kafka.create_topic()
    # Maxwell's messages have no types.
    types = {"price": {"type": "decimal(10,2)"}, "shipped": {"type": "timestamp-micros"}}
    pipeline.stream(topic, "maxwell", table="{table}", columns=types)

    with binlog_readers.maxwell(tmp_path, kafka, topic, database) as maxwell, unattended(pipeline, kafka, lake):
        with workload.running():
            workload.move_on()
            bootstrap_during_writes(database, workload, maxwell)
            update_behind_a_lock(old_mysql, database, 1_000_000)
        maxwell.sync()

    rows = database.execute("SELECT * FROM orders")
    assert_equal(read_view(on_spark, rows), rows)
    sent = [json.loads(message.value()) for message in kafka.consume(topic)]
    # Changes were held back, and follow rows that have later times.
    read_at = {m["data"]["id"]: m["ts"] for m in sent if m["type"] == "bootstrap-insert"}
    after_bootstrap = sent[[m["type"] for m in sent].index("bootstrap-complete") :]
    assert any(m["type"] == "update" and m["ts"] < read_at.get(m["data"]["id"], 0) for m in after_bootstrap)


def test_canal_with_a_truncate_and_changing_columns(tmp_path, old_mysql, database, kafka, pipeline, lake, on_spark):
    workload = new_workload(old_mysql, database)
    topic = kafka.create_topic()
    pipeline.stream(topic, "canal", table="{table}")

    def between_changes(statement, **columns):
        with workload.paused():
            # Canal asks the database for a table's columns, so it must not lag behind a change to them.
            canal.sync()
            database.execute(statement)
            workload.columns |= columns
        workload.move_on()

    with binlog_readers.canal(tmp_path, kafka, topic, database) as canal, unattended(pipeline, kafka, lake):
        with workload.running():
            workload.move_on()
            between_changes("TRUNCATE orders")
            between_changes("ALTER TABLE orders MODIFY price decimal(12,4)", price=or_null(decimals(12, 4)))
            between_changes("ALTER TABLE orders ADD weight int", weight=or_null(integers(0, 1000)))
            update_behind_a_lock(old_mysql, database, 1_000_000)
        canal.sync()

    rows = database.execute("SELECT * FROM orders")
    assert_equal(read_view(on_spark, rows), rows)
