"""Runs what `lakefeed ddl` prints, and queries, on Hive and on Spark alike."""

import re
from collections.abc import Callable
from typing import Any

from pyspark.sql import SparkSession

from harness.hive import HiveServer, Metastore
from harness.lakefeed import lakefeed
from harness.process import unique

Rows = list[dict[str, Any]]


class Engine:
    """One engine, and a database of its own."""

    def __init__(self, dialect: str, query: Callable[[str], Rows], metastore: Metastore) -> None:
        self.dialect, self._query, self.metastore = dialect, query, metastore
        self.database = re.sub(r"\W", "_", unique("db"))

    @classmethod
    def of_hive(cls, hive: HiveServer) -> Engine:
        return cls("hive", hive.query, hive.metastore)

    @classmethod
    def of_spark(cls, spark: SparkSession, metastore: Metastore) -> Engine:
        # Spark shows an instant in its session's zone, and Hive shows UTC.
        spark.conf.set("spark.sql.session.timeZone", "UTC")

        def query(sql: str) -> Rows:
            rows = spark.sql(sql).collect()
            return [{name.lower(): value for name, value in row.asDict(recursive=True).items()} for row in rows]

        return cls("spark", query, metastore)

    def query(self, sql: str) -> Rows:
        """`$db` stands for the database."""
        return self._query(sql.replace("$db", self.database))

    def refresh(self, table: str) -> None:
        if self.dialect == "spark":
            self.query(f"REFRESH TABLE $db.{table}")

    def declare(self, lake_url: str, *args: str) -> None:
        script = lakefeed("ddl", "--lake", lake_url, "--dialect", self.dialect, "--database", self.database, *args)
        for statement in script.stdout.split(";")[:-1]:
            self._query(statement.strip())

    def settings(self) -> dict[str, str]:
        """The `[hive]` table that makes lakefeed declare everything itself."""
        return {"metastore": self.metastore.uri, "database": self.database, "dialect": self.dialect}
