"""An HDFS NameNode and DataNode, each in its own JVM, and a WebHDFS client that shares no code with lakefeed."""

import getpass
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from harness import java
from harness.process import HOST, Process, free_port, listening

SERVER = "org.apache.hadoop.hdfs.server"
LOGGING = {
    "log4j.rootLogger": "WARN,console",
    "log4j.appender.console": "org.apache.log4j.ConsoleAppender",
    "log4j.appender.console.layout": "org.apache.log4j.SimpleLayout",
    f"log4j.logger.{SERVER}.namenode.FSNamesystem.audit": "INFO",
}


def configure(conf: Path, core: Mapping[str, Any], hdfs: Mapping[str, Any]) -> None:
    # The jars lack the web pages, and the servers only check that their directories exist.
    for pages in ("hdfs", "datanode", "journal", "static"):
        (conf / "webapps" / pages).mkdir(parents=True)
    java.write_site_xml(conf / "core-site.xml", core)
    java.write_site_xml(conf / "hdfs-site.xml", hdfs)
    java.write_properties(conf / "log4j.properties", LOGGING)


def datanode_addresses() -> dict[str, str]:
    return {f"dfs.datanode.{kind}address": f"{HOST}:{free_port()}" for kind in ("", "http.", "ipc.")}


class Hdfs:
    user = getpass.getuser()
    session = requests.Session()
    session.trust_env = False

    def __init__(self, directory: Path, flags: Sequence[str] = (), more: Mapping[str, Any] | None = None) -> None:
        self.data, self.conf = directory / "data", directory / "conf"
        self.url, self.http_port = f"hdfs://{HOST}:{free_port(8020)}", free_port(9870)
        settings = {
            "dfs.replication": 1,
            "dfs.namenode.http-address": f"{HOST}:{self.http_port}",
            "dfs.namenode.safemode.extension": 0,
            "dfs.datanode.hostname": HOST,
            **datanode_addresses(),
            "dfs.heartbeat.interval": "1s",
        }
        core = {"fs.defaultFS": self.url, "hadoop.tmp.dir": self.data}
        for name, value in (more or {}).items():
            (settings if name.startswith("dfs.") else core)[name] = value
        configure(self.conf, core, settings)
        java.run("hdfs", f"{SERVER}.namenode.NameNode", "-format", "-nonInteractive", flags=flags, conf=self.conf)

        def start(main: str, log: str) -> Process:
            command = java.command("hdfs", f"{SERVER}.{main}", flags=["-Xmx512m", *flags], conf=self.conf)
            return Process(command, directory / log)

        self.namenode = start("namenode.NameNode", "namenode.log")
        self.datanode = start("datanode.DataNode", "datanode.log")

    def wait_ready(self) -> None:
        def has_room() -> bool:
            if not listening(self.http_port):
                return False
            state = self.bean("FSNamesystemState")
            return bool(state.get("CapacityRemaining")) and state["FSState"] == "Operational"

        self.namenode.wait_until(lambda: self.datanode.wait_until(lambda: True, "HDFS") and has_room(), "HDFS")

    def close(self) -> None:
        self.datanode.kill()
        self.namenode.kill()
        shutil.rmtree(self.data)

    def bean(self, name: str, http_port: int | None = None) -> dict[str, Any]:
        """Some of a NameNode's metrics. They are empty while it starts."""
        query = {"qry": f"Hadoop:service=NameNode,name={name}"}
        reply = self.session.get(f"http://{HOST}:{http_port or self.http_port}/jmx", params=query, timeout=60)
        return next(iter(reply.json()["beans"]), {}) if reply.ok else {}

    def reserved_blocks(self) -> int:
        """For clients, on the DataNode that has most. Each makes every client need one more block's room there."""
        nodes = json.loads(self.bean("NameNodeInfo")["LiveNodes"]).values()
        # The NameNode also reserves room for the replicas that it has ordered itself.
        ordered = self.bean("FSNamesystem")["PendingReplicationBlocks"]
        return max(0, max(int(node["blockScheduled"]) for node in nodes) - int(ordered))

    def call(self, method: str, path: str, op: str, data: bytes | None = None, **params: Any) -> requests.Response:
        """Any WebHDFS operation."""
        url = f"http://{HOST}:{self.http_port}/webhdfs/v1{quote(path)}"
        params |= {"op": op, "user.name": self.user}
        reply = self.session.request(method, url, params=params, data=data, timeout=120)
        # A DataNode learns that its idle connection to a restarted NameNode is dead only by failing one call on it.
        if method == "GET" and not reply.ok and "EOFException" in reply.text:
            reply = self.session.request(method, url, params=params, timeout=120)
        if reply.status_code == 404:
            raise FileNotFoundError(path)
        if not reply.ok:
            raise OSError(f"{op} {path}: {reply.text[:500]}")
        return reply

    def read(self, path: str) -> bytes:
        return self.call("GET", path, "OPEN").content

    def write(self, path: str, data: bytes) -> None:
        self.call("PUT", path, "CREATE", data, overwrite="true")

    def rename(self, source: str, target: str) -> None:
        self.call("PUT", source, "RENAME", destination=target, renameoptions="NONE")

    def files(self, path: str) -> list[str]:
        return list(self.sizes(path))

    def sizes(self, path: str) -> dict[str, int]:
        """The path and length of each file below a directory, which need not exist."""
        try:
            entries = self.call("GET", path, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        except FileNotFoundError:
            return {}
        found: dict[str, int] = {}
        for entry in entries:
            child = f"{path}/{entry['pathSuffix']}"
            found |= self.sizes(child) if entry["type"] == "DIRECTORY" else {child: entry["length"]}
        return found

    def count_files(self, path: str) -> int:
        return int(self.call("GET", path, "GETCONTENTSUMMARY").json()["ContentSummary"]["fileCount"])

    def rpc_calls(self, under: str) -> list[str]:
        """The commands that the NameNode's audit log holds for a directory. WebHDFS calls are left out."""
        lines = (line for line in self.namenode.output().splitlines() if f"\tsrc={under}" in line)
        return [line.split("\tcmd=")[1].split("\t")[0] for line in lines if "\tproto=rpc" in line]
