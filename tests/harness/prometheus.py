"""Prometheus and promtool: those on PATH, or else Debian's, unpacked into the cache so that no service is installed."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import requests
import yaml

from harness.process import HOST, Process, cache, free_port


def program(name: str) -> str:
    if found := shutil.which(name):
        return found
    home = cache() / "prometheus"
    with (cache() / "prometheus.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            _unpack(home)
    return str(home / "usr/bin" / name)


def _unpack(home: Path) -> None:
    if not shutil.which("apt-get"):
        raise RuntimeError("Put prometheus and promtool on PATH and try again.")
    with tempfile.TemporaryDirectory(dir=cache()) as name:
        scratch, download = Path(name), ["apt-get", "download", "-qq", "prometheus"]
        if subprocess.run(download, cwd=scratch).returncode:
            as_root = ["sudo", "--non-interactive"] if os.geteuid() else []
            subprocess.run([*as_root, "apt-get", "update", "-qq"], check=True)
            subprocess.run(download, cwd=scratch, check=True)
        subprocess.run(["dpkg", "--extract", *scratch.glob("*.deb"), scratch / "files"], check=True)
        # Later releases of Debian have it in a package of its own.
        if not (scratch / "files/usr/bin/promtool").exists():
            subprocess.run([*download[:-1], "promtool"], cwd=scratch, check=True)
            subprocess.run(["dpkg", "--extract", *scratch.glob("promtool*.deb"), scratch / "files"], check=True)
        (scratch / "files").rename(home)


class Prometheus:
    """Scrapes one port as the job `lakefeed`, and evaluates `rules`, four times a second."""

    def __init__(self, directory: Path, port: int, rules: str) -> None:
        self.started = time.time()
        self.address = f"{HOST}:{free_port()}"
        self.session = requests.Session()
        self.session.trust_env = False
        settings = {
            "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "lakefeed", "static_configs": [{"targets": [f"{HOST}:{port}"]}]}],
        }
        (directory / "rules.yml").write_text(rules)
        (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={self.address}"]
        self.process = Process([program("prometheus"), *flags], directory / "prometheus.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "Server is ready" in self.process.output(), "Prometheus")
        self.process.wait_until(lambda: self.now("up == 1"), "the first scrape")

    def close(self) -> None:
        self.process.kill()

    def now(self, query: str) -> list[dict[str, Any]]:
        return self._get("query", query=query)

    def ever(self, query: str) -> list[dict[str, Any]]:
        """The series that a query has given at any time since the start."""
        return self._get("query_range", query=query, start=self.started, end=time.time(), step=0.25)

    def _get(self, path: str, **params: Any) -> list[dict[str, Any]]:
        reply = self.session.get(f"http://{self.address}/api/v1/{path}", params=params, timeout=30)
        if not reply.ok:
            raise RuntimeError(f"{params['query']}: {reply.text}")
        return list(reply.json()["data"]["result"])
