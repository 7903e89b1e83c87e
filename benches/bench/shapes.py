"""Inputs unlike the main one, on which a slow path would show."""

import json
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.convert import column_options
from harness import orders
from harness.lake import Row
from harness.producers import (
    ATOM_NAMESPACES,
    BARE_DEBEZIUM_TYPES,
    TYPES,
    VALUE_SCHEMA,
    Messages,
    compact_json,
    debezium_envelope,
)
from harness.registry import Registry

LONG_TEXT = 'A line of text with a "quotation" in it, and then its end.\n' * 150
FOREIGN_TEXT = "Съешь же ещё этих мягких булок, 日本語のテキスト 🙂 " * 8
DEBEZIUM = ["--input=debezium", *column_options(BARE_DEBEZIUM_TYPES)]


@dataclass
class Shape:
    """`message` makes the nth of `distinct` messages, which a file repeats. Each gives one row or one dead letter."""

    encoding: str
    name: str
    message: Callable[[int], bytes]
    options: list[str] = field(default_factory=lambda: DEBEZIUM)
    distinct: int = 1000
    scale: int = 1
    dead_letters: float = 0


def shapes(directory: Path, registry: Registry) -> Iterator[Shape]:
    """Each encoding's main case comes first."""
    yield from _bare_json(directory)
    yield from _other_producers(registry)
    main = _from(Messages("debezium-schema", registry))
    yield Shape("JSON with schema", "main case", main, ["--input=debezium"])
    yield Shape("JSON with schema", "alternating schema versions", _either_version, ["--input=debezium"])
    odata = ["--input=odata"]
    yield Shape("Atom", "main case", _from(Messages("odata-atom", registry)), odata + column_options(TYPES))
    for width in (5, 300):
        yield Shape("Atom", f"{width} columns", _atom(_columns(width)), odata)
    for name, text in [("long text", LONG_TEXT.replace('"', "&quot;")), ("non-ASCII text", FOREIGN_TEXT)]:
        yield Shape("Atom", name, _atom(_columns(15, note=text)), odata)


def _bare_json(directory: Path) -> Iterator[Shape]:
    main = _debezium(lambda n, row: row)
    yield Shape("JSON", "main case", main)
    yield Shape("JSON", "ten times as much", main, scale=10)
    for width in (5, 300):
        yield Shape("JSON", f"{width} columns", _debezium(_columns(width)), ["--input=debezium"])
    yield Shape("JSON", "long text", _debezium(lambda n, row: row | {"note": LONG_TEXT}))
    foreign = _debezium(lambda n, row: row | {"note": FOREIGN_TEXT})
    yield Shape("JSON", "non-ASCII text", foreign)
    yield Shape("JSON", "non-ASCII text, escaped", lambda n: json.dumps(json.loads(foreign(n))).encode())
    lines = [{"sku": f"A{line}", "size": {"w": line, "h": 1.5}, "tags": ["x", "y"]} for line in range(8)]
    yield Shape("JSON", "nested values", _debezium(lambda n, row: row | {"lines": lines}))
    yield Shape(
        "JSON", "shuffled keys", _debezium(lambda n, row: dict(random.Random(n).sample([*row.items()], len(row))))
    )
    yield Shape("JSON", "alternating columns", _debezium(lambda n, row: row | {f"extra{n % 2}": n}))
    bad = _debezium(lambda n, row: row | {"total": "not base64"} if n % 10 == 9 else row)
    yield Shape("JSON", "10% dead letters", bad, dead_letters=0.1)
    by_shard = [*DEBEZIUM, '--set=partition_by=["shard"]']
    yield Shape("JSON", "5,000 open partitions", _debezium(lambda n, row: row | {"shard": n}), by_shard, 5000, scale=10)
    adopted = [f"--set=schema={_sqoop_schema(directory)}", "--set=source_time_zone=America/New_York"]
    sent = {name: keys for name, keys in BARE_DEBEZIUM_TYPES.items() if "from" in keys}
    yield Shape("JSON", "Sqoop's schema with a time zone", main, ["--input=debezium", *column_options(sent), *adopted])
    for codec in ("null", "deflate", "zstandard"):
        yield Shape("JSON", f"to Avro, codec {codec}", main, [*DEBEZIUM, f"--set=codec={codec}"])
    for key in ("json_style=standard", "json_style=hadoop", "codec=gzip", "codec=zstd"):
        yield Shape("JSON", f"to JSON, {key.split('=')[1]}", main, [*DEBEZIUM, "--set=format=json", f"--set={key}"])


def _other_producers(registry: Registry) -> Iterator[Shape]:
    def text_row(n: int) -> Row:
        row = orders.changes()[n].row
        zoneless = {name: f"{row[name]:%Y-%m-%d %H:%M:%S.%f}" for name in ("created_at", "updated_at")}
        return {name: orders.as_text(value) for name, value in row.items()} | zoneless

    def canal(n: int) -> Row:
        row = {name: None if value is None else str(value).lower() for name, value in text_row(n).items()}
        types = dict.fromkeys(row, "varchar(80)") | {"id": "bigint", "quantity": "int", "total": "decimal(12,2)"}
        table = {"database": "shop", "table": "orders", "pkNames": ["id"], "mysqlType": types}
        return table | {"isDdl": False, "type": "INSERT", "es": 1709337595000, "data": [row], "old": None}

    trail = {"table": "SHOP.ORDERS", "op_type": "I", "op_ts": "2024-03-01 10:15:30.000412", "pos": "0" * 16 + "4711"}
    binlog = {"database": "shop", "table": "orders", "type": "insert", "ts": 1709337595, "xid": 9, "commit": True}
    makers = {
        "qlik": _from(Messages("qlik-json", registry)),
        "odata": _from(Messages("odata-json", registry)),
        "goldengate": lambda n: compact_json(trail | {"after": text_row(n)}),
        "maxwell": lambda n: compact_json(binlog | {"data": text_row(n)}),
        "canal": lambda n: compact_json(canal(n)),
        "records": lambda n: compact_json(text_row(n)),
    }
    for input, message in makers.items():
        yield Shape("JSON", input, message, [f"--input={input}", *column_options(TYPES)])


def _from(messages: Messages) -> Callable[[int], bytes]:
    return lambda n: next(messages.records(n, n + 1)).value or b""


def _debezium(reshape: Callable[[int, Row], Row]) -> Callable[[int], bytes]:
    def message(n: int) -> bytes:
        envelope = debezium_envelope(orders.changes()[n])
        return compact_json(
            envelope | {side: reshape(n, envelope[side]) for side in ("before", "after") if envelope[side]}
        )

    return message


def _columns(width: int, **more: str) -> Callable[[int, Row], Row]:
    def row(n: int, _: Row) -> Row:
        rng = random.Random(n)
        return {
            f"column_{c}": f"v{rng.getrandbits(40):x}" if c % 2 else rng.getrandbits(20) for c in range(width)
        } | more

    return row


def _atom(make_row: Callable[[int, Row], Row]) -> Callable[[int], bytes]:
    def entry(n: int) -> bytes:
        kinds = {int: ' m:type="Edm.Int32"', str: ""}
        cells = "".join(f"<d:{k}{kinds[type(v)]}>{v}</d:{k}>" for k, v in make_row(n, {}).items())
        content = f'<content type="application/xml"><m:properties>{cells}</m:properties></content>'
        return f"<entry {ATOM_NAMESPACES}><id>Orders({n})</id><title/>{content}</entry>".encode()

    return entry


def _either_version(n: int) -> bytes:
    schema, payload = json.loads(json.dumps(VALUE_SCHEMA)), debezium_envelope(orders.changes()[n])
    for image in schema["fields"][:2]:
        image["fields"].append({"type": "int32", "optional": True, "field": f"extra{n % 2}"})
        if payload[image["field"]]:
            payload[image["field"]][f"extra{n % 2}"] = n
    return compact_json({"schema": schema, "payload": payload})


def _sqoop_schema(directory: Path) -> Path:
    types: dict[str, Any] = dict.fromkeys(orders.changes()[0].row, ("string", "12"))
    types |= dict.fromkeys(["id", "customer_id"], ("long", "-5"))
    types |= dict.fromkeys(["unit_price", "total"], ("string", "2"))
    types |= dict.fromkeys(["created_at", "updated_at"], ("long", "93"))
    types |= {
        "quantity": ("int", "4"),
        "discount": ("double", "8"),
        "paid": ("boolean", "-7"),
        "ship_date": ("long", "91"),
    }
    fields = [
        {"name": name, "type": ["null", kind], "default": None, "columnName": name, "sqlType": code}
        for name, (kind, code) in types.items()
    ]
    path = directory / "sqoop.avsc"
    path.write_text(json.dumps({"type": "record", "name": "orders", "fields": fields}))
    return path
