"""Small inputs that stand for much: each lands or is refused in bounded memory, and under --long in bounded time."""

import json

import fastavro
import pytest

from e2e.costs import MEBIBYTE, cost_of, cost_so_far
from harness.process import unique

# Half the limit in config/kubernetes.yml.
MOST_MEMORY = 512 * MEBIBYTE
MOST_CPU_SECONDS = 5
NAMES = [f"column_{number}" for number in range(1000)]


@pytest.fixture
def judge(request):
    def judge(cost):
        print(cost)
        assert cost.peak < MOST_MEMORY
        if request.config.getoption("--long"):
            assert cost.cpu_seconds < MOST_CPU_SECONDS

    return judge


@pytest.fixture
def cost_of_refusing(kafka, pipeline, lake):
    """Of a member that lands `usual`, refuses `swollen`, and lands `usual` again."""

    def cost_of_refusing(usual, swollen):
        topic = kafka.create_topic()
        kafka.produce(topic, [json.dumps(value, separators=(",", ":")).encode() for value in (usual, swollen, usual)])
        pipeline.stream(topic, "records", table="rows")
        member = pipeline.start()
        member.wait_until(lambda: kafka.group_offsets(pipeline.name, topic) == {0: 3}, "the commit", 60)
        assert sorted(row["meta_offset"] for row in lake.rows("rows")) == [0, 2]
        assert [(letter["offset"], letter["reason"]) for letter in lake.rows("dead_letters")] == [(1, "limit")]
        return cost_so_far(member)

    return cost_of_refusing


def structs(items):
    """A Connect message with an array of structs of a thousand fields."""
    fields = [{"field": name, "type": "int64", "optional": True} for name in NAMES]
    array = {"field": "items", "type": "array", "items": {"type": "struct", "fields": fields}}
    return {"schema": {"type": "struct", "fields": [array]}, "payload": {"items": items}}


def test_empty_rows_of_a_wide_table(cost_of_refusing, judge):
    judge(cost_of_refusing(dict.fromkeys(NAMES, 1), [{}] * 100_000))


def test_empty_structs_of_many_fields(cost_of_refusing, judge):
    judge(cost_of_refusing(structs([]), structs([{}] * 85_000)))


@pytest.mark.long
@pytest.mark.parametrize("item", [{"undeclared": 1}, {NAMES[0]: 1 << 60}], ids=["a new member", "a large long"])
def test_sparse_structs_that_tell_more_than_their_schema(tmp_path, judge, item):
    source = tmp_path / "in.json"
    source.write_text(json.dumps(structs([item] * 2000)))

    cost, log = cost_of("convert", "--input=records", source)

    assert ": 1 row" in log
    judge(cost)


def test_swollen_messages_on_many_topics_at_once(kafka, pipeline, lake):
    prefix = unique("wide")
    topics = kafka.create_topics(prefix, 8)
    pipeline.stream(f"{prefix}_*", "records")
    kafka.produce_to_many({topic: [json.dumps(dict.fromkeys(NAMES, 1)).encode()] for topic in topics})
    pipeline.run_until_end()
    # Just within what a broker takes by default.
    kafka.produce_to_many({topic: [b"[%b]" % b",".join([b"{}"] * 330_000)] for topic in topics})

    member = pipeline.start()
    member.wait_until(lambda: kafka.group_total(pipeline.name) == 2 * len(topics), "the commits")

    assert [letter["reason"] for letter in lake.rows("dead_letters")] == ["limit"] * len(topics)
    print(cost := cost_so_far(member))
    assert cost.peak < MOST_MEMORY


def test_an_avro_file_of_a_million_records_that_take_no_bytes(tmp_path, judge):
    item = {"type": "record", "name": "Item", "fields": [{"name": "n" * 3000, "type": "null"}]}
    schema = {"type": "record", "name": "Row", "fields": [{"name": "items", "type": {"type": "array", "items": item}}]}
    with (source := tmp_path / "in.avro").open("wb") as file:
        fastavro.writer(file, schema, [{"items": [{}] * 1_000_000}])
    assert source.stat().st_size < 4000

    cost, log = cost_of("convert", "--input=records", source, code=65)

    assert "64 times its size" in log
    judge(cost)


@pytest.mark.long
def test_a_new_column_in_each_of_two_thousand_messages(tmp_path):
    source, out = tmp_path / "in.json", tmp_path / "out.avro"
    source.write_text("".join(f'{{"c{number}": {number}}}\n' for number in range(2000)))

    cost, _ = cost_of("convert", "--input=records", source, "--out", out)

    with out.open("rb") as file:
        assert [row[f"c{number}"] for number, row in enumerate(fastavro.reader(file))] == list(range(2000))
    print(cost)
    assert cost.peak < 100 * MEBIBYTE
    assert cost.cpu_seconds < 3 * MOST_CPU_SECONDS


def test_four_thousand_columns_in_chinese(tmp_path, judge):
    names = [chr(ord("一") + number) * 2 for number in range(4000)]
    source, out = tmp_path / "in.json", tmp_path / "out.avro"
    source.write_text(json.dumps({name: number for number, name in enumerate(names)}))

    cost, _ = cost_of("convert", "--input=records", source, "--out", out)

    with out.open("rb") as file:
        [row] = fastavro.reader(file)
    assert [row["_".join(f"u{ord(letter):04x}" for letter in name)] for name in names] == list(range(4000))
    judge(cost)
