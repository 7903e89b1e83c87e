"""A seeded stream of changes to a 16-column table, and the rows that it must give."""

import datetime as dt
import functools
import random
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from harness.lake import Row

# The stream repeats these changes under ever new ids, so that Python can make millions of messages in seconds. One
# round is far longer than a codec's window.
DISTINCT = 10_007
FIRST_ID = 1_000_000_000
# Stands for the id in a message until `Messages` replaces it. It is as long as every real id, in text and in Avro.
ANY_ID = 1_999_999_937
START = dt.datetime(2024, 3, 1, 23, 59, 55, tzinfo=dt.UTC)
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


@dataclass(frozen=True)
class Change:
    op: str
    time: dt.datetime
    row: Row
    old: Row | None


@functools.cache
def changes() -> list[Change]:
    """70% inserts, 25% updates and 5% deletes, a millisecond apart across one midnight."""
    rng = random.Random(16)
    found = []
    for n in range(DISTINCT):
        op = rng.choices(["insert", "update", "delete"], [70, 25, 5])[0]
        time = START + dt.timedelta(milliseconds=n)
        row = _order(rng, time)
        found.append(Change(op, time, row, row | {"status": "new", "paid": False} if op == "update" else None))
    return found


def _order(rng: random.Random, time: dt.datetime) -> Row:
    name = rng.choice(["ana", "bjorn", "chen", "dara", "emil", "fatima", "goran", "hana"])
    street = rng.choice(["Station Road", "Mill Lane", "Königstraße", "Rue de l'Église", "Harbour Way", "High Street"])
    quantity, price = rng.randint(1, 40), Decimal(rng.randint(-500, 99_999)).scaleb(-2)
    return {
        "id": ANY_ID,
        "customer_id": rng.randint(1, 2_000_000_000),
        "order_number": f"SO-{rng.getrandbits(40):010X}",
        "status": rng.choice(["new", "paid", "packed", "shipped", "returned"]),
        "quantity": quantity,
        "unit_price": price,
        "total": price * quantity,
        "discount": rng.randint(0, 300) / 1000,
        "currency": rng.choice(["EUR", "USD", "GBP"]),
        "paid": rng.random() < 0.8,
        "email": f"{name}{rng.randint(1, 99_999)}@example.com",
        "address": f"{rng.randint(1, 999)} {street}, {rng.randint(10_000, 99_999)}",
        "note": rng.choice([None, None, "Leave at the door", 'Ring twice & ask for "B"']),
        "ship_date": time.date() + dt.timedelta(days=rng.randint(0, 30)),
        "created_at": time - dt.timedelta(microseconds=rng.randint(0, 10**13)),
        "updated_at": time + dt.timedelta(microseconds=rng.randint(0, 999)),
    }


def millis(time: dt.datetime) -> int:
    return (time - EPOCH) // dt.timedelta(milliseconds=1)


def micros(time: dt.datetime) -> int:
    return (time - EPOCH) // dt.timedelta(microseconds=1)


def iso(time: dt.datetime, unit: str = "microseconds") -> str:
    return time.isoformat(timespec=unit).replace("+00:00", "Z")


def as_text(value: Any) -> Any:
    """Decimals, dates and timestamps as standard JSON has them. Other values stay."""
    if isinstance(value, dt.datetime):
        return iso(value)
    return str(value) if isinstance(value, Decimal | dt.date) else value


@functools.cache
def _expected(format: str, tells_op: bool) -> list[Row]:
    rows = []
    for change in changes():
        row = change.row | {"meta_op": change.op if tells_op else "upsert", "meta_time": change.time}
        if format == "json":
            row = {name: as_text(value) for name, value in row.items()} | {
                "meta_time": iso(change.time, "milliseconds")
            }
        rows.append(row | {"meta_missing": None, "meta_row": 0})
    return rows


def check_rows(
    rows: Iterable[Row], count: int, format: str, tells_op: bool, topic: str | None = None, partitions: int = 1
) -> list[str | None]:
    """Checks that `rows` holds each of the first `count` messages once, with every value right.

    Rows from a file have no `topic`, and their meta columns are ignored. Returns the first round's `meta_position`s."""
    expected = _expected(format, tells_op)
    seen = bytearray(count)
    positions: list[str | None] = [None] * min(count, DISTINCT)
    for row in rows:
        n = row["id"] - FIRST_ID
        if not 0 <= n < count or seen[n]:
            raise AssertionError(f"message {n} of {count} has landed once too often")
        seen[n] = 1
        position = row.pop("meta_position", None)
        # The peers of the benchmark write no stamp.
        if row.pop("meta_order", "absent") is None:
            raise AssertionError(f"message {n} has no stamp")
        if n < DISTINCT:
            positions[n] = position
        place = {"meta_topic": topic, "meta_partition": n % partitions, "meta_offset": n // partitions}
        wanted = expected[n % DISTINCT] | place | {"id": row["id"]}
        if topic is None:
            row, wanted = ({k: v for k, v in each.items() if not k.startswith("meta_")} for each in (row, wanted))
        if row != wanted:
            names = [name for name in row | wanted if row.get(name, "absent") != wanted.get(name, "absent")]
            differences = (f"{name} is {row.get(name, 'absent')!r}, not {wanted.get(name)!r}" for name in names)
            raise AssertionError(f"message {n} of {topic or 'the file'}: {'; '.join(differences)}")
    if lost := seen.count(0):
        raise AssertionError(f"{lost} of {count} messages have not landed, the first being {seen.index(0)}")
    return positions
