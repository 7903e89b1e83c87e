"""Servers start when a test first asks for them and stop when the run ends. Each test has its own lake and names."""

import contextlib
import functools
import signal

import pytest

from e2e.feed import Feed
from harness.apicurio import Apicurio
from harness.debezium import Debezium
from harness.hdfs import Hdfs
from harness.hive import HiveServer, Metastore
from harness.kafka import Kafka
from harness.lake import Lake
from harness.lakefeed import Pipeline
from harness.mongodb import MongoDb
from harness.mysql import MySql
from harness.postgres import Postgres
from harness.registry import Registry
from harness.spark import spark_session
from harness.sql import Engine


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the slow tests too")
    parser.addoption("--conda", action="store_true", help="run the tests that need servers from conda-forge too")


def pytest_configure():
    # Stop the servers on SIGTERM, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    for group in ("long", "conda"):
        if not config.getoption(f"--{group}"):
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(group)])
            items[:] = [item for item in items if not item.get_closest_marker(group)]


def serve(server):
    with contextlib.closing(server):
        server.wait_ready()
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    yield from serve(Kafka(tmp_path_factory.mktemp("kafka")))


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    yield from serve(Hdfs(tmp_path_factory.mktemp("hdfs")))


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    yield from serve(Postgres(tmp_path_factory.mktemp("postgres")))


@pytest.fixture
def old_mysql(tmp_path_factory):
    yield from serve(MySql(tmp_path_factory.mktemp("mysql"), version="8.0.20"))


@pytest.fixture(scope="module")
def mongodb(tmp_path_factory):
    yield from serve(MongoDb(tmp_path_factory.mktemp("mongodb")))


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    yield from serve(Apicurio(tmp_path_factory.mktemp("apicurio")))


@pytest.fixture(scope="session")
def kafka_connect(tmp_path_factory, kafka):
    yield from serve(Debezium(tmp_path_factory.mktemp("connect"), kafka))


@pytest.fixture(scope="module")
def old_kafka_connect(tmp_path_factory, kafka):
    yield from serve(Debezium(tmp_path_factory.mktemp("old_connect"), kafka, version="3.6"))


@pytest.fixture
def database(postgres):
    with postgres.create_database() as database:
        yield database


@pytest.fixture
def debezium(kafka_connect):
    yield kafka_connect
    kafka_connect.stop_connectors()


@pytest.fixture
def old_debezium(old_kafka_connect):
    yield old_kafka_connect
    old_kafka_connect.stop_connectors()


@pytest.fixture
def registry():
    with contextlib.closing(Registry()) as registry:
        yield registry


@pytest.fixture
def lake(hdfs):
    return Lake(hdfs)


@pytest.fixture
def pipeline(tmp_path, kafka, lake):
    with contextlib.closing(Pipeline(tmp_path, kafka.brokers, lake.url)) as pipeline:
        yield pipeline


@pytest.fixture(scope="session")
def metastore(tmp_path_factory, hdfs):
    yield from serve(Metastore(tmp_path_factory.mktemp("metastore"), hdfs))


@pytest.fixture(scope="session")
def hive(tmp_path_factory, hdfs, metastore):
    yield from serve(HiveServer(tmp_path_factory.mktemp("hive"), hdfs, metastore))


@pytest.fixture(scope="session")
def old_metastore(tmp_path_factory, hdfs):
    yield from serve(Metastore(tmp_path_factory.mktemp("old_metastore"), hdfs, version="2.3"))


@pytest.fixture(scope="session")
def spark(tmp_path_factory, old_metastore):
    with spark_session(tmp_path_factory.mktemp("spark"), old_metastore) as session:
        yield session


@pytest.fixture(params=["hive", "spark"])
def engine(request):
    if request.param == "hive":
        return Engine.of_hive(request.getfixturevalue("hive"))
    return Engine.of_spark(request.getfixturevalue("spark"), request.getfixturevalue("old_metastore"))


@pytest.fixture
def on_spark(spark, old_metastore, pipeline):
    """Spark, with the tables and views that the members of `pipeline` declare."""
    engine = Engine.of_spark(spark, old_metastore)
    pipeline.settings["hive"] = engine.settings()
    return engine


@pytest.fixture
def feed(kafka, registry, pipeline, lake):
    """Call it to add a topic of orders to `pipeline`."""
    return functools.partial(Feed, kafka, registry, pipeline, lake)
