"""HDFS as it runs in production: two NameNodes on a JournalNode, and three replicas of each block."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import java
from harness.hdfs import SERVER, Hdfs, configure, datanode_addresses
from harness.process import HOST, Process, free_port, listening

SERVICE = "lakes"
TOOLS = "org.apache.hadoop.hdfs.tools"
NAMENODES = ("nn0", "nn1")


class HaHdfs(Hdfs):
    """`namenode` and the WebHDFS calls follow the active NameNode. Clients need `conf` to resolve `url`."""

    def __init__(self, directory: Path, datanodes: int = 3) -> None:
        self.size = datanodes
        self.directory, self.data, self.conf = directory, directory / "data", directory / "conf"
        self.url = f"hdfs://{SERVICE}"
        self.rpc_ports = [free_port() for _ in NAMENODES]
        self.http_ports = [free_port() for _ in NAMENODES]
        self.journal_port = free_port()
        self.settings: dict[str, Any] = {
            "dfs.nameservices": SERVICE,
            f"dfs.ha.namenodes.{SERVICE}": ", ".join(NAMENODES),
            f"dfs.client.failover.proxy.provider.{SERVICE}": f"{SERVER}.namenode.ha.ConfiguredFailoverProxyProvider",
            "dfs.namenode.shared.edits.dir": f"qjournal://{HOST}:{self.journal_port}/{SERVICE}",
            "dfs.journalnode.rpc-address": f"{HOST}:{self.journal_port}",
            "dfs.journalnode.http-address": f"{HOST}:{free_port()}",
            "dfs.journalnode.edits.dir": self.data / "journal",
            "dfs.journalnode.enable.sync": "false",
            "dfs.namenode.safemode.extension": 0,
            "dfs.datanode.hostname": HOST,
            "dfs.heartbeat.interval": "1s",
        }
        for name, rpc, http in zip(NAMENODES, self.rpc_ports, self.http_ports, strict=True):
            self.settings[f"dfs.namenode.rpc-address.{SERVICE}.{name}"] = f"{HOST}:{rpc}"
            self.settings[f"dfs.namenode.http-address.{SERVICE}.{name}"] = f"{HOST}:{http}"
        configure(self.conf, {"fs.defaultFS": self.url}, self.settings)
        self.processes: list[Process] = []

    def wait_ready(self) -> None:
        journal = self._start("org.apache.hadoop.hdfs.qjournal.server.JournalNode", self._conf("journal", {}))
        journal.wait_until(lambda: listening(self.journal_port), "the JournalNode")
        confs = [self._conf(name, {"dfs.ha.namenode.id": name}) for name in NAMENODES]
        java.run("hdfs", f"{SERVER}.namenode.NameNode", "-format", "-nonInteractive", conf=confs[0])
        shutil.copytree(self.data / NAMENODES[0], self.data / NAMENODES[1])
        self.namenodes = [self._start(f"{SERVER}.namenode.NameNode", conf) for conf in confs]
        confs = [self._conf(f"dn{n}", datanode_addresses()) for n in range(self.size)]
        self.datanodes = [self._start(f"{SERVER}.datanode.DataNode", conf) for conf in confs]
        for index in range(len(NAMENODES)):
            self.wait_for_namenode(index)
        self.activate(0)

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        shutil.rmtree(self.data, ignore_errors=True)

    def wait_for_namenode(self, index: int) -> None:
        """Until it knows every DataNode and is out of safe mode."""

        def is_up() -> bool:
            state = self.bean("FSNamesystemState", self.http_ports[index]) if listening(self.rpc_ports[index]) else {}
            return state.get("NumLiveDataNodes") == self.size and state["FSState"] == "Operational"

        self.namenodes[index].wait_until(is_up, f"NameNode {index}")

    def restart_datanode(self, datanode: Process) -> None:
        """Returns when it serves again."""
        datanode.start()
        datanode.wait_until(lambda: "successfully registered with NN" in datanode.output(), "the DataNode to register")

    def activate(self, index: int) -> None:
        """The journal then refuses the other NameNode's writes."""
        self._tool("DFSHAAdmin", "-transitionToActive", "--forceactive", NAMENODES[index])
        self.active, self.namenode, self.http_port = index, self.namenodes[index], self.http_ports[index]

    def stand_by(self, index: int) -> None:
        self._tool("DFSHAAdmin", "-transitionToStandby", NAMENODES[index])

    @contextlib.contextmanager
    def safe_mode(self) -> Iterator[None]:
        admin = ("DFSAdmin", "-fs", f"hdfs://{HOST}:{self.rpc_ports[self.active]}", "-safemode")
        self._tool(*admin, "enter")
        try:
            yield
        finally:
            self._tool(*admin, "leave")

    def _tool(self, name: str, *args: str) -> None:
        java.run("hdfs", f"{TOOLS}.{name}", *args, conf=self.conf)

    def _conf(self, node: str, settings: dict[str, Any]) -> Path:
        conf = self.directory / node
        configure(conf, {"fs.defaultFS": self.url, "hadoop.tmp.dir": self.data / node}, self.settings | settings)
        with (conf / "log4j.properties").open("a") as logging:
            print(f"log4j.logger.{SERVER}.datanode.DataNode=INFO", file=logging)
            print(f"log4j.logger.{SERVER}.datanode.DataNode.clienttrace=WARN", file=logging)
        return conf

    def _start(self, main: str, conf: Path) -> Process:
        self.processes.append(Process(java.command("hdfs", main, flags=["-Xmx256m"], conf=conf), conf / "log"))
        return self.processes[-1]
