"""Child processes, ports and waiting."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"

# Servers take their usual ports only when started by hand, so that tests never occupy them.
prefer_usual_ports = False
_ports_given: set[int] = set()


def cache() -> Path:
    """Where downloads are kept. Checkouts share it."""
    return Path(os.environ["LAKEFEED_CACHE"])


def unique(prefix: str) -> str:
    """A name for a topic, group, directory or database that no other test has."""
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


def free_port(usual: int | None = None) -> int:
    # Below the ephemeral range, where an outgoing connection could take the port before its server has started.
    candidates = random.SystemRandom().sample(range(12_000, 32_000), 100)
    for port in ([usual] if usual and prefer_usual_ports else []) + candidates:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port
    raise RuntimeError("no free port on loopback")


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def wait_until[T](condition: Callable[[], T | None], what: str, seconds: float = 90, pause: float = 0.2) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


class Process:
    """A running child whose output goes to a log file. `options` go to `subprocess.Popen`."""

    def __init__(self, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self.command, self.log, self.options = command, log, options
        self.start()

    def start(self) -> None:
        """Also starts it again, after `stop` or `kill`."""
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            defaults: dict[str, Any] = {
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
                "cwd": self.log.parent,
            }
            self.child = subprocess.Popen(self.command, **(defaults | self.options))

    def output(self) -> str:
        """Since the last start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_until[T](self, condition: Callable[[], T | None], what: str, seconds: float = 240) -> T:
        """Fails at once, with the end of the log, if the process exits first."""

        def while_running() -> T | None:
            if self.child.poll() is not None:
                raise RuntimeError(f"exit {self.child.returncode} before {what}. {self.log}:\n{self.output()[-4000:]}")
            return condition()

        return wait_until(while_running, f"{what} (see {self.log})", seconds)

    def stop(self, seconds: float = 60) -> int:
        """Sends SIGTERM and returns the exit code."""
        self.child.terminate()
        return self.child.wait(seconds)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.child.send_signal(signal.SIGCONT)
