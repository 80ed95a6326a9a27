"""A real Spark, on loopback."""

import os
import sys

# Jobs on a few rows are over before the JVM's best compiler has paid for itself.
QUICK_START = {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
FEW_ROWS = {
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
}


def start(master="local[2]", **settings):
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    if master.startswith("sc:"):
        # With this variable, Spark Connect takes its port from the system. Java must not see it.
        SparkContext._ensure_initialized()
        os.environ["SPARK_TESTING"] = "1"
        builder = SparkSession.builder.remote(master[3:])
        settings["spark.connect.grpc.binding.address"] = "127.0.0.1"
    else:
        builder = SparkSession.builder.master(master)
    quiet = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
    }
    return builder.config(map=quiet | settings).getOrCreate()
