"""Holds the current rows of a table `orders` against its database's."""

import collections
import contextlib
import datetime as dt


@contextlib.contextmanager
def unattended(pipeline, kafka, lake):
    """Runs one member throughout the block, and until it has landed all that is in Kafka by then."""
    pipeline.settings["kafka"]["properties"]["topic.metadata.refresh.interval.ms"] = "1000"
    member = pipeline.start()
    yield
    ends = {topic: kafka.end_offsets(topic) for stream in pipeline.settings["stream"] for topic in stream["topics"]}

    def landed():
        assert not member.metric("lakefeed_paused"), "a topic is paused"
        return all(
            sum(kafka.group_offsets(pipeline.name, topic).values()) == sum(offsets.values())
            for topic, offsets in ends.items()
        )

    member.wait_until(landed, "the member to land everything")
    assert member.stop() == 0, "the member failed as it stopped"
    assert "paused" not in member.output(), "a topic was paused"
    assert not lake.rows("dead_letters"), "there are dead letters; the member's log says why"


def read_view(engine, like, table="orders"):
    """The view's rows, in the columns of the rows `like`."""
    names = list(like[0])
    # Clients move a timestamp into the machine's zone. Its text is in UTC.
    times = {name for row in like for name in names if isinstance(row[name], dt.datetime)}
    columns = ", ".join(f"CAST(`{name}` AS string) AS `{name}`" if name in times else f"`{name}`" for name in names)
    engine.refresh(table)
    rows = engine.query(f"SELECT {columns} FROM $db.{table}_current")
    return [row | {name: row[name] and dt.datetime.fromisoformat(row[name]) for name in times} for row in rows]


def assert_equal(current, source, key="id"):
    """Each cell of `source` must be in `current`, with the same value and the same Python type."""
    assert source
    keys, wanted_keys = (collections.Counter(row[key] for row in rows) for rows in (current, source))
    assert keys == wanted_keys, f"too many: {list(keys - wanted_keys)[:20]}; absent: {list(wanted_keys - keys)[:20]}"
    by_key = {row[key]: row for row in current}
    wrong = {}
    for row in source:
        for name, wanted in row.items():
            value = by_key[row[key]][name]
            if value != wanted or type(value) is not type(wanted):
                wrong.setdefault(name, []).append(f"{row[key]} has {value!r:.60} for {wanted!r:.60}")
    assert not wrong, "\n".join(f"{name}, {len(cells)} rows: {'; '.join(cells[:4])}" for name, cells in wrong.items())
