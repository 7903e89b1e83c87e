"""Hive 4's metastore and HiveServer2, and the metastore of Hive 2.3, all in a zone that is not UTC."""

import contextlib
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pyhive import hive

from harness import java
from harness.hdfs import Hdfs
from harness.process import HOST, Process, free_port, listening, unique

TIME_ZONE = "America/New_York"
FLAGS = ["-Xmx1g", f"-Duser.timezone={TIME_ZONE}", "-Dfile.encoding=UTF-8", "-Dderby.system.durability=test"]
LOGGING = {
    "appender.console.type": "Console",
    "appender.console.name": "console",
    "appender.console.layout.type": "PatternLayout",
    "appender.console.layout.pattern": "%d %p %c{1}: %m%n",
    "rootLogger.level": "info",
    "rootLogger.appenderRef.console.ref": "console",
}


def _configure(directory: Path, hdfs: Hdfs, settings: dict[str, Any]) -> Path:
    conf = directory / "conf"
    conf.mkdir()
    shutil.copy(hdfs.conf / "hdfs-site.xml", conf)
    core = {name: value for name, value in settings.items() if name.startswith("hadoop.")}
    java.write_site_xml(conf / "core-site.xml", {"fs.defaultFS": hdfs.url, "hadoop.tmp.dir": directory / "tmp", **core})
    java.write_site_xml(conf / "hive-site.xml", settings)
    for name in ("log4j2", "hive-log4j2", "metastore-log4j2"):
        java.write_properties(conf / f"{name}.properties", LOGGING)
    return conf


class Metastore:
    """A metastore over embedded Derby. Its tables outlive `process.kill()` and `process.start()`."""

    def __init__(
        self,
        directory: Path,
        hdfs: Hdfs,
        version: Literal["2.3", "4"] = "4",
        flags: Sequence[str] = (),
        more: Mapping[str, Any] | None = None,
    ) -> None:
        self.port = free_port(9083)
        self.uri = f"thrift://{HOST}:{self.port}"
        self.warehouse = f"{hdfs.url}/{unique('warehouse')}"
        settings = {
            "javax.jdo.option.ConnectionURL": f"jdbc:derby:{directory}/derby;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            # Direct SQL expects every table to exist, and DataNucleus creates each at its first use.
            "hive.metastore.try.direct.sql": "false",
            "hive.metastore.thrift.bind.host": HOST,
            "hive.metastore.warehouse.dir": self.warehouse,
            "hive.metastore.event.db.notification.api.auth": "false",
            "metastore.storage.schema.reader.impl": "org.apache.hadoop.hive.metastore.SerDeStorageSchemaReader",
            "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
            "metastore.housekeeping.threads.on": "false",
            **(more or {}),
        }
        conf = _configure(directory, hdfs, settings)
        if version == "4":
            main = "org.apache.hadoop.hive.metastore.HiveMetaStore"
            command = java.command("hive", main, "-p", str(self.port), flags=[*FLAGS, *flags], conf=conf)
        else:
            command = java.command("metastore2", "LoopbackMetastore", str(self.port), flags=[*FLAGS, *flags], conf=conf)
        self.process = Process(command, directory / "metastore.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: listening(self.port), "the metastore")

    def close(self) -> None:
        self.process.kill()


class HiveServer:
    def __init__(self, directory: Path, hdfs: Hdfs, metastore: Metastore) -> None:
        self.metastore, self.user, self.port = metastore, hdfs.user, free_port(10000)
        settings = {
            "hive.metastore.uris": metastore.uri,
            "hive.metastore.warehouse.dir": metastore.warehouse,
            "hive.server2.thrift.bind.host": HOST,
            "hive.server2.thrift.port": self.port,
            "hive.server2.webui.port": 0,
            "hive.server2.enable.doAs": "false",
            "hive.server2.logging.operation.enabled": "false",
            "hive.server2.materializedviews.registry.impl": "DUMMY",
            "hive.server2.tez.initialize.default.sessions": "false",
            "hive.server2.long.polling.timeout": "500ms",
            "hive.exec.local.scratchdir": directory / "scratch",
            "hive.downloaded.resources.dir": directory / "resources",
            "hive.querylog.location": directory / "queries",
            "hive.execution.engine": "tez",
            "hive.fetch.task.conversion": "more",
            "hive.notification.event.poll.interval": "0s",
            "hive.scheduled.queries.executor.enabled": "false",
            "hive.materializedview.rewriting": "false",
            "hive.query.results.cache.enabled": "false",
            "hive.stats.autogather": "false",
            "mapreduce.framework.name": "local",
            "tez.local.mode": "true",
            "tez.local.mode.without.network": "true",
            "tez.ignore.lib.uris": "true",
            "tez.runtime.optimize.local.fetch": "true",
            "tez.runtime.io.sort.mb": 16,
            "tez.am.tez-ui.webservice.enable": "false",
        }
        conf = _configure(directory, hdfs, settings)
        command = java.command("hive", "org.apache.hive.service.server.HiveServer2", flags=FLAGS, conf=conf)
        self.process = Process(command, directory / "hiveserver2.log")
        self._connection: Any = None

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: listening(self.port), "HiveServer2")
        self._connection = hive.connect(HOST, self.port, username=self.user)

    def close(self) -> None:
        self.process.kill()

    def query(self, sql: str) -> list[dict[str, Any]]:
        """Runs one statement through PyHive. All statements share a session."""
        with contextlib.closing(self._connection.cursor()) as cursor:
            cursor.execute(sql)
            if not cursor.description:
                return []
            names = [column[0].split(".")[-1] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
