"""A real Debezium reads a real PostgreSQL table, and the lake's values equal the database's."""

import base64
import datetime as dt
import math
import re
import struct
from decimal import Decimal

import pytest

from e2e import postgres_types
from e2e.postgres_types import COLUMNS, LARGE_COLUMNS, LARGE_ID

FIRST, LAST = "0001-01-01 00:00:00", "9999-12-31 23:59:59.999999"


def clamped(kind):
    return f"CASE WHEN {{0}} IS NOT NULL THEN least(greatest({{0}}, '{FIRST}'), '{LAST}'::{kind}) END"


# How PostgreSQL itself is asked for each value in the form that the lake promises. Other types are taken as they are.
AS_IN_LAKE = {
    "real": "{}::float8",
    "numeric(50,5)": "{}::text",
    "numeric": "{}::text",
    "money": "{}::numeric",
    "date": clamped("date"),
    "time": "{}::text",
    "time(3)": "{}::text",
    "timetz": "({} AT TIME ZONE 'UTC')::time::text || 'Z'",
    "timestamp": clamped("timestamp") + "::timestamptz",
    "timestamp(3)": f"date_trunc('milliseconds', {clamped('timestamp')})::timestamptz",
    "timestamptz": clamped("timestamptz"),
    # Debezium sends a length of time, in which a month has 30.4375 days where PostgreSQL's has 30.
    "interval": "extract(epoch FROM {0}) + extract(month FROM {0}) * 0.4375 * 86400",
    "bit(10)": "{}::integer",
    **dict.fromkeys(["uuid", "json", "jsonb", "xml", "int4range", "point"], "{}::text"),
    "inet": "abbrev({})",
    "bit(1)": "{} = B'1'",
    "timestamp[]": "{}::timestamptz[]",
    "uuid[]": "{}::text[]",
}
# What a user must say about messages that carry no schema.
BARE_COLUMNS = {
    "c_decimal": {"from": "decimal-base64(12,2)"},
    "c_decimal_38": {"from": "decimal-base64(38,10)"},
    "c_added": {"from": "decimal-base64(8,3)"},
    "c_date": {"from": "epoch-days"},
    "c_timestamp": {"from": "epoch-micros"},
    "c_timestamp_3": {"from": "epoch-millis"},
    "c_timestamptz": {"type": "timestamp-micros"},
    "c_double": {"type": "double"},
}
SELF_EVIDENT = ["c_smallint", "c_integer", "c_bigint", "c_boolean", "c_text", "c_varchar", "c_uuid", "c_default"]


def table_rows(database):
    columns = ", ".join(f"{AS_IN_LAKE.get(kind, '{}').format(name)} AS {name}" for name, kind, *_ in COLUMNS)
    return {row["id"]: row for row in database.execute(f"SELECT id, c_added, {columns} FROM things")}


def in_source_order(rows):
    return sorted(rows, key=lambda row: (row["meta_position"], row["meta_offset"], row["meta_row"]))


def current_rows(rows):
    current = {}
    for row in in_source_order(rows):
        if row["meta_op"] == "truncate":
            current.clear()
        elif row["meta_op"] == "delete":
            del current[row["id"]]
        else:
            missing = row["meta_missing"].split(",") if row["meta_missing"] else []
            current[row["id"]] = row | {name: current[row["id"]][name] for name in missing}
    return current


def from_json(value, like):
    """Reads a value of standard JSON as the kind of value that the database has there."""
    match like:
        case _ if value is None:
            return None
        case list() if len(value) == len(like):
            return [from_json(*pair) for pair in zip(value, like, strict=True)]
        case dt.datetime() | dt.date():
            return type(like).fromisoformat(value)
        case bytes():
            return base64.b64decode(value, validate=True)
        case Decimal() if isinstance(value, str) and not value.startswith(("P", "-P")):
            return Decimal(value)
        case float():
            return float(value)
    return value


def comparable(name, value):
    """Puts the lake's value into the form that `table_rows` asked for."""
    if value is None:
        return None
    if name == "c_real":
        return struct.unpack("f", struct.pack("f", value))[0]
    if name == "c_interval":
        sign, *parts = re.fullmatch(r"(-?)PT(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?", value).groups("0")
        hours, minutes, seconds = map(Decimal, parts)
        return (hours * 3600 + minutes * 60 + seconds) * (-1 if sign else 1)
    if name == "c_point":
        return f"({value['x']:g},{value['y']:g})"
    return value


def differences(database, lake_rows, names, format):
    found = []
    table = table_rows(database)
    assert lake_rows.keys() == table.keys()
    for id, row in table.items():
        for name in names:
            value, wanted = lake_rows[id].get(name), row[name]
            value = comparable(name, from_json(value, wanted) if format == "json" else value)
            both_nan = all(isinstance(each, float) and math.isnan(each) for each in (value, wanted))
            if not both_nan and (value != wanted or type(value) is not type(wanted)):
                found.append(f"row {id}, {name}: the lake has {value!r:.80}, the database {wanted!r:.80}")
    return found


@pytest.mark.parametrize(("schemas", "format"), [(True, "avro"), (True, "json"), (False, "avro")])
def test_the_lake_equals_the_database(database, debezium, lake, pipeline, schemas, format):
    postgres_types.create(database)
    postgres_types.insert_rows(database, 1)
    capture = debezium.capture(database, schemas)
    pipeline.stream(capture.topic("things"), "debezium", table="things", format=format)
    names = ["c_added", *(name for name, *_ in COLUMNS)]
    if not schemas:
        pipeline.settings["stream"][0]["columns"] = BARE_COLUMNS
        names = [*BARE_COLUMNS, *SELF_EVIDENT]
    pipeline.run_until_end()
    postgres_types.change(database)
    capture.sync()
    pipeline.run_until_end()

    assert lake.rows("dead_letters") == []
    rows = in_source_order(lake.rows("things"))
    assert not (found := differences(database, current_rows(rows), names, format)), "\n".join(found)
    assert [row["meta_offset"] for row in rows] == sorted(row["meta_offset"] for row in rows)

    def history(id):
        return [row["meta_op"] for row in rows if row["id"] == id]

    assert history(1) == ["snapshot", "update"]
    assert history(202) == ["insert", "delete"]
    assert (history(201), history(301)) == (["insert", "delete"], ["insert"])
    *_, update = (row for row in rows if row["id"] == LARGE_ID)
    assert update["meta_missing"] == ",".join(LARGE_COLUMNS)
    assert [update[name] for name in LARGE_COLUMNS] == [None] * len(LARGE_COLUMNS)

    database.execute("TRUNCATE things")
    postgres_types.insert_rows(database, 601)
    capture.sync()
    pipeline.run_until_end()
    assert differences(database, current_rows(lake.rows("things")), names, format) == []


def test_positions_sort_overlapping_transactions_in_commit_order(postgres, database, debezium, lake, pipeline):
    database.execute("CREATE TABLE counters (id integer PRIMARY KEY)")
    capture = debezium.capture(database)
    with postgres.connect(database.info.dbname) as slow, slow.transaction():
        slow.execute("INSERT INTO counters VALUES (2)")
        database.execute("INSERT INTO counters VALUES (1)")
    database.execute("INSERT INTO counters VALUES (3)")
    capture.sync()
    pipeline.stream(capture.topic("counters"), "debezium", table="counters")
    pipeline.run_until_end()

    assert [row["id"] for row in in_source_order(lake.rows("counters"))] == [1, 2, 3]


def test_heartbeats_and_transaction_markers_give_no_rows(kafka, database, debezium, lake, pipeline):
    database.execute("CREATE TABLE counters (id integer PRIMARY KEY)")
    settings = {"provide.transaction.metadata": True, "heartbeat.interval.ms": 100}
    capture = debezium.capture(database, settings=settings)
    database.execute("INSERT INTO counters VALUES (1)")
    capture.sync()
    others = [f"{capture.prefix}.transaction", f"__debezium-heartbeat.{capture.prefix}"]
    assert all(kafka.end_offsets(topic)[0] for topic in others)
    pipeline.stream(capture.topic("counters"), "debezium", topics=[capture.topic("counters"), *others])
    pipeline.run_until_end()

    [file] = [file for file in lake.hdfs.files(lake.path) if "/dt=" in file]
    assert [row["id"] for row in lake.rows(file.split("/")[2])] == [1]
