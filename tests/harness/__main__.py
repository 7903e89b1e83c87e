"""`tests/servers`: the tests' servers, kept running by a background process."""

import argparse
import contextlib
import fcntl
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import Protocol

from harness import process
from harness.apicurio import Apicurio
from harness.debezium import Debezium
from harness.hdfs import Hdfs
from harness.hive import HiveServer, Metastore
from harness.kafka import Kafka
from harness.mongodb import MongoDb
from harness.mysql import MySql
from harness.postgres import Postgres
from harness.process import HOST, Process, wait_until
from harness.registry import Registry

STATE = Path(__file__).parents[2] / "target" / "servers"
EXTRAS = ["debezium", "mysql", "mongodb", "apicurio", "hive"]
READY = "Stop them with: tests/servers down"


class Server(Protocol):
    def wait_ready(self) -> None: ...
    def close(self) -> None: ...


def serve(extras: list[str]) -> None:
    process.prefer_usual_ports = True
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with (STATE / "pid").open("w") as pid, contextlib.ExitStack() as stack:
        # The lock shows that the id in the file is still this process.
        fcntl.flock(pid, fcntl.LOCK_EX)
        print(os.getpid(), file=pid, flush=True)
        root = Path(tempfile.mkdtemp(prefix="lakefeed-servers-"))

        def directory(name: str) -> Path:
            (root / name).mkdir()
            return root / name

        def start[S: Server](server: S) -> S:
            stack.callback(server.close)
            server.wait_ready()
            return server

        kafka, hdfs = start(Kafka(directory("kafka"))), start(Hdfs(directory("hdfs")))
        print(f"Kafka          {kafka.brokers}")
        print(f"HDFS           {hdfs.url}")
        print(f"WebHDFS        http://{HOST}:{hdfs.http_port}/webhdfs/v1")
        print(f"Registry       {stack.enter_context(contextlib.closing(Registry())).url}")
        if "debezium" in extras:
            print(f"PostgreSQL     postgresql://postgres@{HOST}:{start(Postgres(directory('postgres'))).port}")
        if "debezium" in extras or "mysql" in extras:
            print(f"Kafka Connect  {start(Debezium(directory('connect'), kafka)).url}")
        if "mysql" in extras:
            print(f"MySQL          mysql://root@{HOST}:{start(MySql(directory('mysql'))).port}")
        if "mongodb" in extras:
            print(f"MongoDB        {start(MongoDb(directory('mongodb'))).url}")
        if "apicurio" in extras:
            print(f"Apicurio       {start(Apicurio(directory('apicurio'))).confluent_api}")
        if "mongodb" in extras or "apicurio" in extras:
            print(f"Debezium 3.6   {start(Debezium(directory('old_connect'), kafka, version='3.6')).url}")
        if "hive" in extras:
            metastore = start(Metastore(directory("metastore"), hdfs))
            print(f"Metastore      {metastore.uri}")
            print(f"HiveServer2    {HOST}:{start(HiveServer(directory('hive'), hdfs, metastore)).port}")
        print(f"Logs           {root}\n{READY}", flush=True)
        with contextlib.suppress(SystemExit):
            signal.pause()
        stack.close()
        shutil.rmtree(root)


def running() -> int | None:
    with (STATE / "pid").open("a+") as pid:
        try:
            fcntl.flock(pid, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            pid.seek(0)
            return int(pid.read())
    return None


def up(extras: list[str]) -> None:
    log = STATE / "log"
    if running():
        sys.exit(f"The servers are already up.\n{log.read_text()}")
    log.unlink(missing_ok=True)
    print("Starting. The first time, jars are fetched too.", file=sys.stderr)
    server = Process([sys.executable, "-m", "harness", "serve", *extras], log, start_new_session=True)
    server.wait_until(lambda: READY in server.output(), "the servers", 1800)
    print(server.output(), end="")


def down() -> None:
    if pid := running():
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not running(), "the servers to stop")


def main() -> None:
    usage = f"%(prog)s up {' '.join(f'[{extra}]' for extra in EXTRAS)} | down"
    parser = argparse.ArgumentParser(prog="tests/servers", usage=usage)
    parser.add_argument("action", choices=["up", "down", "serve"], help=argparse.SUPPRESS)
    parser.add_argument("extras", nargs="*", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.extras) - set(EXTRAS):
        parser.error(f"no such server: {', '.join(unknown)}")
    STATE.mkdir(parents=True, exist_ok=True)
    match args.action:
        case "up":
            up(args.extras)
        case "down":
            down()
        case "serve":
            serve(args.extras)


main()
