"""`<table>_current` equals the source after a sample of the random histories in `tests/histories`."""

import json
import os
import subprocess
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest

# How to read the text of a value, by the kinds of column in tests/histories/columns.rs.
READERS = {
    "Int": int,
    "Long": int,
    "Text": str,
    "Decimal2": Decimal,
    "Decimal4": Decimal,
    "Millis": lambda text: datetime.fromisoformat(text.removesuffix("Z")),
    "Micros": lambda text: datetime.fromisoformat(text.removesuffix("Z")),
    "Boolean": lambda text: {"1": True, "true": True, "0": False, "false": False}[text.lower()],
}


@pytest.fixture(scope="module")
def sample_lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("histories")
    command = ["cargo", "test", "--locked", "--test", "histories", "sample_lake"]
    subprocess.run(command, cwd=Path(__file__).parent, env=os.environ | {"LAKEFEED_SAMPLE_LAKE": str(lake)}, check=True)
    return lake


def by_key(rows, source):
    """`rows` are pairs of values as text and the names of missing columns."""

    def read(values, missing):
        cells = {name: values[name] and READERS[kind](values[name]) for name, kind in source["kinds"].items()}
        # The view keeps a column that the source has dropped.
        return cells | {"meta_missing": sorted(name for name in missing if name not in source["dropped"])}

    return sorted((read(*row) for row in rows), key=lambda row: row["id"])


def test_the_view_equals_the_source(engine, sample_lake):
    sources = json.loads((sample_lake / "_sources.json").read_text())
    assert any(row["missing"] for source in sources.values() for row in source["rows"])
    engine.declare(str(sample_lake))
    current, wanted = {}, {}
    for table, source in sources.items():
        # Clients move a timestamp into the machine's zone. Its text is in UTC.
        columns = ", ".join(f"CAST({name} AS string) AS {name}" for name in source["kinds"])
        rows = engine.query(f"SELECT {columns}, meta_missing FROM $db.{table}_current")
        missing = [[] if row["meta_missing"] is None else row["meta_missing"].split(",") for row in rows]
        current[table] = by_key(zip(rows, missing, strict=True), source)
        wanted[table] = by_key([(row["values"], row["missing"]) for row in source["rows"]], source)
    assert current == wanted
