"""Follows docs/getting-started.md, with the page's own messages, settings and query."""

import re
from pathlib import Path

import pytest

from harness.lakefeed import lakefeed
from harness.process import unique

PAGE = (Path(__file__).parents[2] / "docs/getting-started.md").read_text()


def between(start, end):
    return PAGE.split(start)[1].split(end)[0]


@pytest.mark.long
def test_ten_lines_of_settings_give_a_queryable_table(tmp_path, kafka, lake, hive):
    topic, database = kafka.create_topic("rides"), unique("db")
    kafka.produce(topic, between("<<'END'\n", "END").encode().splitlines())
    text = between("```toml\n", "```")
    assert len(text.splitlines()) <= 10
    text = text.replace("localhost:9092", kafka.brokers).replace("hdfs://localhost:8020/lake", lake.url)
    settings = tmp_path / "rides.toml"
    settings.write_text(text.replace('"rides"', f'"{topic}"'))

    assert between("  table rides, key id\n", "  hdfs://") in lakefeed("check", "-c", settings).stdout
    lakefeed("run", "-c", settings, "--until-end")
    for statement in lakefeed("ddl", "-c", settings, "--database", database).stdout.split(";\n")[:-1]:
        hive.query(statement)

    rows = hive.query(between("```sql\n", "```").replace("rides", f"{database}.{topic}"))
    assert [tuple(map(str, row.values())) for row in rows] == re.findall(r"^\| (\d) \| (\w+) \| (\S+) \|$", PAGE, re.M)
    assert rows
