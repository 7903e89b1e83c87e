"""The memory and CPU time that lakefeed takes."""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from harness.lakefeed import binary

MEBIBYTE = 1 << 20
# A child's peak starts from the size of its parent, so a small process stands between it and the tests.
LAUNCHER = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(os.waitstatus_to_exitcode(status), usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


class Cost(NamedTuple):
    peak: int
    cpu_seconds: float

    def __str__(self):
        return f"peak {self.peak / MEBIBYTE:.0f} MiB, {self.cpu_seconds:.1f} CPU-seconds"


def cost_so_far(member):
    status = Path(f"/proc/{member.child.pid}/status").read_text()
    times = psutil.Process(member.child.pid).cpu_times()
    return Cost(int(re.findall(r"VmHWM:\s+(\d+) kB", status)[0]) * 1024, times.user + times.system)


def cost_of(*args, code=0):
    """Runs a command to its end and checks its exit code. Returns its cost and its log."""
    command = [sys.executable, "-I", "-S", "-c", LAUNCHER, binary(), *args]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, kibibytes, cpu_seconds = done.stdout.split()
    assert int(status) == code, done.stderr[-4000:]
    return Cost(int(kibibytes) * 1024, float(cpu_seconds)), done.stderr
