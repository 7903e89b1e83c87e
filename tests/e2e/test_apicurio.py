"""Debezium writes with Apicurio's converters, and lakefeed gets the schemas from a real Apicurio Registry."""

import datetime as dt
import re

import pytest

from e2e.current_rows import assert_equal, read_view, unattended
from e2e.workload import SqlWorkload, decimals, integers, large_text, or_null, text, times

COLUMNS = [
    ("note", "text", text),
    ("price", "numeric(10,2)", decimals(10, 2)),
    ("code", "bigint", integers(-(2**63), 2**63 - 1)),
    ("shipped", "timestamp", times(dt.timedelta(microseconds=1))),
    ("doc", "text", large_text),
]


CONFLUENT = {"headers.enabled": False, "as-confluent": True, "use-id": "contentId"}


def has_header(name):
    return lambda message: name in dict(message.headers())


def starts_with(pattern):
    return lambda message: re.match(pattern, message.value())


@pytest.mark.parametrize(
    ("converter", "options", "is_framed"),
    [
        pytest.param("AvroConverter", {}, has_header("apicurio.value.globalId"), id="header"),
        pytest.param("AvroConverter", {"use-id": "contentId"}, has_header("apicurio.value.contentId"), id="content-id"),
        pytest.param("AvroConverter", {"headers.enabled": False}, starts_with(rb"\0{8}[^\0]"), id="8-bytes"),
        pytest.param("AvroConverter", CONFLUENT, starts_with(rb"\0{4}[^\0]"), id="confluent"),
        pytest.param("ExtJsonConverter", {}, starts_with(rb'{"schemaId":'), id="json"),
    ],
)
def test_the_view_equals_the_database(
    apicurio, database, old_debezium, kafka, pipeline, lake, on_spark, converter, options, is_framed
):
    declared = ", ".join(f"{name} {kind}" for name, kind, _ in COLUMNS)
    database.execute(f"CREATE TABLE orders (id int PRIMARY KEY, {declared})")
    workload = SqlWorkload(database, {name: or_null(make) for name, _, make in COLUMNS}, seed=4)
    capture = old_debezium.capture(database, settings=apicurio.converters(converter, options))
    pipeline.settings["registry"] = {"url": apicurio.confluent_api}
    pipeline.stream(capture.topic("orders"), "debezium", table="orders")

    with unattended(pipeline, kafka, lake):
        with workload.running():
            workload.move_on()
            with workload.paused():
                database.execute("ALTER TABLE orders ADD weight int")
                workload.columns["weight"] = or_null(integers(0, 1000))
            workload.move_on()
            workload.wait_for_changes()
        capture.sync()

    rows = database.execute("SELECT * FROM orders").fetchall()
    assert_equal(read_view(on_spark, rows), rows)
    assert all(is_framed(message) for message in kafka.consume(capture.topic("orders")) if message.value())
