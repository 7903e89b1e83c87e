"""Apicurio Registry, which keeps its schemas in memory."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

import requests

from harness import java
from harness.process import HOST, Process, free_port


class Apicurio:
    def __init__(self, directory: Path) -> None:
        port = free_port(8080)
        self.own_api = f"http://{HOST}:{port}/apis/registry/v2"
        self.confluent_api = f"http://{HOST}:{port}/apis/ccompat/v6"
        self.home = directory / "application"
        self.home.mkdir()
        subprocess.run(["tar", "-xzf", java.classpath("apicurio"), "-C", self.home], check=True)
        [runner] = self.home.glob("*-runner.jar")
        flags = ["-Xmx512m", f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
        command = [java.launcher("apicurio"), *java.QUICK_START, *flags, "-jar", str(runner)]
        self.process = Process(command, directory / "apicurio.log")

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: "Listening on" in self.process.output(), "Apicurio")
        # The copy takes a global id and no content id. From here on, an id of one kind is wrong for the other.
        for name in ("original", "copy"):
            self.register(name, '"string"')

    def close(self) -> None:
        self.process.kill()
        shutil.rmtree(self.home)

    def register(self, name: str, schema: str) -> None:
        headers = {"X-Registry-ArtifactId": name, "X-Registry-ArtifactType": "AVRO", "Content-Type": "application/json"}
        with requests.Session() as session:
            session.trust_env = False
            url = f"{self.own_api}/groups/default/artifacts"
            session.post(url, schema, headers=headers, timeout=120).raise_for_status()

    def converters(self, converter: str, options: dict[str, Any]) -> dict[str, Any]:
        """A connector's settings for one of Apicurio's converters. `options` are its own, without their prefix."""
        options = {"url": self.own_api, "auto-register": True, **options}
        settings: dict[str, Any] = {"schema.name.adjustment.mode": "avro"}
        for part in ("key", "value"):
            settings[f"{part}.converter"] = f"io.apicurio.registry.utils.converter.{converter}"
            settings |= {f"{part}.converter.apicurio.registry.{name}": value for name, value in options.items()}
        return settings
