"""A small Confluent-compatible schema registry that can also fail and stall."""

import contextlib
import io
import json
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

import fastavro

from harness.process import HOST, free_port


class Registry:
    def __init__(self, tls: ssl.SSLContext | None = None, authorization: str | None = None) -> None:
        self.authorization = authorization
        self.requests: list[str] = []
        self._schemas: list[dict[str, Any]] = []
        self._failure: int | None = None
        self._answering = threading.Event()
        self._answering.set()
        self._server = ThreadingHTTPServer((HOST, free_port(8081)), _handler(self))
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def register(self, subject: str, schema: Any, **more: Any) -> int:
        """Returns the schema's id. `more` may hold `references` and `schemaType`."""
        entry = {"subject": subject, "schema": schema if isinstance(schema, str) else json.dumps(schema), **more}
        versions = self._versions(subject)
        known = next((version for version in versions if entry.items() <= version.items()), None)
        if known is None:
            known = entry | {"id": len(self._schemas) + 1, "version": len(versions) + 1}
            self._schemas.append(known)
        return int(known["id"])

    def serializer(self, subject: str, schema: dict[str, Any]) -> Serializer:
        return Serializer(self.register(subject, schema), schema)

    @contextlib.contextmanager
    def failing(self, status: int) -> Iterator[None]:
        self._failure = status
        try:
            yield
        finally:
            self._failure = None

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    def answer(self, path: str, posted: dict[str, Any] | None) -> tuple[int, Any]:
        self.requests.append(path)
        self._answering.wait()
        if self._failure:
            return self._failure, {"error_code": self._failure, "message": "failing on request"}
        match [unquote(part) for part in urlsplit(path).path.split("/") if part]:
            case ["subjects"]:
                return 200, sorted({entry["subject"] for entry in self._schemas})
            case ["subjects", subject, "versions"] if posted:
                return 200, {"id": self.register(subject, **posted)}
            case ["subjects", subject, "versions", version]:
                found = [entry for entry in self._versions(subject) if version in ("latest", str(entry["version"]))]
                return (200, found[-1]) if found else (404, {"error_code": 40402, "message": "Version not found"})
            case ["schemas", "ids", number]:
                found = [entry for entry in self._schemas if str(entry["id"]) == number]
                return (200, found[0]) if found else (404, {"error_code": 40403, "message": "Schema not found"})
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _versions(self, subject: str) -> list[dict[str, Any]]:
        return [entry for entry in self._schemas if entry["subject"] == subject]


class Serializer:
    """Turns a value into a message in the registry's framing."""

    def __init__(self, schema_id: int, schema: dict[str, Any]) -> None:
        self.prefix = b"\0" + schema_id.to_bytes(4, "big")
        self.schema = fastavro.parse_schema(schema)

    def __call__(self, value: Any) -> bytes:
        body = io.BytesIO()
        fastavro.schemaless_writer(body, self.schema, value)
        return self.prefix + body.getvalue()


def _handler(registry: Registry) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if registry.authorization not in (None, self.headers["Authorization"]):
                return self.reply(401, {"error_code": 401, "message": "Unauthorized"})
            self.reply(*registry.answer(self.path, None))

        def do_POST(self) -> None:
            self.reply(*registry.answer(self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))

        def reply(self, status: int, value: Any) -> None:
            body = json.dumps(value).encode()
            # A client may have given up during a stall.
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    return Handler
