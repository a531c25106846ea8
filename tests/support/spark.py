"""Spark sessions that share one Java process, which takes longer to start than most tests do."""

import os
import sys
from contextlib import chdir

_JAVA_OPTIONS = [
    # On tables this small, Java's optimising compiler takes more time than it saves.
    *("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=256m"),
    # Much of the rest goes on verifying Spark's classes, and on page faults. Only Linux knows the last option.
    *("-XX:+IgnoreUnrecognizedVMOptions", "-Xverify:none", "-XX:+UseTransparentHugePages"),
]
# The first session's options become Java's defaults. So any option that a test changes must have a value here.
_OPTIONS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-Xms1g",
    "spark.driver.maxResultSize": "1g",
    # By default each join takes megabytes, which fill the heap.
    "spark.buffer.pageSize": "256k",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.session.timeZone": "UTC",
}


class SparkSessions:
    def __init__(self, folder):
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
        os.environ["JAVA_TOOL_OPTIONS"] = " ".join(_JAVA_OPTIONS)
        self.folder, self.session = folder, None

    def on(self, master, options=()):
        """Return the session on this master. Java can have only one, so a session on another master is stopped."""
        from pyspark.sql import SparkSession

        if not self.session or self.session.sparkContext.master != master:
            self.close()
            options = _OPTIONS | {"spark.sql.warehouse.dir": str(self.folder / "warehouse")} | dict(options)
            # Java keeps its working folder, and a test's own folder is deleted when that test ends.
            with chdir(self.folder):
                self.session = SparkSession.builder.master(master).config(map=options).getOrCreate()
        return self.session

    def close(self):
        if self.session:
            self.session.stop()
