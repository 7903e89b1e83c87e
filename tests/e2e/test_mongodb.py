"""With a real Debezium on a real MongoDB, the current rows equal the collection's documents."""

import datetime as dt

import pytest
from bson import Int64, ObjectId

from e2e.current_rows import assert_equal, read_view, unattended
from e2e.workload import MongoDbWorkload, integers, or_null, text, times

pytestmark = pytest.mark.conda

# A document may lack any of these, and has the others in any order.
FIELDS = {
    "note": text,
    "city": text,
    # MongoDB stores the small ones in 32 bits, and the others in 64.
    "code": lambda chance: chance.choice([integers(-9, 9), integers(-(2**63), 2**63 - 1)])(chance),
    "ratio": lambda chance: chance.random(),
    "paid": lambda chance: chance.random() < 0.5,
    "shipped": times(dt.timedelta(milliseconds=1)),
}
FLATTENED = {
    "transforms": "flatten",
    "transforms.flatten.type": "io.debezium.connector.mongodb.transforms.ExtractNewDocumentState",
}
# A delete is then a record, where it is otherwise only a tombstone.
REWRITTEN = FLATTENED | {
    "transforms.flatten.delete.tombstone.handling.mode": "rewrite",
    "transforms.flatten.add.fields": "op,source.ts_ms",
}


def object_id(key):
    return ObjectId(f"{key:024x}")


def as_row(document):
    plain = {ObjectId: str, Int64: int}
    return dict.fromkeys(FIELDS) | {name: plain[type(v)](v) if type(v) in plain else v for name, v in document.items()}


@pytest.mark.parametrize(
    ("settings", "input", "make_id"),
    [
        pytest.param({}, "debezium", object_id, id="envelope"),
        pytest.param(FLATTENED, "records", object_id, id="flattened"),
        pytest.param(REWRITTEN, "debezium", int, id="flattened-with-deletes"),
    ],
)
def test_a_snapshot_and_changes(mongodb, old_debezium, kafka, pipeline, lake, on_spark, settings, input, make_id):
    database = mongodb.create_database()
    workload = MongoDbWorkload(database, {name: or_null(make) for name, make in FIELDS.items()}, 3, make_id)
    with workload.running():
        workload.move_on()
        capture = old_debezium.capture_mongodb(mongodb, database, schemas=True, settings=settings)
        pipeline.stream(capture.topic("orders"), input, table="orders")
        workload.move_on()
    with unattended(pipeline, kafka, lake):
        with workload.running():
            for _ in range(4):
                workload.move_on()
        capture.sync()

    rows = [as_row(document) for document in database.orders.find()]
    assert_equal(read_view(on_spark, rows), rows, key="_id")
