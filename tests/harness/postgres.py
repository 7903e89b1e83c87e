"""PostgreSQL with logical replication on."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import DictRow, dict_row

from harness.process import HOST, Process, free_port, unique

Database = psycopg.Connection[DictRow]


class Postgres:
    def __init__(self, directory: Path) -> None:
        self.port = free_port(5432)
        # PostgreSQL refuses to run as root, and another user cannot enter root's `directory`.
        self.data = Path(tempfile.mkdtemp(prefix="lakefeed-postgres-"))
        options: dict[str, Any] = {"cwd": self.data}
        if os.geteuid() == 0:
            shutil.chown(self.data, "nobody")
            options["user"] = "nobody"
        flags = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run([_program("initdb"), *flags, self.data], check=True, stdout=subprocess.DEVNULL, **options)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "max_replication_slots": 50,
            "fsync": "off",
            "timezone": "UTC",
        }
        command = [_program("postgres"), "-D", str(self.data), *(f"--{k}={v}" for k, v in settings.items())]
        self.process = Process(command, directory / "postgres.log", **options)

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "ready to accept connections" in self.process.output(), "PostgreSQL")

    def close(self) -> None:
        self.process.child.send_signal(signal.SIGQUIT)
        self.process.child.wait()
        shutil.rmtree(self.data)

    def create_database(self) -> Database:
        """A connection to a new database. It commits each statement, and its rows are dictionaries."""
        name = unique("db")
        with self.connect("postgres") as admin:
            admin.execute(f"CREATE DATABASE {name}")
        return self.connect(name)

    def copy_database(self, database: Database) -> Database:
        """Dumps a database of another server into a new one here, and connects to that."""
        copy = self.create_database()
        source, target = (_url(each.info.port, each.info.dbname) for each in (database, copy))
        dump = subprocess.run([_program("pg_dump"), source], check=True, stdout=subprocess.PIPE).stdout
        restore = [_program("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", target]
        subprocess.run(restore, input=dump, check=True, stdout=subprocess.DEVNULL)
        return copy

    def connect(self, name: str) -> Database:
        return psycopg.connect(_url(self.port, name), autocommit=True, row_factory=dict_row)


def jdbc_url(database: Database) -> str:
    return f"jdbc:postgresql://{HOST}:{database.info.port}/{database.info.dbname}?user=postgres"


def _url(port: int, database: str) -> str:
    return f"postgresql://postgres@{HOST}:{port}/{database}"


def _program(name: str) -> str:
    # Debian keeps the server's programs off PATH.
    return shutil.which(name) or str(max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")))
