"""The views over a lake that release 0.1.0 wrote, whose rows have no `meta_order`."""

import json
from pathlib import Path

from harness.lakefeed import lakefeed

FIXTURE = Path(__file__).parents[1] / "fixtures/release-0.1.0"


def test_current_rows_before_and_after_stamped_ones_are_added(engine, hdfs, lake):
    for path in (FIXTURE / "lake").rglob("*"):
        target = f"{lake.path}/{path.relative_to(FIXTURE / 'lake')}"
        if path.is_file():
            hdfs.write(target, path.read_bytes())
        elif path.name == "head":
            hdfs.call("PUT", target.removesuffix("head") + "staging", "MKDIRS")

    def current():
        engine.declare(lake.url)
        engine.refresh("orders")
        return sorted(
            (row["id"], row["status"], row["note"]) for row in engine.query("SELECT * FROM $db.orders_current")
        )

    def change(op, id, status=None, note=None):
        value = json.loads((FIXTURE / "messages.json").read_text().splitlines()[0])["value"]
        row, payload = {"id": id, "status": status, "quantity": 1, "note": note}, value["payload"]
        payload.update(op=op, before=row if op == "d" else None, after=None if op == "d" else row)
        payload["ts_ms"] += 60_000
        payload["source"]["ts_ms"] += 60_000
        return json.dumps(value)

    unchanged = [(3, "paid", "note 3"), (4, "placed", "note 4"), (5, "paid", "note 5"), (6, "placed", "note 6")]
    extracted = [(8, "extracted", "only in the extract"), (9, "extracted", "changed after the upgrade")]
    assert current() == [(1, "paid", "note 1"), *unchanged, (7, "placed", "note 7"), *extracted]

    unsent = "__debezium_unavailable_value"
    changes = [change("u", 1, "shipped", unsent), change("c", 2, "again", "new"), change("d", 7), change("d", 9)]
    lakefeed("convert", "--input", "debezium", "-", "--lake", lake.url, "--table", "orders", stdin="\n".join(changes))
    assert current() == [(1, "shipped", "note 1"), (2, "again", "new"), *unchanged, extracted[0]]
