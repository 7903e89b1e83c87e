"""One PostgreSQL table goes through Debezium and Kafka, and through Sqoop in a JVM that is not in UTC."""

import io
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import fastavro
import pytest

from harness import java
from harness.lakefeed import binary, lakefeed
from harness.postgres import jdbc_url
from harness.process import unique
from harness.producers import ATOM_NAMESPACES

ZONE = "America/New_York"
TABLE = """
    CREATE TABLE parts (
        id integer PRIMARY KEY, name text, stock bigint, price numeric(20, 2), weight double precision, ratio real,
        active boolean, made date, seen timestamp, shipped timestamptz, opens time, picture bytea
    )"""
# The times fall into both changes of daylight saving time, and before the Gregorian calendar.
ROWS = r"""
    INSERT INTO parts VALUES
    (1, E'A€ "ü"\\\n\t😀', 9007199254740993, 123456789012345678.90, 1e7, 1.1, true, '2023-11-14',
        '2023-11-14 17:13:20.123456', '2023-11-14 22:13:20.5+00', '10:15:30', '\x00ff41'),
    (2, '', -1, -0.50, 1e-4, 'NaN', false, '1969-12-31', '2024-11-03 01:30', '2024-11-03 05:30+00', '00:00', '\x'),
    (3, 'gap', 0, 0, -0.1, 0, true, '1500-03-01', '2024-03-10 02:30', '1950-06-01 12:00+00', '23:59:59', NULL),
    (4, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    INSERT INTO parts SELECT n, 'part ' || n, n * 1000, n / 4.0, n / 8.0, n, n % 2 = 0, date '2020-01-01' + n,
        timestamp '2020-01-01' + n * interval '25:00:00.001', now(), time '00:00' + n * interval '1 minute', 'x'
    FROM generate_series(5, 500) n"""


@pytest.fixture
def sqoop(database, hdfs, tmp_path):
    """Imports the table into a new directory on HDFS, and returns its path."""
    database.execute(TABLE)

    def extract():
        path, code = f"/{unique('sqoop')}", tmp_path / unique("code")
        hadoop = ["-fs", hdfs.url, "-D", f"hadoop.tmp.dir={code}", "-D", "mapreduce.client.completion.pollinterval=100"]
        source = ["--connect", jdbc_url(database), "--table", "parts", "--num-mappers", "2"]
        target = ["--as-avrodatafile", "--target-dir", path, "--outdir", code, "--bindir", code]
        flags = [f"-Duser.timezone={ZONE}"]
        # The local job runner looks for the class that Sqoop generates on its own class path.
        code.mkdir()
        java.run("sqoop", "org.apache.sqoop.Sqoop", "import", *hadoop, *source, *target, flags=flags, conf=code)
        return path

    return extract


def adopt(hdfs, extract):
    return {"table": "parts", "schema": f"{hdfs.url}{extract}/part-m-00000.avro", "source_time_zone": ZONE}


def test_both_layers_give_the_same_rows(sqoop, database, debezium, pipeline, lake, hdfs):
    capture = debezium.capture(database)
    database.execute(ROWS)
    database.execute("UPDATE parts SET price = price + 1, name = 'changed' WHERE id % 10 = 0")
    database.execute("UPDATE parts SET id = 1000 WHERE id = 11")
    database.execute("DELETE FROM parts WHERE id % 50 = 7")
    capture.sync()
    extract = sqoop()
    pipeline.stream(capture.topic("parts"), "debezium", **adopt(hdfs, extract))
    pipeline.run_until_end()

    sides = [f"{lake.url}/parts", hdfs.url + extract, "--key", "id"]
    assert "B: 490 rows in 2 files, 490 current" in lakefeed("compare", *sides).stdout

    part = f"{extract}/part-m-00000.avro"
    under_table_schema = fastavro.reader(io.BytesIO(hdfs.read(part)), lake.schema("parts"))
    assert next(under_table_schema)["meta_op"] is None

    reader = fastavro.reader(io.BytesIO(hdfs.read(part)))
    rows, planted = list(reader), io.BytesIO()
    rows[0]["seen"] += 1
    fastavro.writer(planted, reader.writer_schema, rows)
    hdfs.call("DELETE", part, "DELETE")
    hdfs.write(part, planted.getvalue())
    report = lakefeed("compare", *sides, code=1).stdout
    assert report.endswith("Rows that differ: 1\n  in seen: 1\n    id=1: 1700000000123 in A, 1700000000124 in B\n")


@pytest.mark.parametrize(("style", "jars"), [("hadoop", "avro_text"), ("hadoop-1.8", "sqoop")])
def test_both_layers_give_the_json_of_java(sqoop, database, debezium, pipeline, lake, hdfs, tmp_path, style, jars):
    database.execute(ROWS)
    capture = debezium.capture(database)
    extract = sqoop()
    java.run(jars, str(java.PROGRAMS / "avro_text/AvroAsText.java"), hdfs.url + extract, tmp_path / "text")
    wanted = sorted(line for part in (tmp_path / "text").glob("part-*") for line in part.read_bytes().splitlines(True))
    assert len(wanted) == 500

    keys = {"format": "json", "json_style": style, "meta": False}
    pipeline.stream(capture.topic("parts"), "debezium", **adopt(hdfs, extract), **keys)
    pipeline.run_until_end()
    assert sorted(line for file in lake.files("parts") for line in hdfs.read(file).splitlines(True)) == wanted

    settings = ["--set", f"json_style={style}", "--set", "meta=false"]
    lakefeed("convert", "--input", "records", hdfs.url + extract, *settings, "--out", f"{lake.url}/new/batch.json")
    assert sorted(hdfs.read(f"{lake.path}/new/batch.json").splitlines(True)) == wanted
    lakefeed("compare", f"{lake.url}/parts", hdfs.url + extract, "--key", "id")


def test_an_extract_and_the_changes_after_it_make_one_table(sqoop, database, debezium, pipeline, lake, hdfs):
    database.execute(ROWS)
    capture = debezium.capture(database, settings={"snapshot.mode": "no_data"})
    database.execute("UPDATE parts SET name = 'before the extract' WHERE id <= 20")
    began = datetime.now(UTC).isoformat()
    first = sqoop()
    database.execute("UPDATE parts SET name = 'after the extract' WHERE id BETWEEN 15 AND 30")
    database.execute("DELETE FROM parts WHERE id > 490")
    capture.sync()
    pipeline.stream(capture.topic("parts"), "debezium", **adopt(hdfs, first))
    pipeline.run_until_end()

    load = ["convert", "--input", "records", hdfs.url + first, "-c", pipeline.file(), "--lake", lake.url]
    assert "--as-of" in lakefeed(*load, "--table", "parts", code=2).stderr
    for _ in range(2):
        lakefeed(*load, "--table", "parts", "--as-of", began, "--complete")
    assert sum(row["meta_op"] == "snapshot" for row in lake.rows("parts")) == 500
    lakefeed("compare", f"{lake.url}/parts", hdfs.url + sqoop(), "--key", "id")


@pytest.mark.long
def test_a_feed_of_two_gigabytes_converts_in_little_memory(tmp_path):
    properties = f'<d:Id m:type="Edm.Int32">7</d:Id><d:Note>{"x" * 1000}</d:Note>'
    entries = f"<entry><content><m:properties>{properties}</m:properties></content></entry>".encode() * 1000
    with subprocess.Popen(
        [binary(), "convert", "--input", "odata", "-", "--out", tmp_path / "out.avro"], stdin=subprocess.PIPE
    ) as convert:
        convert.stdin.write(f"<feed {ATOM_NAMESPACES}>".encode())
        convert.stdin.writelines([entries] * 2000)
        status = Path(f"/proc/{convert.pid}/status").read_text()
        convert.stdin.write(b"</feed>")
    assert convert.returncode == 0
    assert int(status.split("VmHWM:")[1].split()[0]) < 128 * 1024
    with (tmp_path / "out.avro").open("rb") as file:
        assert sum(block.num_records for block in fastavro.block_reader(file)) == 2_000_000
