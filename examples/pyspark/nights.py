"""Four nights in the life of a table that pipeline.py has made.

It upserts, gains a column, rolls a bad night back, and erases a customer.

batchctl run --warehouse /tmp/shop/warehouse examples/pyspark/nights.py -- /tmp/shop/tables
"""

import argparse

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

TABLE = "shop.customers"


def totals(lines: DataFrame) -> DataFrame:
    """What each customer has bought in these order lines."""
    return lines.groupBy("customer_id").agg(
        F.countDistinct("event_id").alias("orders"),
        F.sum("amount").alias("spent"),
        F.max("day").alias("last_day"),
    )


def add_night(spark: SparkSession, lines: DataFrame) -> None:
    totals(lines).createOrReplaceTempView("night")
    spark.sql(f"""
        MERGE INTO {TABLE} known USING night ON known.customer_id = night.customer_id
        WHEN MATCHED THEN UPDATE SET
            orders = known.orders + night.orders,
            spent = known.spent + night.spent,
            last_day = night.last_day
        WHEN NOT MATCHED THEN INSERT (customer_id, orders, spent, last_day)
            VALUES (night.customer_id, night.orders, night.spent, night.last_day)
    """)


def main(tables: str, table_format: str, erased: int) -> None:
    spark = SparkSession.builder.appName("nights").getOrCreate()
    lines = spark.read.parquet(f"{tables}/silver/order_lines")
    day = F.col("day")

    spark.sql("CREATE DATABASE IF NOT EXISTS shop")
    totals(lines.where(day < "2026-07-17")).writeTo(TABLE).using(table_format).createOrReplace()
    add_night(spark, lines.where(day == "2026-07-17"))

    # Marketing asks for each customer's country.
    spark.sql(f"ALTER TABLE {TABLE} ADD COLUMNS (country STRING)")
    customers = spark.read.parquet(f"{tables}/silver/customers")
    customers.where("is_current").createOrReplaceTempView("current")
    spark.sql(f"""
        MERGE INTO {TABLE} known USING current ON known.customer_id = current.customer_id
        WHEN MATCHED THEN UPDATE SET country = current.country
    """)

    # One night's amounts arrive in cents. It is rolled back, and run again.
    good = spark.sql(f"DESCRIBE HISTORY {TABLE} LIMIT 1").collect()[0].version
    last_nights = lines.where(day > "2026-07-17")
    add_night(spark, last_nights.withColumn("amount", F.col("amount") * 100))
    spark.sql(f"RESTORE TABLE {TABLE} TO VERSION AS OF {good}")
    add_night(spark, last_nights)

    # Earlier versions have the customer until a VACUUM after the retention, which is a week.
    spark.sql(f"DELETE FROM {TABLE} WHERE customer_id = :erased", {"erased": erased})

    spark.table(TABLE).orderBy(F.desc("spent")).show(5)
    spark.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Keeps a table of the shop's customers.")
    parser.add_argument("tables", help="the folder that pipeline.py has filled")
    parser.add_argument("--format", choices=["delta", "iceberg"], default="delta")
    parser.add_argument("--erase", type=int, default=7, metavar="CUSTOMER")
    given = parser.parse_args()
    main(given.tables, given.format, given.erase)
