"""Pipelines share a lake, and each declares only its own tables."""

from harness.lakefeed import Pipeline, lakefeed
from harness.sql import Engine


def test_a_pipeline_and_a_load_declare_only_the_tables_that_they_feed(hive, kafka, pipeline, lake, tmp_path):
    private = Pipeline(tmp_path, kafka.brokers, lake.url)
    for owner, table in ((private, "salaries"), (pipeline, "products")):
        topic = kafka.create_topic()
        kafka.produce(topic, [b'{"id": 1}'])
        owner.stream(topic, "records", table=table)
    private.run_until_end()
    engine = Engine.of_hive(hive)
    pipeline.settings["hive"] = engine.settings()

    def declared():
        return {name for row in engine.query("SHOW TABLES IN $db") for name in row.values() if "_" not in name}

    pipeline.run_until_end()
    assert declared() == {"products"}

    pipeline.stream("prices", "records", table="prices")
    load = ["convert", "--input", "records", "-", "-c", pipeline.file(), "--lake", lake.url, "--table", "prices"]
    lakefeed(*load, stdin='{"id": 1}')
    assert declared() == {"products", "prices"}
