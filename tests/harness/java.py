"""Java programs. Each is a directory with a pom.xml that pins its jars, and perhaps some sources."""

import fcntl
import functools
import hashlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from harness import conda
from harness.process import cache

PROGRAMS = Path(__file__).parent.parent / "java"
RELEASE = 25
# The programs that cannot run on RELEASE. All others use the `java` on PATH.
OLDER_RELEASES = {
    # Their Hadoop, 3.3.6 and 2.10.2, calls Subject.getSubject, which always throws from Java 24 on.
    "hive": 17,
    "sqoop": 17,
    # It needs the Nashorn engine, which Java 15 removed.
    "maxwell": 11,
}
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
# As later flags, these undo QUICK_START.
FULL_SPEED = ["-XX:TieredStopAtLevel=4", "-XX:-UseSerialGC", "-XX:+UseParallelGC"]
# Without these, RELEASE warns of Hadoop's and Kafka's libraries at each start. The older releases do not know them all.
NO_WARNINGS = ["--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"]
OPEN_MODULES = [
    f"--add-opens=java.base/{package}=ALL-UNNAMED"
    for package in (
        *("java.io", "java.lang", "java.lang.invoke", "java.lang.reflect", "java.net", "java.nio", "java.time"),
        *("java.util", "java.util.concurrent", "java.util.concurrent.atomic", "sun.nio.ch", "sun.util.calendar"),
    )
]


def launcher(program: str | Path) -> str:
    """The `java` that runs a program."""
    match OLDER_RELEASES.get(str(program)):
        case None:
            return "java"
        case 17:
            return f"{os.environ['LAKEFEED_JDK17']}/bin/java"
        case release:
            return str(conda.program("openjdk", str(release), "java"))


@functools.cache
def classpath(program: str | Path) -> str:
    """Fetches and compiles a directory under tests/java, or at an absolute path, unless the cache has it."""
    directory = PROGRAMS / program
    pom, sources = directory / "pom.xml", sorted(directory.rglob("*.java"))
    with (cache() / f"{directory.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jars = _fetch(pom, cache() / f"{directory.name}-{_digest([pom])}.classpath")
        if not sources:
            return jars
        release = OLDER_RELEASES.get(str(program), RELEASE)
        classes = cache() / f"{directory.name}-java{release}-{_digest([pom, *sources])}"
        if not (classes / "ready").exists():
            subprocess.run(["javac", f"--release={release}", "-cp", jars, "-d", classes, *sources], check=True)
            (classes / "ready").touch()
        return f"{classes}:{jars}"


def command(
    program: str | Path, main: str, *args: str | Path, flags: Sequence[str] = (), conf: Path | None = None
) -> list[str]:
    """The command line for a main class. `conf` is a directory of settings to put first on the class path."""
    path = f"{conf}:{classpath(program)}" if conf else classpath(program)
    quiet = [] if program in OLDER_RELEASES else NO_WARNINGS
    return [launcher(program), *QUICK_START, *OPEN_MODULES, *quiet, *flags, "-cp", path, main, *map(str, args)]


def run(program: str | Path, main: str, *args: str | Path, flags: Sequence[str] = (), conf: Path | None = None) -> str:
    """Runs a main class to its end and returns its standard output."""
    done = subprocess.run(command(program, main, *args, flags=flags, conf=conf), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{main} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def write_properties(path: Path, settings: Mapping[str, Any]) -> Path:
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


def write_site_xml(path: Path, settings: Mapping[str, Any]) -> None:
    rows = (f"<property><name>{k}</name><value>{escape(str(v))}</value></property>\n" for k, v in settings.items())
    path.write_text(f"<configuration>\n{''.join(rows)}</configuration>\n")


def _fetch(pom: Path, listing: Path) -> str:
    if not (listing.exists() and all(Path(jar).exists() for jar in listing.read_text().split(":"))):
        print(f"Fetching the jars of {pom}", file=sys.stderr)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath"
        subprocess.run(["mvn", "-B", "-q", "-f", pom, goal, f"-Dmdep.outputFile={listing}"], check=True)
    return listing.read_text()


def _digest(files: Sequence[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
