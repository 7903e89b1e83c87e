"""Drives the binary under test."""

import os
import subprocess
from pathlib import Path
from typing import Any

import requests
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from harness.process import HOST, Process, free_port, listening, unique


def binary() -> str:
    return os.environ["LAKEFEED_BIN"]


def lakefeed(
    *args: str | Path, code: int = 0, stdin: str = "", seconds: float = 300
) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end and checks its exit code."""
    done = subprocess.run([binary(), *args], input=stdin, capture_output=True, text=True, timeout=seconds)
    if done.returncode != code:
        raise AssertionError(f"lakefeed {args[0]} exited with {done.returncode}, not {code}:\n{done.stderr[-4000:]}")
    return done


class Member(Process):
    """One `lakefeed run`."""

    def __init__(self, settings: Path, port: int, *args: str) -> None:
        self.port = port
        super().__init__([binary(), "run", "-c", settings, *args], settings.with_suffix(".log"))

    def get(self, path: str) -> requests.Response:
        self.wait_until(lambda: listening(self.port), "the metrics port")
        with requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://{HOST}:{self.port}{path}", timeout=30)

    def wait_ready(self) -> None:
        self.wait_until(lambda: self.get("/readyz").ok, "the member to be ready", 90)

    def samples(self, name: str, **labels: str) -> list[float]:
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        return sum(self.samples(name, **labels))


class Pipeline:
    """A settings file in the making, and the members that run it. Change `settings` freely between runs."""

    def __init__(self, directory: Path, brokers: str, lake_url: str) -> None:
        self.directory = directory
        self.name = unique("pipeline")
        self.members: list[Member] = []
        quick_rebalances = {"session.timeout.ms": "6000", "heartbeat.interval.ms": "500"}
        self.settings: dict[str, Any] = {
            "name": self.name,
            "kafka": {"brokers": brokers, "properties": quick_rebalances},
            "lake": {"url": lake_url},
            "stream": [],
        }

    def stream(self, topic: str, input: str, **keys: Any) -> None:
        """Adds a `[[stream]]`, which rolls every second unless `keys` say otherwise."""
        self.settings["stream"].append({"topics": [topic], "input": input, "roll": {"age": "1s"}, **keys})

    def file(self, metrics_port: int = 0) -> Path:
        path = self.directory / f"{unique('member')}.toml"
        path.write_text(tomli_w.dumps(self.settings | {"metrics": {"listen": f"{HOST}:{metrics_port}"}}))
        return path

    def run_until_end(self, code: int = 0) -> subprocess.CompletedProcess[str]:
        return lakefeed("run", "-c", self.file(), "--until-end", code=code)

    def start(self, *args: str) -> Member:
        port = free_port()
        self.members.append(Member(self.file(port), port, *args))
        return self.members[-1]

    def close(self) -> None:
        for member in self.members:
            member.kill()
            print(f"--- {member.log}\n{member.output()[-6000:]}")
