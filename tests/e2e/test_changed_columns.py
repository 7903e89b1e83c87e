"""The views show one column for each of the source's, whatever its names and types have been."""

import base64
import json
from decimal import Decimal

import pytest

from harness.lakefeed import lakefeed
from harness.sql import Engine

START = 1_709_287_200_000
UNSENT = "__debezium_unavailable_value"


def column(name, type, semantic=None, **more):
    return {"field": name, "type": type, "optional": True} | ({"name": semantic} if semantic else {}) | more


def time(name, semantic, **more):
    return column(name, "int32" if semantic == "Date" else "int64", f"io.debezium.time.{semantic}", **more)


def decimal(name, precision, scale, **more):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return column(name, "bytes", "org.apache.kafka.connect.data.Decimal", parameters=parameters, **more)


def unscaled(number):
    return base64.b64encode(number.to_bytes(9, "big", signed=True)).decode()


class Source:
    """Debezium's messages for one table, loaded into a lake."""

    def __init__(self, lake_url, *settings):
        self.into = ["--lake", lake_url, "--table", "t", *(f"--set={it}" for it in ['key=["id"]', *settings])]
        self.sent = 0

    def load(self, columns, *rows, op="c"):
        schema = {"type": "struct", "fields": [{"type": "struct", "field": "after", "fields": columns}]}
        lines = []
        for row in rows:
            self.sent += 1
            source = {"connector": "postgresql", "table": "t", "ts_ms": START + self.sent}
            payload = {"op": op, "after": row, "source": source, "ts_ms": START + self.sent}
            lines.append(json.dumps({"schema": schema, "payload": payload}))
        lakefeed("convert", "--input", "debezium", "-", *self.into, stdin="\n".join(lines))


BEFORE = {
    "id": (column("id", "int32"), 1),
    "note": (column("note", "string"), "long text"),
    "price": (decimal("price", 10, 2), unscaled(1990)),
    "code": (column("code", "int32"), 7),
    "seen": (time("seen", "Timestamp"), START + 120),
    "day": (time("day", "Date"), 19_783),
    "flags": (column("flags", "boolean"), True),
    "big": (column("big", "int64"), -5),
    "yes": (column("yes", "boolean"), False),
    "stamp": (time("stamp", "MicroTimestamp"), START * 1000 + 500_000),
    "ratio": (column("ratio", "double"), 1.5e10),
    "raw": (column("raw", "bytes"), base64.b64encode(b"x" * 90).decode()),
    "r": (column("r", "string"), "the view has a name like this"),
}
AFTER = {
    "id": (column("id", "string"), "two"),
    "remark": (column("remark", "string"), "short"),
    "price": (decimal("price", 12, 4), unscaled(12345)),
    "code": (column("code", "string"), "A7"),
    "seen": (time("seen", "MicroTimestamp"), START * 1000 + 123_456),
    "day": (time("day", "Timestamp"), START),
    "flags": (column("flags", "bytes", "io.debezium.data.Bits", parameters={"length": "8"}), "yA=="),
    "big": (decimal("big", 20, 0), unscaled(2**64 - 1)),
    "yes": (column("yes", "string"), "maybe"),
    "stamp": (column("stamp", "string"), "never"),
    "ratio": (column("ratio", "string"), "half"),
    "raw": (column("raw", "string"), "text"),
    "r": (column("r", "string"), None),
    "channel": (column("channel", "string", default="it's; web"), None),
    "fee": (decimal("fee", 8, 2, default=unscaled(150)), unscaled(1)),
    "since": (time("since", "MicroTimestamp", default=START * 1000 + 1), None),
    "made": (time("made", "MicroTimestamp", default=0), None),
}
# Times are compared as the text that the engine gives in UTC. The source's clock is two hours ahead of that.
OLD_ROW = {
    "id": "1",
    "remark": "long text",
    "price": Decimal("19.9000"),
    "code": "7",
    "seen": "2024-03-01 08:00:00.12",
    "day": "2024-02-29 22:00:00",
    "flags": 1,
    "big": Decimal(-5),
    "yes": "false",
    "stamp": "2024-03-01 08:00:00.5",
    "ratio": "1.5E10",
    "raw": BEFORE["raw"][1],
    "r": BEFORE["r"][1],
    "channel": "it's; web",
    "fee": Decimal("1.50"),
    "since": "2024-03-01 08:00:00.000001",
    "made": None,
    "meta_missing": "made",
}
NEW_ROW = {
    "id": "two",
    "remark": "short",
    "price": Decimal("1.2345"),
    "code": "A7",
    "seen": "2024-03-01 08:00:00.123456",
    "day": "2024-03-01 08:00:00",
    "flags": 200,
    "big": Decimal(2**64 - 1),
    "yes": "maybe",
    "stamp": "never",
    "ratio": "half",
    "raw": "text",
    "r": None,
    "channel": None,
    "fee": Decimal("0.01"),
    "since": None,
    "made": None,
    "meta_missing": None,
}


def declared(table):
    return [column for column, _ in table.values()]


def row(table, **changes):
    return {name: value for name, (_, value) in table.items()} | changes


@pytest.mark.parametrize("format", ["avro", "json"])
def test_renames_types_and_defaults(engine, lake, format):
    source = Source(lake.url, f"format={format}", "source_time_zone=+02:00")
    source.load(declared(BEFORE), row(BEFORE), row(BEFORE, id=3))
    source.load(declared(AFTER), row(AFTER), row(AFTER, id="4", remark=UNSENT))
    source.load(declared(AFTER), row(AFTER, id="3", remark=UNSENT), op="u")
    engine.declare(lake.url)

    times = {"seen", "day", "since", "made"}
    columns = ", ".join(f"CAST(`{name}` AS string) AS `{name}`" if name in times else f"`{name}`" for name in OLD_ROW)
    current = {it["id"]: it for it in engine.query(f"SELECT {columns} FROM $db.t_current")}
    assert current == {
        "1": OLD_ROW,
        "two": NEW_ROW,
        "3": NEW_ROW | {"id": "3", "remark": "long text"},
        "4": NEW_ROW | {"id": "4", "remark": None, "meta_missing": "remark"},
    }
    assert engine.query(f"SELECT {columns} FROM $db.t_typed WHERE id = '1'") == [OLD_ROW]


def test_nested_columns_that_change(engine, lake):
    def columns(name, inner, last):
        place = {"field": name, "type": "struct", "fields": inner}
        return [column("id", "int32"), place, {"field": "tags", "type": "array", "items": {"type": last}}]

    source = Source(lake.url)
    x, y = column("x", "int32"), column("y", "string")
    source.load(columns("at", [x], "int32"), {"id": 1, "at": {"x": 1}, "tags": [1]})
    source.load(columns("place", [x], "int32"), {"id": 2, "place": {"x": 2}, "tags": None})
    source.load(columns("place", [x, y], "string"), {"id": 3, "place": {"x": 3, "y": "z"}, "tags": ["a"]})
    engine.declare(lake.url)
    # Hive cannot print an array as JSON, so there the column has a member for each field.
    tags = "tags" if engine.dialect == "spark" else "coalesce(CAST(tags.tags[0] AS string), tags.tags_2[0])"
    rows = engine.query(f"SELECT id, place.x AS x, place.y AS y, {tags} AS tags FROM $db.t_current ORDER BY id")
    wanted = ["[1]", None, '["a"]'] if engine.dialect == "spark" else ["1", None, "a"]
    assert [tuple(it.values()) for it in rows] == list(
        zip([1, 2, 3], [1, 2, 3], [None, None, "z"], wanted, strict=True)
    )


def wide(count):
    names = [f"attribute_{number:03}" for number in range(count - 1)]
    return {"id": 1} | dict.fromkeys(names, "a")


def test_a_derby_metastore_takes_the_view_of_300_columns(engine, lake):
    first = wide(300)
    rows = "\n".join(map(json.dumps, [first, {"id": 1, "attribute_298": "b"}]))
    lakefeed("convert", "--input=records", "-", "--lake", lake.url, "--table=t", '--set=key=["id"]', stdin=rows)
    engine.declare(lake.url)
    current = engine.query("SELECT attribute_000, attribute_298, meta_missing FROM $db.t_current")
    assert current == [{"attribute_000": "a", "attribute_298": "b", "meta_missing": None}]


def stream_one(kafka, pipeline, table, message):
    topic = kafka.create_topic()
    kafka.produce(topic, [json.dumps(message).encode()])
    pipeline.stream(topic, "records", table=table, key=["id"])


def test_a_refused_view_keeps_no_partition_from_its_table(hive, kafka, pipeline):
    engine = Engine.of_hive(hive)
    stream_one(kafka, pipeline, "wide", wide(700))
    pipeline.settings["hive"] = engine.settings()
    member = pipeline.start()
    member.wait_until(lambda: "cannot declare the view wide_current" in member.output(), "the view to be refused")
    member.wait_until(lambda: engine.query("SHOW PARTITIONS $db.wide"), "the partition")
    assert engine.query("SELECT id FROM $db.wide") == [{"id": 1}]


def test_of_a_table_and_a_view_with_one_name_the_first_keeps_it(spark, old_metastore, kafka, pipeline):
    engine = Engine.of_spark(spark, old_metastore)
    pipeline.settings["hive"] = engine.settings()
    for tables in [{"ledger": 1, "book_typed": 2}, {"ledger_current": 3, "book": 4}]:
        for table, id in tables.items():
            stream_one(kafka, pipeline, table, {"id": id})
        pipeline.run_until_end()
    wanted = {"ledger_current": 1, "book_typed": 2, "ledger_current_table": 3, "book_typed_view": 4, "book_current": 4}
    assert {name: engine.query(f"SELECT id FROM $db.{name}")[0]["id"] for name in wanted} == wanted
