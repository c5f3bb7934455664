"""Runs one query in batchctl and in Spark, over the same Parquet tables."""

import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq


class Oracle:
    def __init__(self, desk, spark):
        self.desk, self.spark, self.outputs = desk, spark, 0
        (desk / "tables").mkdir()

    def table(self, name, files=2, **columns):
        """Spreads the rows over `files` files, in order."""
        rows, folder = pa.table(columns), self.desk / "tables" / name
        folder.mkdir()
        each = math.ceil(len(rows) / files)
        for start in range(0, len(rows), each):
            pq.write_table(rows.slice(start, each), folder / f"{start:06}.parquet")
        if self.spark:
            self.spark.read.parquet(str(folder)).createOrReplaceTempView(name)

    def run(self, sql, *flags):
        """Each file is a task's, so that aggregates have a partial and a final phase."""
        self.outputs += 1
        output = f"--output=out-{self.outputs}"
        return self.desk.batchctl(
            "run", "-e", sql, "--tables=tables", "--set=scan.split_bytes=1", output, *flags
        )

    def rows(self, sql, *flags):
        """They come through Parquet, which keeps a double apart from a decimal."""
        self.run(sql, *flags).ok()
        files = sorted((self.desk / f"out-{self.outputs}").glob("*.parquet"))
        tables = [pq.ParquetFile(file).read() for file in files]
        return [
            row
            for table in tables
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True)
        ]

    def agree(self, sql, *flags, in_spark=None, digits=17):
        """Asserts that both give the same rows, with doubles alike to that many digits."""
        expected = self.spark.sql(in_spark or sql).collect()
        assert expected, "a query with no rows shows little"
        found, expected = (
            sorted([text(value, digits) for value in row] for row in rows)
            for rows in (self.rows(sql, *flags), expected)
        )
        assert len(found) == len(expected), f"{found} for {expected} from {sql}"
        for ours, theirs in zip(found, expected, strict=True):
            pairs = enumerate(zip(ours, theirs, strict=True))
            wrong = [f"column {n} is {a}, not {b}" for n, (a, b) in pairs if a != b]
            assert not wrong, f"{wrong} in the row of {ours[0]} from {sql}"


def text(value, digits):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return "(" + ", ".join(text(part, digits) for part in value) + ")"
    if isinstance(value, float):
        return f"{value + 0.0:.{digits}g} as double"
    if isinstance(value, Decimal):
        return "{}/{} as decimal".format(*value.as_integer_ratio())
    return repr(value)


def select(expressions, rest):
    columns = ", ".join(f"{expression} as c{n}" for n, expression in enumerate(expressions))
    return f"select {columns} {rest}"
