"""HDFS with two NameNodes and three DataNodes: short forms of what test_faults.py does under load."""

import contextlib
import os

import pytest

from harness import java
from harness.hdfs_ha import SERVICE, HaHdfs
from harness.lake import Lake
from harness.lakefeed import lakefeed


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(HaHdfs(tmp_path_factory.mktemp("ha"))) as cluster:
        cluster.wait_ready()
        yield cluster


@pytest.fixture
def lake(cluster):
    return Lake(cluster)


@pytest.fixture
def load(monkeypatch, cluster):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(cluster.conf))
    return lambda url, rows: lakefeed("convert", "--input", "records", "-", "--lake", url, "--table", "t", stdin=rows)


def test_a_port_after_a_name_service_is_ignored(load, lake):
    load(f"hdfs://{SERVICE}:8020{lake.path}", '{"id": 1}')
    assert [row["id"] for row in lake.rows("t")] == [1]


def test_viewfs_needs_no_fallback_link(monkeypatch, load, cluster, lake, tmp_path):
    cluster.call("PUT", lake.path, "MKDIRS")
    java.write_site_xml(tmp_path / "core-site.xml", {"fs.viewfs.mounttable.all.link./data": lake.url})
    java.write_site_xml(tmp_path / "hdfs-site.xml", cluster.settings)
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    load("viewfs://all/data", '{"id": 1}')
    assert [row["id"] for row in lake.rows("t")] == [1]
    assert "viewfs://all/data/t" in lakefeed("ddl", "--lake", "viewfs://all/data").stdout


def test_a_frozen_datanode_is_found_once_and_then_left_out(load, cluster, lake):
    rows = "".join(f'{{"id": {id}, "text": "{os.urandom(500).hex()}"}}\n' for id in range(2000))
    added = cluster.bean("NameNodeActivity")["AddBlockOps"]
    with cluster.datanodes[0].frozen():
        done = load(lake.url, rows)

    assert "does not answer" in done.stderr
    statuses = [cluster.call("GET", file, "GETFILESTATUS").json()["FileStatus"] for file in lake.files("t")]
    assert [status["replication"] for status in statuses] == [3]
    assert sorted(row["id"] for row in lake.rows("t")) == list(range(2000))
    assert cluster.bean("NameNodeActivity")["AddBlockOps"] - added < 30


def test_commits_go_on_when_the_active_namenode_is_killed(cluster, lake, pipeline, feed):
    pipeline.settings["lake"]["hdfs"] = {"conf_dir": str(cluster.conf)}
    orders = feed()
    member = pipeline.start()
    orders.send(1000)
    orders.wait_committed()

    orders.send(5000)
    cluster.namenode.kill()
    orders.send(1000)
    member.wait_until(lambda: not member.get("/readyz").ok, "the outage to show")
    cluster.activate(1 - cluster.active)

    orders.wait_committed(seconds=180)
    member.wait_ready()
    orders.check()
