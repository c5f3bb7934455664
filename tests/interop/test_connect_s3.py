"""`spark.read` and `df.write` on S3."""

import pyarrow.parquet as pq

from test_s3 import s3  # noqa: F401

PROGRAM = """
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
first = spark.read.csv("s3a://lake/in", header=True, inferSchema=True)
first.write.partitionBy("k").json("s3://lake/json")
spark.read.json("s3://lake/json").write.format("delta").save("s3a://lake/delta")
spark.read.format("delta").load("s3://lake/delta").write.parquet("s3://lake/out")
"""


def test_a_program_reads_and_writes_each_format(desk, s3):  # noqa: F811
    s3.client.put_object(Bucket="lake", Key="in/a.csv", Body=b"n,k\n1,a\n2,b\n")
    (desk / "job.py").write_text(PROGRAM)
    desk.batchctl("run", "job.py").ok()
    rows = pq.read_table("lake/out", filesystem=s3.files).sort_by("n").to_pylist()
    assert rows == [{"n": 1, "k": "a"}, {"n": 2, "k": "b"}]
