"""MySQL with a binary log of rows, and global transaction ids."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pymysql
from pymysql.cursors import DictCursor

from harness import conda
from harness.process import HOST, Process, free_port, unique


class Database:
    """One connection. It commits each statement, and its rows are dictionaries."""

    def __init__(self, port: int, name: str) -> None:
        self.port, self.name = port, name
        self._connection = pymysql.connect(
            host=HOST, port=port, user="root", database=name, autocommit=True, cursorclass=DictCursor
        )

    def execute(self, sql: str, values: Sequence[Any] | None = None) -> list[dict[str, Any]]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql, values)
            return list(cursor.fetchall())

    def close(self) -> None:
        self._connection.close()


class MySql:
    """The user is `root`, with no password. Maxwell and Canal need the older version."""

    def __init__(self, directory: Path, version: Literal["8.0.20", "8.4.2"] = "8.4.2") -> None:
        self.port = free_port(3306)
        self.data = directory / "data"
        settings = {
            "datadir": self.data,
            "bind-address": HOST,
            "port": self.port,
            "socket": "",
            "mysqlx": "OFF",
            "server-id": self.port,
            "log-bin": "binlog",
            "gtid-mode": "ON",
            "enforce-gtid-consistency": "ON",
            "character-set-server": "utf8mb4",
            "default-time-zone": "+00:00",
            "sync-binlog": 0,
            "innodb-flush-log-at-trx-commit": 0,
            "innodb-flush-method": "nosync",
        }
        if version == "8.0.20":
            settings["default-authentication-plugin"] = "mysql_native_password"
        if os.geteuid() == 0:
            settings["user"] = "root"
        mysqld = conda.program("mysql-server", version, "mysqld")
        command = [str(mysqld), "--no-defaults", *(f"--{k}={v}" for k, v in settings.items())]
        # Without a log, making the system tables is no transaction that a replica would have to tell from its own.
        initialize = ["--initialize-insecure", "--skip-log-bin", f"--log-error={directory / 'initialize.log'}"]
        subprocess.run([*command, *initialize], check=True)
        self.process = Process(command, directory / "mysql.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "ready for connections" in self.process.output(), "MySQL")

    def close(self) -> None:
        self.process.kill()
        shutil.rmtree(self.data)

    def create_database(self) -> Database:
        name = unique("db")
        self._execute(f"CREATE DATABASE {name}")
        return self.connect(name)

    def connect(self, name: str) -> Database:
        return Database(self.port, name)

    def follow(self, primary: MySql) -> None:
        """Makes this server a replica."""
        source = f"SOURCE_HOST = '{HOST}', SOURCE_PORT = {primary.port}, SOURCE_USER = 'root'"
        self._execute(f"CHANGE REPLICATION SOURCE TO {source}, SOURCE_AUTO_POSITION = 1, GET_SOURCE_PUBLIC_KEY = 1")
        self._execute("START REPLICA")

    def take_over(self, primary: MySql) -> None:
        """Waits until this replica has all that its primary has, and kills the primary."""
        written = primary.log_status()["Executed_Gtid_Set"]
        caught_up = "SELECT 1 FROM DUAL WHERE GTID_SUBSET(%s, @@gtid_executed)"
        self.process.wait_until(lambda: self._execute(caught_up, [written]), "the replica to catch up")
        primary.process.kill()
        self._execute("STOP REPLICA")

    def log_status(self) -> dict[str, Any]:
        return self._execute("SHOW BINARY LOG STATUS")[0]

    def _execute(self, sql: str, values: Sequence[Any] | None = None) -> list[dict[str, Any]]:
        admin = self.connect("mysql")
        try:
            return admin.execute(sql, values)
        finally:
            admin.close()
