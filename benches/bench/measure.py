"""CPU time, wall time and peak memory of whole processes."""

import math
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness import java
from harness.process import Process

JAVA = Path(__file__).parent.parent / "java"
# A JVM counts as warm once its latest run is no more than this much cheaper than the first of those to be kept.
STILL_WARMING = 0.9
MOST_EXTRA_RUNS = 5


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float

    def without(self, start_up: Cost) -> Cost:
        return Cost(self.cpu_seconds - start_up.cpu_seconds, self.wall_seconds - start_up.wall_seconds, self.peak_mib)


@dataclass(frozen=True)
class Contender:
    run: Callable[[], Cost]
    warms_up: bool


@dataclass(frozen=True)
class Result:
    section: str
    input: str
    output: str
    engine: str
    records: int
    runs: list[Cost]
    input_bytes: int = 0

    @property
    def per_cpu_second(self) -> float:
        return self._rate(statistics.median(run.cpu_seconds for run in self.runs))

    @property
    def per_second(self) -> float:
        return self._rate(statistics.median(run.wall_seconds for run in self.runs))

    @property
    def peak_mib(self) -> float:
        return statistics.median(run.peak_mib for run in self.runs)

    def _rate(self, seconds: float) -> float:
        """Not a number if the runs were too short to be told from their start-up."""
        return self.records / seconds if seconds > 0 else math.nan

    def __str__(self) -> str:
        runs = ", ".join(f"{run.cpu_seconds:.2f}" for run in self.runs)
        rates = f"{self.per_cpu_second:,.0f}/CPU-s, {self.per_second:,.0f}/s, {self.peak_mib:.0f} MiB"
        return f"{self.engine}, {self.input}, {self.output}: {rates} (CPU-s: {runs})"


def start_up(costs: list[Cost]) -> Cost:
    """Of runs over a few messages. The shortest counts, as HDFS clients often sleep half a second to close a file."""
    return Cost(statistics.median(cost.cpu_seconds for cost in costs), min(cost.wall_seconds for cost in costs), 0)


def announce(result: Result) -> Result:
    print(result, file=sys.stderr)
    return result


def repeat(run: Callable[[], Cost], runs: int, warm_up: bool) -> list[Cost]:
    return in_turns([Contender(run, warm_up)], runs)[0] if warm_up else [run() for _ in range(runs)]


def in_turns(contenders: Sequence[Contender], runs: int) -> list[list[Cost]]:
    """Each one's costs. Taking turns spreads the machine's slow spells over all. The first round warms the servers."""
    rounds = [[each.run() for each in contenders] for _ in range(1 + runs)]
    for _ in range(MOST_EXTRA_RUNS):
        ends = zip(contenders, rounds[-runs], rounds[-1], strict=True)
        if not any(
            each.warms_up and last.cpu_seconds < STILL_WARMING * first.cpu_seconds for each, first, last in ends
        ):
            break
        rounds.append([each.run() for each in contenders])
    return [list(costs) for costs in zip(*rounds[-runs:], strict=True)]


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def peak_mib(pid: int) -> float:
    try:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) / 1024 if found else 0


def run_process(command: Sequence[str | Path], log: Path, exit_code: int = 0) -> Cost:
    """Runs a command to its end."""
    started = time.perf_counter()
    process = Process(command, log)
    peaks, ended = [0.0], threading.Event()

    # The peak that wait4 reports starts from this Python process's size, so the child's own is sampled.
    def sample() -> None:
        while not ended.wait(0.01):
            peaks.append(peak_mib(process.child.pid))

    threading.Thread(target=sample).start()
    try:
        _, status, usage = os.wait4(process.child.pid, 0)
        wall_seconds = time.perf_counter() - started
    finally:
        ended.set()
        process.kill()
    if os.waitstatus_to_exitcode(status) != exit_code:
        raise RuntimeError(f"{command[0]} failed:\n{process.output()[-2000:]}")
    return Cost(usage.ru_utime + usage.ru_stime, wall_seconds, max(peaks))


class Jvm:
    """A Java program that stays warm between jobs. It reads a job from each line, and prints `done` after it."""

    def __init__(self, program: str, main: str, args: Sequence[str], log: Path, conf: Path | None = None) -> None:
        flags = [*java.FULL_SPEED, "-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command = java.command(JAVA / program, main, *args, flags=flags, conf=conf)
        environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"} | ({"HADOOP_CONF_DIR": str(conf)} if conf else {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = Process(command, log, env=environment, **pipes)

    def run(self, *job: str | Path) -> Cost:
        child = self.process.child
        assert child.stdin and child.stdout
        cpu, started = cpu_seconds(child.pid), time.perf_counter()
        print(*job, file=child.stdin, flush=True)
        if "done\n" not in child.stdout:
            raise RuntimeError(f"the job failed:\n{self.process.output()[-6000:]}")
        return Cost(cpu_seconds(child.pid) - cpu, time.perf_counter() - started, peak_mib(child.pid))

    def close(self) -> None:
        self.process.kill()
