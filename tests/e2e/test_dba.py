"""`<table>_current` equals the database after all that `dba.run` does to it."""

import contextlib
from typing import NamedTuple

import pytest

from e2e import dba
from e2e.current_rows import assert_equal, read_view
from harness.lake import Lake
from harness.lakefeed import Pipeline
from harness.sql import Engine, Rows


class Outcome(NamedTuple):
    lake: Lake
    spark: Engine
    rows: Rows


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(dba.PostgresSource, id="postgresql"),
        pytest.param(dba.MySqlSource, id="mysql", marks=pytest.mark.conda),
    ],
)
def outcome(request, tmp_path_factory, kafka, kafka_connect, hdfs, spark, old_metastore):
    directory, lake, engine = tmp_path_factory.mktemp("dba"), Lake(hdfs), Engine.of_spark(spark, old_metastore)
    with contextlib.ExitStack() as stack:
        stack.callback(kafka_connect.stop_connectors)
        pipeline = stack.enter_context(contextlib.closing(Pipeline(directory, kafka.brokers, lake.url)))
        pipeline.settings["hive"] = engine.settings()
        rows = dba.run(request.param(stack, directory, kafka_connect), kafka, pipeline, lake)
    return Outcome(lake, engine, rows)


def test_on_spark_as_the_member_declared_it(outcome):
    assert_equal(read_view(outcome.spark, outcome.rows), outcome.rows)


def test_on_hive_as_ddl_declares_it(outcome, hive):
    engine = Engine.of_hive(hive)
    engine.declare(outcome.lake.url)
    assert_equal(read_view(engine, outcome.rows), outcome.rows)
