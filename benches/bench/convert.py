"""`lakefeed convert` as a whole process, beside a warmed Java loop and odata2avro."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bench.measure import Cost, Jvm, Result, announce, repeat, run_process
from harness import orders
from harness.lake import decode
from harness.lakefeed import binary
from harness.process import cache
from harness.producers import ATOM_NAMESPACES, Messages
from harness.registry import Registry

# odata2avro holds a whole feed in memory, and is slow.
ODATA2AVRO_ENTRIES = 20_000
MANY_FILES = 16


class Conversions:
    def __init__(self, directory: Path, registry: Registry, count: int, runs: int) -> None:
        self.directory, self.registry, self.count, self.runs = directory, registry, count, runs
        self.out, self.log = directory / "out.avro", directory / "convert.log"

    def compare(self, encoding: str, engines: list[str]) -> Iterator[Result]:
        if encoding not in ("debezium-json", "debezium-schema", "odata-atom"):
            return
        messages = Messages(encoding, self.registry)
        source = self._write(messages, "input", 0, self.count)
        if "lakefeed" in engines:
            yield self._lakefeed("lakefeed", messages, [source], self.count)
        if "java" in engines and messages.input == "debezium":
            yield self._java_loop(messages, source)
        if "odata2avro" in engines and messages.input == "odata":
            yield self._odata2avro(messages)
        source.unlink()
        if "lakefeed" in engines and encoding == "debezium-json":
            yield from self._cores(messages)
            yield self._lakefeed("lakefeed, one line", messages, [self._write(messages, "line", 0, 1)], 1)

    def _cores(self, messages: Messages) -> Iterator[Result]:
        size = self.count // MANY_FILES
        files = [self._write(messages, f"part{n}", n * size, (n + 1) * size) for n in range(MANY_FILES)]
        cores = sorted(os.sched_getaffinity(0))
        for number, label in list(enumerate(["one core", "two cores"], 1))[: len(cores)]:
            pinned = ["taskset", "--cpu-list", ",".join(map(str, cores[:number]))]
            yield self._lakefeed(f"lakefeed, {MANY_FILES} files, {label}", messages, files, size * MANY_FILES, pinned)
        for file in files:
            file.unlink()

    def _lakefeed(
        self, label: str, messages: Messages, files: list[Path], count: int, prefix: Sequence[str] = ()
    ) -> Result:
        options = ["--input", messages.input, "--out", str(self.out), *column_options(messages.columns)]
        command = [*prefix, binary(), "convert", *options, *map(str, files)]
        costs = repeat(lambda: self._run(command), self.runs, warm_up=False)
        self._check(count)
        return announce(Result("convert", messages.encoding, "avro", label, count, costs))

    def _java_loop(self, messages: Messages, source: Path) -> Result:
        with contextlib.closing(Jvm("flink", "JavaLoop", [], self.log)) as jvm:
            costs = repeat(lambda: jvm.run(source, self.out), self.runs, warm_up=True)
        self._check(self.count)
        return announce(Result("convert", messages.encoding, "avro", "java", self.count, costs))

    def _odata2avro(self, messages: Messages) -> Result:
        count = min(self.count, ODATA2AVRO_ENTRIES)
        command = [
            _install_odata2avro(),
            self._write(messages, "feed", 0, count),
            self.directory / "out.avsc",
            self.out,
        ]
        costs = repeat(lambda: self._run(command), self.runs, warm_up=False)
        # Its values differ by design: decimals are doubles, and times are text.
        ids = [row["id"] for row in decode(self.out.name, self.out.read_bytes())]
        if ids != list(range(orders.FIRST_ID, orders.FIRST_ID + count)):
            raise AssertionError("odata2avro did not write every entry")
        return announce(Result("convert", messages.encoding, "avro", "odata2avro", count, costs))

    def _run(self, command: Sequence[str | Path]) -> Cost:
        self.out.unlink(missing_ok=True)
        return run_process(command, self.log)

    def _check(self, count: int) -> None:
        orders.check_rows(decode(self.out.name, self.out.read_bytes()), count, "avro", tells_op=False)

    def _write(self, messages: Messages, name: str, start: int, end: int) -> Path:
        values = (record.value for record in messages.records(start, end) if record.value)
        return write_input(self.directory / name, values, atom=messages.input == "odata")


def column_options(columns: dict[str, dict[str, str]]) -> list[str]:
    return [f'--set=columns.{name}.{key}="{value}"' for name, keys in columns.items() for key, value in keys.items()]


def write_input(stem: Path, messages: Iterable[bytes], atom: bool) -> Path:
    """JSON lines, or one Atom feed."""
    path = stem.with_suffix(".xml" if atom else ".json")
    namespaces = f" {ATOM_NAMESPACES}".encode()
    with path.open("wb") as file:
        if atom:
            file.write(b"<feed%s>\n" % namespaces)
            file.writelines(entry.replace(namespaces, b"") + b"\n" for entry in messages)
            file.write(b"</feed>\n")
        else:
            file.writelines(message + b"\n" for message in messages)
    return path


def can_install_odata2avro() -> bool:
    return bool(shutil.which("micromamba"))


def _install_odata2avro() -> Path:
    """It runs only on Python 2.7, which conda-forge still has."""
    prefix = cache() / "odata2avro"
    program = prefix / "bin" / "odata2avro"
    if not program.exists():
        create = [
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "-c",
            "conda-forge",
            "-p",
            str(prefix),
            "python=2.7",
            "pip",
        ]
        subprocess.run(create, check=True, stdout=sys.stderr)
        subprocess.run([prefix / "bin" / "pip", "install", "-q", "odata2avro==1.0.0"], check=True, stdout=sys.stderr)
    return program
