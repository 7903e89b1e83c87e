"""Follows docs/mysql.md, with the page's own statements, connector, settings and query."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from harness.lakefeed import lakefeed
from harness.mysql import MySql
from harness.process import HOST, unique

PAGE = (Path(__file__).parents[2] / "docs/mysql.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def execute(database, script):
    for statement in script.split(";\n")[:-1]:
        database.execute(statement)


@pytest.mark.conda
def test_the_page_leads_to_the_current_rows(tmp_path, kafka, debezium, lake, metastore, hive):
    prepare, change, query = blocks("sql")
    prefix, hive_database = unique("shop"), unique("db")
    topic = f"{prefix}.inventory.parts"

    def wait_for(text):
        def has_arrived():
            return any(text in (message.value() or b"") for message in kafka.consume(topic))

        debezium.wait_until(prefix, has_arrived, f"Debezium to send {text}")

    with contextlib.closing(MySql(tmp_path)) as server:
        server.wait_ready()
        database = server.connect("mysql")
        execute(database, prepare)
        connector = json.loads(blocks("json")[0]) | {
            "database.hostname": HOST,
            "database.port": server.port,
            "topic.prefix": prefix,
            "schema.history.internal.kafka.bootstrap.servers": kafka.brokers,
            "schema.history.internal.kafka.topic": f"history.{prefix}",
        }
        debezium.start_connector(prefix, connector)
        wait_for(b"gear")

        text = blocks("toml")[0].replace('"shop', f'"{prefix}').replace("localhost:9092", kafka.brokers)
        text = text.replace("hdfs://localhost:8020/lake", lake.url)
        text = text.replace('"thrift://localhost:9083"', f'"{metastore.uri}"\nhive.database = "{hive_database}"')
        settings = tmp_path / "shop.toml"
        settings.write_text(text)
        assert "table parts, key id" in lakefeed("check", "-c", settings).stdout
        lakefeed("run", "-c", settings, "--until-end")

        execute(database, change)
        wait_for(b"spring")
        lakefeed("run", "-c", settings, "--until-end")
        debezium.stop_connector(prefix)

    rows = hive.query(query.replace("parts_current", f"{hive_database}.parts_current").rstrip(";\n"))
    expected = re.findall(r"^\| (\d) \| (\w+) \| (\S+) \| (\d+) \|$", PAGE, re.M)
    assert len(expected) == 3
    assert [tuple(map(str, row.values())) for row in rows] == expected
