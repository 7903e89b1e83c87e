"""`<table>_current` holds what the source holds."""

import io
import json
import random
from datetime import UTC, datetime

import fastavro

from harness.lakefeed import lakefeed

DAY = "2024-03-01T00:00:{:02}Z"
START = int(datetime(2024, 3, 1, tzinfo=UTC).timestamp() * 1000)
UNSENT = "__debezium_unavailable_value"


def change(op, id, lsn, second, v=None, doc=None):
    source = {"connector": "postgresql", "schema": "s", "table": "t", "lsn": lsn, "ts_ms": START + 1000 * second}
    row = None if op == "t" else {"id": id, "v": v, "doc": doc}
    return {"op": op, "source": source, "before": row if op == "d" else None, "after": None if op == "d" else row}


def test_each_rule_of_order(engine, lake):
    def load(input, rows, *args):
        stdin = "\n".join(map(json.dumps, rows))
        into = ("--lake", lake.url, "--table", "t", "--set", 'key=["id"]')
        lakefeed("convert", "--input", input, "-", *into, *args, stdin=stdin)

    def current():
        engine.declare(lake.url)
        engine.refresh("t")
        return {row["id"]: (row["v"], row["doc"]) for row in engine.query("SELECT * FROM $db.t_current")}

    def snapshot(ids, second, *args):
        rows = [{"id": id, "v": f"at {second}", "doc": "kept"} for id in ids]
        load("records", rows, "--as-of", DAY.format(second), *args)

    load(
        "debezium",
        [
            change("c", 1, 10, 1, "truncated", "x"),
            change("t", None, 11, 1),
            # The order of sending wins over the clock's, and what is sent again ends as it did the first time.
            change("c", 2, 99, 9, "first", "long"),
            change("u", 2, 100, 8, "second", UNSENT),
            change("u", 2, 101, 8, None, UNSENT),
            change("c", 2, 99, 9, "first", "long"),
            change("u", 2, 100, 8, "second", UNSENT),
            change("u", 2, 101, 8, None, UNSENT),
            change("c", 3, 20, 2, "deleted", "x"),
            change("d", 3, 21, 3),
            change("c", 4, 22, 2, "first life", "old"),
            change("d", 4, 23, 3),
            change("c", 4, 24, 4, "second life", UNSENT),
            change("u", 5, 30, 9, "before the snapshot", "x"),
            change("u", 6, 200, 10, "with the snapshot", UNSENT),
            change("d", 7, 201, 11),
            change("u", 8, 300, 30, "after both", UNSENT),
        ],
    )
    snapshot([5, 6, 7, 8], 10)
    assert current() == {
        2: (None, "long"),
        4: ("second life", None),
        5: ("at 10", "kept"),
        6: ("with the snapshot", "kept"),
        8: ("after both", "kept"),
    }

    snapshot([5, 8, 9], 20, "--complete")
    assert current() == {5: ("at 20", "kept"), 8: ("after both", "kept"), 9: ("at 20", "kept")}


def test_ties_that_coarse_or_foreign_clocks_leave(engine, lake, tmp_path):
    def land(table, rows):
        """Rows with meta columns keep them, so each case can be spelled out."""
        lines = []
        for offset, (id, op, second, sent, partition, position) in enumerate(rows):
            meta = {"op": op, "time": DAY.format(second), "position": position, "missing": None}
            meta |= {"topic": "x", "partition": partition, "offset": offset, "row": 0, "order": DAY.format(sent)}
            lines.append(json.dumps({"id": id, "v": offset, **{f"meta_{name}": meta[name] for name in meta}}))
        into = ("--lake", lake.url, "--table", table, "--set", 'key=["id"]')
        lakefeed("convert", "--input", "records", "-", *into, stdin="\n".join(lines))

    def check(table, current):
        assert {row["id"]: row["v"] for row in engine.query(f"SELECT * FROM $db.{table}_current")} == current
        extract = tmp_path / f"{table}.json"
        extract.write_text("\n".join(json.dumps({"id": id, "v": v}) for id, v in current.items()))
        lakefeed("compare", f"{lake.url}/{table}", extract, "--key", "id")

    # Each row has its key, operation, time, stamp, partition and position. A tombstone has Kafka's time.
    reinserted = [(1, "insert", 1, 1, 0, "10"), (1, "delete", 6, 6, 0, None), (1, "insert", 5, 6, 0, "30")]
    deleted = [(2, "insert", 9, 9, 0, "31"), (2, "delete", 8, 9, 0, None)]
    after_snapshot = [(3, "snapshot", 8, 9, 0, "40"), (3, "update", 7, 9, 0, "41")]
    land("placed", reinserted + deleted + after_snapshot)
    own_partition = [(1, "insert", 5, 5, 0, "9"), (None, "truncate", 5, 5, 0, "5"), (2, "insert", 5, 5, 0, "1")]
    by_position = [(3, "insert", 5, 5, 1, "4"), (4, "insert", 5, 5, 1, "6")]
    by_time = [(5, "insert", 4, 5, 2, None), (6, "insert", 5, 5, 2, None)]
    land("timed", own_partition + by_position + by_time)
    engine.declare(lake.url)
    check("placed", {1: 2, 3: 6})
    check("timed", {2: 2, 4: 4, 6: 6})


EXTRACT = {
    "type": "record",
    "name": "orders",
    "fields": [
        {"name": "id", "type": ["null", "int"], "default": None},
        {"name": "amount", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}]},
        {"name": "seen", "type": ["null", {"type": "long", "logicalType": "timestamp-micros"}], "default": None},
        {"name": "doc", "type": ["null", "string"], "default": None},
    ],
}


def work(database, chance, steps):
    for _ in range(steps):
        id, amount = chance.randrange(60), chance.choice([None, chance.randrange(10**6) / 100])
        # Too long and too random to stay in its row, so an update that leaves it alone does not send it.
        doc = chance.choice([None, "short", chance.randbytes(6000).hex()])
        upsert = "INSERT INTO orders VALUES (%s, %s, clock_timestamp(), %s) ON CONFLICT (id) DO UPDATE SET doc = %s"
        rekey = "UPDATE orders SET id = %s, doc = 'moved' WHERE id = %s AND %s NOT IN (SELECT id FROM orders)"
        statements = [
            (upsert, [id, amount, doc, doc]),
            ("UPDATE orders SET amount = %s, seen = clock_timestamp() WHERE id %% 7 = %s", [amount, id % 7]),
            ("DELETE FROM orders WHERE id = %s", [id]),
            (rekey, [id + 100, id, id + 100]),
        ]
        database.execute(*chance.choices(statements, [6, 2, 2, 1])[0])


def test_it_equals_postgresql_after_an_extract_and_a_workload(engine, database, debezium, pipeline, lake, tmp_path):
    chance = random.Random(5)
    database.execute("CREATE TABLE orders (id int PRIMARY KEY, amount numeric(12,2), seen timestamptz, doc text)")
    work(database, chance, 150)
    # Rows from before this reach the lake only through the extract.
    capture = debezium.capture(database, settings={"snapshot.mode": "no_data", "skipped.operations": "none"})
    work(database, chance, 20)
    rows = database.execute("SELECT * FROM orders").fetchall()
    as_of = datetime.now(UTC).isoformat()
    extract = io.BytesIO()
    fastavro.writer(extract, EXTRACT, rows)
    (tmp_path / "extract.avro").write_bytes(extract.getvalue())
    into = ("--lake", lake.url, "--table", "orders", "--set", 'key=["id"]', "--as-of", as_of)
    lakefeed("convert", "--input", "records", tmp_path / "extract.avro", *into)
    pipeline.stream(capture.topic("orders"), "debezium", table="orders")

    def check():
        capture.sync()
        pipeline.run_until_end()
        engine.declare(lake.url)
        engine.refresh("orders")
        seen = "rtrim(rtrim(to_char(seen AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI:SS.US'), '0'), '.')"
        source = database.execute(
            f"SELECT id, amount, {seen} AS seen, md5(doc) AS doc FROM orders ORDER BY id"
        ).fetchall()
        sql = "SELECT id, amount, CAST(seen AS string) AS seen, md5(doc) AS doc FROM $db.orders_current"
        assert sorted(engine.query(sql), key=lambda row: row["id"]) == source
        assert source

    work(database, chance, 80)
    check()
    landed = lake.rows("orders")
    assert any(row["meta_missing"] == "doc" and row["meta_op"] == "update" for row in landed)

    database.execute("TRUNCATE orders")
    work(database, chance, 40)
    check()
