"""`pull` against Apache Olingo's v2 and v4 servers."""

import contextlib
import socket
import socketserver
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
import requests

from harness import java
from harness.lakefeed import binary, lakefeed
from harness.process import HOST, Process, free_port, unique

START = datetime(2024, 3, 1, tzinfo=UTC)


def part(number, minute):
    price = Decimal("123456789012345678.90") + number
    return {"Id": number, "Name": f"Größe <{number}>", "Price": price, "Changed": START + timedelta(minutes=minute)}


# Seven rows share each time, so that pages end among equal values.
PARTS = [part(number, number // 7) for number in range(1, 451)]


class Olingo:
    def __init__(self, directory):
        self.port, self.file = free_port(), directory / "parts.csv"
        self.process = Process(java.command("olingo", "Server", str(self.port), self.file), directory / "olingo.log")
        self.process.wait_until(lambda: "ready" in self.process.output(), "Olingo")

    def close(self):
        self.process.kill()

    def add(self, version, rows):
        if version == "v4":
            self.append(f"{row['Id']},{row['Name']},{row['Price']},{row['Changed']:%FT%TZ}" for row in rows)
            return
        with requests.Session() as session:
            session.trust_env = False
            for row in rows:
                body = row | {"Price": str(row["Price"]), "Changed": f"/Date({row['Changed'].timestamp() * 1000:.0f})/"}
                session.post(f"http://{HOST}:{self.port}/v2/Parts", json=body, timeout=30).raise_for_status()

    def append(self, lines):
        with self.file.open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)


class Gate(socketserver.ThreadingTCPServer):
    """Passes connections on to a port and keeps the answers. It holds back requests once `allowance` is used up."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((HOST, 0), socketserver.BaseRequestHandler)
        self.port, self.allowance, self.answers, self.holding = port, float("inf"), b"", threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url(self, version):
        return f"http://{HOST}:{self.server_address[1]}/{version}/Parts"

    def finish_request(self, client, _):
        with socket.create_connection((HOST, self.port)) as server:
            threading.Thread(target=self.pass_answers, args=(server, client), daemon=True).start()
            while request := client.recv(1 << 16):
                self.allowance -= 1
                if self.allowance < 0:
                    self.holding.set()
                else:
                    server.sendall(request)

    def pass_answers(self, server, client):
        with contextlib.suppress(OSError):
            while answer := server.recv(1 << 16):
                self.answers += answer
                client.sendall(answer)


@pytest.fixture
def olingo(tmp_path):
    with contextlib.closing(Olingo(tmp_path)) as server:
        yield server


@pytest.fixture
def gate(olingo):
    with Gate(olingo.port) as gate:
        yield gate
        gate.shutdown()


def landed(lake, columns=("Id", "Name", "Price", "Changed")):
    return sorted(({name: row[name] for name in columns} for row in lake.rows("parts")), key=lambda row: row["Id"])


@pytest.mark.parametrize(
    ("version", "options"),
    [
        ("v4", []),
        ("v4", ["--since", "Changed"]),
        ("v4", ["--since", "Id", "--page-size", "60"]),
        ("v2", ["--since", "Changed", "--page-size", "60"]),
    ],
    ids=["v4 delta link", "v4 server paging", "v4 client paging", "v2 client paging"],
)
def test_a_killed_pull_resumes_and_the_next_fetches_only_new_rows(olingo, gate, lake, tmp_path, version, options):
    olingo.add(version, PARTS)
    pull = ["pull", gate.url(version), "--lake", lake.url, "--table", "parts", "--set", "roll.age=1ms", *options]
    gate.allowance = 3
    first = Process([binary(), *pull], tmp_path / "pull.log")
    first.wait_until(gate.holding.is_set, "the request for the third page")
    first.kill()
    assert 0 < len(landed(lake)) < len(PARTS)

    gate.allowance = float("inf")
    assert "resuming" in lakefeed(*pull).stderr
    assert landed(lake) == PARTS

    new = [part(451, 450 // 7), part(452, 100)]
    olingo.add(version, new)
    gate.answers = b""
    assert "2 rows" in lakefeed(*pull).stderr
    assert landed(lake) == PARTS + new
    # Besides the new rows, only the three with the highest time come again, and the last row ends the paging.
    assert 2 <= gate.answers.count("Größe".encode()) <= 6


def test_a_delta_link_brings_changes_and_deletes(olingo, gate, lake, tmp_path):
    olingo.add("v4", PARTS[:3])
    pull = ["pull", gate.url("v4"), "--lake", lake.url, "--table", "parts"]
    lakefeed(*pull)
    olingo.add("v4", [part(2, 100)])
    olingo.append(["3"])
    lakefeed(*pull)
    wanted = [(1, "upsert"), (2, "upsert"), (2, "upsert"), (3, "delete"), (3, "upsert")]
    assert sorted((row["Id"], row["meta_op"]) for row in lake.rows("parts")) == wanted
    lakefeed("pull", gate.url("v4"), "--lake", tmp_path / "fresh", "--table", "parts")
    lakefeed("compare", f"{lake.url}/parts", tmp_path / "fresh/parts", "--key", "Id")


@pytest.mark.parametrize("version", ["v2", "v4"])
def test_filter_select_and_top_reach_the_service(olingo, gate, lake, version):
    olingo.add(version, PARTS)
    query = ["--filter", "Id gt 100", "--select", "Price", "--top", "130", "--page-size", "50"]
    lakefeed("pull", gate.url(version), "--lake", lake.url, "--table", "parts", *query)
    assert landed(lake, ["Id", "Price"]) == [{"Id": row["Id"], "Price": row["Price"]} for row in PARTS[100:230]]
    assert "Größe".encode() not in gate.answers


def test_v2_server_paging_is_followed(olingo, gate, lake):
    olingo.add("v2", PARTS)
    lakefeed("pull", gate.url("v2"), "--lake", lake.url, "--table", "parts")
    assert landed(lake) == PARTS
    assert gate.answers.count(b'rel="next"') == 4


def test_a_daily_pull_keeps_a_hive_table_current(olingo, gate, lake, hive, metastore, tmp_path):
    table, settings = unique("parts"), tmp_path / "erp.toml"
    settings.write_text(f'[lake]\nurl = "{lake.url}"\n[hive]\nmetastore = "{metastore.uri}"\n')
    pull = ["pull", gate.url("v4"), "-c", settings, "--table", table]
    olingo.add("v4", PARTS[:3])
    lakefeed(*pull)
    olingo.add("v4", [PARTS[1] | {"Name": "renamed"}])
    olingo.append(["3"])
    lakefeed(*pull)
    rows = hive.query(f"SELECT id, name, price FROM {table}_current")
    wanted = [(1, PARTS[0]["Name"], PARTS[0]["Price"]), (2, "renamed", PARTS[1]["Price"])]
    assert sorted(tuple(row.values()) for row in rows) == wanted
