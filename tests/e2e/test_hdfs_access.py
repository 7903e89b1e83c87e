"""Files and directories get the modes that Hadoop's own client would give them."""

import pytest
import tomli_w

from harness import java
from harness.lakefeed import lakefeed


@pytest.fixture
def load(tmp_path, lake):
    def load(**hdfs):
        settings = tmp_path / "lake.toml"
        settings.write_text(tomli_w.dumps({"lake": {"url": lake.url, "hdfs": hdfs}}))
        lakefeed(
            "convert", "--input", "records", "-", "-c", settings, "--lake", lake.url, "--table", "t", stdin='{"a":1}'
        )

    return load


def modes(lake):
    """Of the table's directory, its partition, its file and its schema."""
    [file] = lake.files("t")
    paths = (f"{lake.path}/t", file.rpartition("/")[0], file, f"{lake.path}/t.avsc")
    return [lake.hdfs.call("GET", path, "GETFILESTATUS").json()["FileStatus"]["permission"] for path in paths]


def test_a_default_acl_outranks_the_umask(hdfs, lake, load):
    hdfs.call("PUT", lake.path, "MKDIRS")
    acl = "default:user::rwx,default:group::r-x,default:group:compactors:rwx,default:other::---"
    hdfs.call("PUT", lake.path, "MODIFYACLENTRIES", aclspec=acl)
    load(properties={"fs.permissions.umask-mode": "077"})
    assert modes(lake) == ["770", "770", "660", "660"]


def test_a_symbolic_umask_is_applied(lake, load):
    load(properties={"fs.permissions.umask-mode": "u=rwx,g=rx,o="})
    assert modes(lake) == ["750", "750", "640", "640"]


def test_the_mode_of_a_table_outranks_the_umask(hdfs, lake, load):
    hdfs.call("PUT", f"{lake.path}/t", "MKDIRS")
    hdfs.call("PUT", f"{lake.path}/t", "SETPERMISSION", permission="775")
    load(properties={"fs.permissions.umask-mode": "027"})
    assert modes(lake) == ["775", "775", "664", "640"]


def test_conf_dir_keeps_the_settings_of_the_environment_out(monkeypatch, tmp_path, hdfs, lake, load):
    java.write_site_xml(tmp_path / "hdfs-site.xml", {"dfs.replication": 7})
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    (tmp_path / "empty").mkdir()
    load(conf_dir=str(tmp_path / "empty"))
    assert hdfs.call("GET", lake.files("t")[0], "GETFILESTATUS").json()["FileStatus"]["replication"] == 1


def test_nothing_is_published_while_nobody_may_read_the_table(kafka, hdfs, lake, pipeline):
    topic = kafka.create_topic()
    pipeline.stream(topic, "records", table="t")
    hdfs.call("PUT", f"{lake.path}/t", "MKDIRS")
    hdfs.call("PUT", f"{lake.path}/t", "SETPERMISSION", permission="000")
    kafka.produce(topic, [b'{"a":1}'])

    member = pipeline.start()
    member.wait_until(lambda: "lets nobody read it" in member.get("/readyz").text, "the reason", 40)
    assert lake.files("t") == []

    hdfs.call("PUT", f"{lake.path}/t", "SETPERMISSION", permission="750")
    member.wait_until(lambda: lake.files("t"), "the file", 40)
    assert modes(lake)[:3] == ["750", "750", "640"]
