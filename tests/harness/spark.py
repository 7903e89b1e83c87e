"""Stock PySpark with Hive support and no extra jars."""

import os
from pathlib import Path

from pyspark.sql import SparkSession

from harness import java
from harness.hive import FLAGS, Metastore
from harness.process import HOST


def spark_session(directory: Path, metastore: Metastore) -> SparkSession:
    """Spark's built-in Hive client needs a metastore older than 4.0.1."""
    os.environ["SPARK_LOCAL_IP"] = HOST
    settings = {
        "spark.driver.extraJavaOptions": " ".join(java.QUICK_START + [f for f in FLAGS if f.startswith("-D")]),
        "spark.hadoop.hive.metastore.uris": metastore.uri,
        "spark.hadoop.hive.exec.scratchdir": str(directory / "scratch"),
        "spark.local.dir": str(directory),
        "spark.log.level": "ERROR",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": metastore.warehouse,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    return SparkSession.builder.master("local[2]").config(map={**settings}).enableHiveSupport().getOrCreate()
