"""Reads a lake on HDFS as a consumer of its files would."""

import io
import json
from collections.abc import Iterator
from compression import gzip, zstd
from typing import Any, cast

import fastavro

from harness.hdfs import Hdfs
from harness.process import unique

Row = dict[str, Any]


class Lake:
    def __init__(self, hdfs: Hdfs) -> None:
        self.hdfs = hdfs
        self.path = f"/{unique('lake')}"
        self.url = hdfs.url + self.path

    def files(self, table: str) -> list[str]:
        """The files that Hive would read."""
        root = f"{self.path}/{table}"
        return [file for file in self.hdfs.files(root) if not any(mark in file[len(root) :] for mark in ("/_", "/."))]

    def scan(self, table: str) -> Iterator[Row]:
        for file in self.files(table):
            yield from decode(file, self.hdfs.read(file))

    def rows(self, table: str) -> list[Row]:
        return list(self.scan(table))

    def delete(self) -> None:
        self.hdfs.call("DELETE", self.path, "DELETE", recursive="true")

    def schema(self, table: str) -> Any:
        return json.loads(self.hdfs.read(f"{self.path}/{table}.avsc"))


def decode(name: str, data: bytes) -> Iterator[Row]:
    if name.endswith(".avro"):
        return cast(Iterator[Row], fastavro.reader(io.BytesIO(data)))
    if name.endswith(".gz"):
        data = gzip.decompress(data)
    elif name.endswith(".zst"):
        data = zstd.decompress(data)
    return map(json.loads, data.splitlines())
