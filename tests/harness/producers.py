"""The stream of orders as each producer would put it on Kafka."""

import base64
import datetime as dt
import io
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any
from xml.sax.saxutils import escape

import fastavro

from harness import orders
from harness.kafka import Record
from harness.lake import Row
from harness.orders import ANY_ID, Change, as_text, iso, micros, millis
from harness.registry import Registry

ENCODINGS = ["debezium-json", "debezium-schema", "debezium-avro", "qlik-json", "odata-atom", "odata-json"]
# What each column is to Kafka Connect and to OData version 2.
COLUMNS = {
    "id": ("int64", "Int64"),
    "customer_id": ("int64", "Int64"),
    "order_number": ("string", "String"),
    "status": ("string", "String"),
    "quantity": ("int32", "Int32"),
    "unit_price": ("bytes org.apache.kafka.connect.data.Decimal", "Decimal"),
    "total": ("bytes org.apache.kafka.connect.data.Decimal", "Decimal"),
    "discount": ("double", "Double"),
    "currency": ("string", "String"),
    "paid": ("boolean", "Boolean"),
    "email": ("string", "String"),
    "address": ("string", "String"),
    "note": ("string", "String"),
    "ship_date": ("int32 io.debezium.time.Date", "DateTime"),
    "created_at": ("int64 io.debezium.time.MicroTimestamp", "DateTimeOffset"),
    "updated_at": ("string io.debezium.time.ZonedTimestamp", "DateTimeOffset"),
}
SOURCE = {
    **dict.fromkeys(["version", "connector", "name"], "string"),
    "ts_ms": "int64",
    **dict.fromkeys(["snapshot", "db", "sequence"], "string"),
    **dict.fromkeys(["ts_us", "ts_ns"], "int64"),
    **dict.fromkeys(["schema", "table"], "string"),
    **dict.fromkeys(["txId", "lsn", "xmin"], "int64"),
}
TRANSACTION = {"id": "string", "total_order": "int64", "data_collection_order": "int64"}
# What users would write under `[stream.columns]` where the messages do not state the types.
TYPES = {
    "quantity": {"type": "int"},
    "unit_price": {"type": "decimal(12,2)"},
    "total": {"type": "decimal(12,2)"},
    "discount": {"type": "double"},
    "ship_date": {"type": "date"},
    "created_at": {"type": "timestamp-micros"},
    "updated_at": {"type": "timestamp-micros"},
}
BARE_DEBEZIUM_TYPES = TYPES | {
    "unit_price": {"from": "decimal-base64(12,2)"},
    "total": {"from": "decimal-base64(12,2)"},
    "ship_date": {"from": "epoch-days"},
    "created_at": {"from": "epoch-micros"},
}
ODATA = "http://schemas.microsoft.com/ado/2007/08/dataservices"
ATOM_NAMESPACES = f'xmlns="http://www.w3.org/2005/Atom" xmlns:d="{ODATA}" xmlns:m="{ODATA}/metadata"'

Encode = Callable[[Change], tuple[bytes, bytes]]


class Messages:
    """The stream in one encoding. Message n belongs in partition n % partitions."""

    def __init__(self, encoding: str, registry: Registry) -> None:
        self.encoding = encoding
        self.input = encoding.split("-")[0]
        self.tells_op = self.input != "odata"
        self.columns = {"debezium-json": BARE_DEBEZIUM_TYPES, "debezium-schema": {}, "debezium-avro": {}}.get(
            encoding, TYPES
        )
        encoders = {"debezium-json": _bare, "debezium-schema": _with_schema, "qlik-json": _qlik}
        encoders |= {"odata-atom": _odata_atom, "odata-json": _odata_json}
        encode = encoders.get(encoding) or _registry_avro(registry)
        self._id_bytes = _avro_long if encoding == "debezium-avro" else lambda number: b"%d" % number
        mark = self._id_bytes(ANY_ID)
        self._parts = [([part.split(mark) for part in encode(c)], millis(c.time)) for c in orders.changes()]

    def records(self, start: int, end: int, partitions: int = 1) -> Iterator[Record]:
        for n in range(start, end):
            (key, value), time = self._parts[n % orders.DISTINCT]
            number = self._id_bytes(orders.FIRST_ID + n)
            yield Record(number.join(value), number.join(key), n % partitions, time)


def _avro_long(number: int) -> bytes:
    out = io.BytesIO()
    fastavro.schemaless_writer(out, "long", number)
    return out.getvalue()


def compact_json(value: Any) -> bytes:
    def as_base64(data: bytes) -> str:
        return base64.b64encode(data).decode()

    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=as_base64).encode()


def _debezium_image(row: Row) -> Row:
    def unscaled(value: Decimal) -> bytes:
        number = int(value.scaleb(2))
        return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, "big", signed=True)

    return row | {
        "unit_price": unscaled(row["unit_price"]),
        "total": unscaled(row["total"]),
        "ship_date": (row["ship_date"] - orders.EPOCH.date()).days,
        "created_at": micros(row["created_at"]),
        "updated_at": iso(row["updated_at"]),
    }


def debezium_envelope(change: Change) -> Row:
    before, after = (change.row, None) if change.op == "delete" else (change.old, change.row)
    us = micros(change.time)
    lsn = 30_000_000_000 + us - micros(orders.START)
    source = ["3.7.1.Final", "postgresql", "shop", us // 1000, "false", "shop", f'["{lsn - 48}","{lsn}"]']
    source += [us, us * 1000, "public", "orders", us // 1000 % 1_000_000, lsn, None]
    return {
        "before": before and _debezium_image(before),
        "after": after and _debezium_image(after),
        "source": dict(zip(SOURCE, source, strict=True)),
        "transaction": None,
        "op": {"insert": "c", "update": "u", "delete": "d"}[change.op],
        **{"ts_ms": us // 1000 + 40, "ts_us": us + 40_123, "ts_ns": us * 1000 + 40_123_456},
    }


def _connect_struct(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    def member(field: str, kind: Any) -> dict[str, Any]:
        if isinstance(kind, dict):
            return kind | {"field": field}
        carrier, _, semantic = kind.partition(" ")
        schema = {"type": carrier, "optional": field not in ("id", "op")}
        if semantic:
            schema |= {"name": semantic, "version": 1}
        if carrier == "bytes":
            schema["parameters"] = {"scale": "2", "connect.decimal.precision": "12"}
        return schema | {"field": field}

    return {"type": "struct", "fields": [member(*item) for item in fields.items()], "optional": True, "name": name}


_IMAGE = _connect_struct("shop.public.orders.Value", {name: kinds[0] for name, kinds in COLUMNS.items()})
KEY_SCHEMA = _connect_struct("shop.public.orders.Key", {"id": "int64"}) | {"optional": False}
VALUE_SCHEMA = _connect_struct(
    "shop.public.orders.Envelope",
    {
        "before": _IMAGE,
        "after": _IMAGE,
        "source": _connect_struct("io.debezium.connector.postgresql.Source", SOURCE) | {"optional": False},
        "transaction": _connect_struct("event.block", TRANSACTION),
        "op": "string",
        **dict.fromkeys(["ts_ms", "ts_us", "ts_ns"], "int64"),
    },
) | {"optional": False}


def _avro_schema(connect: dict[str, Any], defined: set[str]) -> Any:
    """What Confluent's Avro converter makes of a Connect schema."""
    kind: Any = {"int32": "int", "int64": "long"}.get(connect["type"], connect["type"])
    name = connect.get("name")
    if name in defined:
        kind = name
    elif kind == "struct":
        defined.add(connect["name"])
        fields = [
            {"name": field["field"], "type": _avro_schema(field, defined)}
            | ({"default": None} if field["optional"] else {})
            for field in connect["fields"]
        ]
        kind = {"type": "record", "name": name, "fields": fields, "connect.name": name}
    elif name:
        kind = {"type": kind, "connect.version": 1, "connect.name": name}
        if "parameters" in connect:
            kind |= {"logicalType": "decimal", "precision": 12, "scale": 2, "connect.parameters": connect["parameters"]}
    return ["null", kind] if connect["optional"] else kind


def _bare(change: Change) -> tuple[bytes, bytes]:
    return compact_json({"id": ANY_ID}), compact_json(debezium_envelope(change))


def _with_schema(change: Change) -> tuple[bytes, bytes]:
    key = {"schema": KEY_SCHEMA, "payload": {"id": ANY_ID}}
    return compact_json(key), compact_json({"schema": VALUE_SCHEMA, "payload": debezium_envelope(change)})


def _registry_avro(registry: Registry) -> Encode:
    key = registry.serializer("orders-key", _avro_schema(KEY_SCHEMA, set()))
    value = registry.serializer("orders-value", _avro_schema(VALUE_SCHEMA, set()))
    return lambda change: (key({"id": ANY_ID}), value(debezium_envelope(change)))


def _qlik(change: Change) -> tuple[bytes, bytes]:
    def image(row: Row) -> Row:
        return {k: f"{v:%Y-%m-%d %H:%M:%S.%f}" if isinstance(v, dt.datetime) else as_text(v) for k, v in row.items()}

    headers = {
        "operation": change.op.upper(),
        "changeSequence": f"{change.time:%Y%m%d%H%M%S}00{ANY_ID:019}",
        "timestamp": iso(change.time, "milliseconds").removesuffix("Z"),
        "streamPosition": f"0000002a:{ANY_ID}:0002",
        "transactionId": f"{millis(change.time):032X}",
        "changeMask": {"insert": "FFFF", "update": "0802", "delete": "0100"}[change.op],
        "columnMask": "FFFF",
        "transactionEventCounter": 1,
        "transactionLastEvent": True,
    }
    message = {"data": image(change.row), "beforeData": change.old and image(change.old), "headers": headers}
    return b"%d" % ANY_ID, compact_json(message)


def _odata_json(change: Change) -> tuple[bytes, bytes]:
    entity: Row = {"@odata.context": "https://erp.example.com/odata/$metadata#Orders/$entity"}
    entity |= {name: float(v) if isinstance(v, Decimal) else as_text(v) for name, v in change.row.items()}
    return b"%d" % ANY_ID, compact_json(entity)


def _odata_atom(change: Change) -> tuple[bytes, bytes]:
    def element(name: str, value: Any) -> str:
        if value is None:
            return f'<d:{name} m:null="true"/>'
        kind = "" if isinstance(value, str) else f' m:type="Edm.{COLUMNS[name][1]}"'
        text = str(value).lower() if isinstance(value, bool) else escape(str(as_text(value)))
        return f"<d:{name}{kind}>{text}</d:{name}>"

    # Version 2 has no type for dates.
    row = change.row | {"ship_date": dt.datetime.combine(change.row["ship_date"], dt.time())}
    properties = "".join(element(*item) for item in row.items())
    entry = (
        f"<entry {ATOM_NAMESPACES}><id>https://erp.example.com/odata/Orders({ANY_ID})</id><title/>"
        f"<updated>{iso(change.time, 'milliseconds')}</updated><author><name/></author>"
        f'<category term="Shop.Order" scheme="{ODATA}/scheme"/>'
        f'<content type="application/xml"><m:properties>{properties}</m:properties></content></entry>'
    )
    return b"%d" % ANY_ID, entry.encode()
