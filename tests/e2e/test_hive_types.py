"""Every column type reaches Hive and Spark with its value, from servers that are not in UTC."""

import base64
import json
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
from pywebhdfs.webhdfs import PyWebHdfsClient

from harness.kafka import Record
from harness.lake import decode
from harness.lakefeed import lakefeed
from harness.process import HOST

EPOCH = datetime(1970, 1, 1)


def b64(data):
    return base64.b64encode(data).decode()


def micros(text):
    return (datetime.fromisoformat(text) - EPOCH) // timedelta(microseconds=1)


def field(name, type, /, **more):
    return {"field": name, "type": type, "optional": True, **more}


MICROS = {"name": "io.debezium.time.MicroTimestamp"}
PRECISION = {"scale": "10", "connect.decimal.precision": "38"}
FIELDS = [
    field("id", "int32"),
    field("Flag", "boolean"),
    field("big", "int64"),
    field("single", "float"),
    field("double", "double"),
    field("select", "string"),
    field("raw", "bytes"),
    field("amount", "bytes", name="org.apache.kafka.connect.data.Decimal", parameters=PRECISION),
    field("born", "int32", name="io.debezium.time.Date"),
    field("coarse", "int64", name="io.debezium.time.Timestamp"),
    field("fine", "int64", **MICROS),
    field("clock", "int64", name="io.debezium.time.MicroTime"),
    field("address", "struct", fields=[field("City", "string"), field("since", "int64", **MICROS)]),
    field("tags", "array", items={"type": "string", "optional": True}),
    field("counts", "map", keys={"type": "string"}, values={"type": "int32", "optional": True}),
]
# The first time does not exist in New York, where the servers are. The second is before 1970.
TIMES = ["2024-03-10 02:30:15.123456", "1969-12-31 23:59:58.999999", "9999-12-31 23:59:59.999999"]
AMOUNT = "-1234567890123456789012345678.0123456789"
TEXT = 'a "line"\nand é€😀\t\\'


def record(id, time, fields=FIELDS, **more):
    payload = {
        "id": id,
        "Flag": True,
        "big": -(2**63),
        "single": 1.5,
        "double": 0.1,
        "select": TEXT,
        "raw": b64(b"\x00\xff\n"),
        "amount": b64(int(AMOUNT.replace(".", "")).to_bytes(16, signed=True)),
        "born": (date(1900, 2, 28) - EPOCH.date()).days,
        "coarse": micros(time) // 1000,
        "fine": micros(time),
        "clock": 36_930_500_000,
        "address": {"City": "Oslo", "since": micros(time)},
        "tags": ["x", None],
        "counts": {"Key": 7},
    }
    return connect(fields, payload | more)


def connect(fields, payload):
    return json.dumps({"schema": {"type": "struct", "fields": fields}, "payload": payload}).encode()


def as_text(value):
    return f"CAST({value} AS string)"


READS = {
    "flag": ("flag", lambda _: True),
    "big": ("big", lambda _: -(2**63)),
    "single": ("single", lambda _: 1.5),
    "dbl": ("`double`", lambda _: 0.1),
    "txt": ("`select`", lambda _: TEXT),
    "raw": ("hex(raw)", lambda _: "00FF0A"),
    "amount": ("amount", lambda _: Decimal(AMOUNT)),
    "born": (as_text("born"), lambda _: "1900-02-28"),
    "coarse": (as_text("coarse"), lambda time: time[:-3]),
    "fine": (as_text("fine"), lambda time: time),
    "clock": ("clock", lambda _: "10:15:30.5"),
    "city": ("address.city", lambda _: "Oslo"),
    "since": (as_text("address.since"), lambda time: time),
    "tag": ("concat(tags[0], size(tags))", lambda _: "x2"),
    "counted": ("counts['Key']", lambda _: 7),
}


def read(engine, view, *more):
    columns = ", ".join(["id", *(f"{sql} AS {name}" for name, (sql, _) in READS.items()), *more])
    return sorted(engine.query(f"SELECT {columns} FROM $db.{view}"), key=lambda row: row["id"])


def expected(id, time, **more):
    return {"id": id, **{name: value(time) for name, (_, value) in READS.items()}, **more}


@pytest.mark.parametrize("format", ["avro", "json"])
@pytest.mark.parametrize("way", ["ddl", "metastore"])
def test_values_before_and_after_a_new_column(engine, kafka, pipeline, lake, format, way):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="things", format=format, key=["id"])
    if way == "metastore":
        pipeline.settings["hive"] = engine.settings()

    def land(messages):
        kafka.produce(topic, messages)
        pipeline.run_until_end()
        if way == "ddl":
            engine.declare(lake.url, "--replace")
        engine.refresh("things")

    land([record(id, time) for id, time in enumerate(TIMES)])
    assert read(engine, "things_typed") == [expected(id, time) for id, time in enumerate(TIMES)]
    types = {row["col_name"].lower(): row["data_type"] for row in engine.query("DESCRIBE $db.things_typed")}
    assert [types[name] for name in ("amount", "born", "fine")] == ["decimal(38,10)", "date", "timestamp"]

    wider = [*FIELDS, field("added", "string")]
    wider[12] = field("address", "struct", fields=[*FIELDS[12]["fields"], field("zip", "int32")])
    address = {"City": "Oslo", "since": micros(TIMES[0]), "zip": 150}
    land([record(3, TIMES[0], wider, added="new", address=address), connect(wider, {"id": 4})])
    rows = [expected(id, time, added=None, zip=None) for id, time in enumerate(TIMES)]
    rows.append(expected(3, TIMES[0], added="new", zip=150))
    for view in ("things_typed", "things_current"):
        *full, empty = read(engine, view, "added", "address.zip AS zip")
        assert full == rows
        assert {name for name, value in empty.items() if value is not None} == {"id"}


def test_an_avro_table_follows_its_schema_file_unaided(engine, lake):
    load = ("convert", "--input", "records", "-", "--lake", lake.url, "--table", "t")
    lakefeed(*load, stdin='{"id": 1}')
    engine.declare(lake.url)
    lakefeed(*load, stdin='{"id": 2, "note": "new"}')
    engine.refresh("t")
    assert {row["id"]: row["note"] for row in engine.query("SELECT id, note FROM $db.t")} == {1: None, 2: "new"}


@pytest.mark.parametrize("way", ["ddl", "metastore"])
def test_odd_paths_partitions_and_dead_letters(engine, kafka, pipeline, lake, way):
    regions = ["a/b: 100%", "it's ${x}; `é`", "back\\slash", None]
    topic = kafka.create_topic()
    rows = [json.dumps({"id": id, "region": region}).encode() for id, region in enumerate(regions)]
    kafka.produce(topic, [*rows, Record(b"{\xff", key=b"k")])
    pipeline.settings["lake"]["url"] = url = f"{lake.url}/o'neil; lake"
    pipeline.stream(topic, "records", table="order", partition_by=["region", "hour"])
    if way == "metastore":
        pipeline.settings["hive"] = engine.settings()
    pipeline.run_until_end()
    if way == "ddl":
        engine.declare(url)
        engine.declare(url)

    found = sorted(engine.query("SELECT id, region, p_region FROM $db.`order`"), key=lambda row: row["id"])
    assert [row["region"] for row in found] == regions
    assert [row["p_region"] for row in found[:3]] == regions[:3]
    columns = "`offset`, reason, hex(`value`) AS bytes, size(headers) AS headers, year(rejected_at) > 2000 AS dated"
    letter = {"offset": 4, "reason": "malformed", "bytes": "7BFF", "headers": 0, "dated": True}
    assert engine.query(f"SELECT {columns} FROM $db.dead_letters") == [letter]


def test_hadoop_style_json_has_times_in_its_view(engine, lake):
    keys = ("--set", "format=json", "--set", "json_style=hadoop")
    stdin = record(0, TIMES[0]).decode()
    lakefeed("convert", "--input", "records", "-", "--lake", lake.url, "--table", "t", *keys, stdin=stdin)
    engine.declare(lake.url)
    columns = ", ".join(f"{as_text(name)} AS {name}" for name in ("born", "coarse", "fine"))
    times = {"born": "1900-02-28", "coarse": TIMES[0][:-3], "fine": TIMES[0]}
    assert engine.query(f"SELECT {columns} FROM $db.t_typed") == [times]


def test_pywebhdfs_lists_and_reads_the_files(hdfs, lake):
    lakefeed("convert", "--input", "records", "-", "--lake", lake.url, "--table", "t", stdin='{"id": 1}\n{"id": 2}')
    client = PyWebHdfsClient(host=HOST, port=hdfs.http_port, user_name=hdfs.user)
    path = f"{lake.path}/t"
    for _ in ("day", "file"):
        [entry] = client.list_dir(path.lstrip("/"))["FileStatuses"]["FileStatus"]
        path += f"/{entry['pathSuffix']}"
    assert [row["id"] for row in decode(path, client.read_file(path.lstrip("/")))] == [1, 2]
