"""A real Spark, on loopback."""

import os
import sys


def start(master="local[2]", **settings):
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    builder = (
        SparkSession.builder.remote(master[3:])
        if master.startswith("sc:")
        else SparkSession.builder.master(master)
    )
    quiet = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    return builder.config(map=quiet | settings).getOrCreate()
