"""A program tells errors apart by their classes and conditions, which must be Spark's."""

import pytest
from pyspark import errors

ROWS = "select int(id) as z, int(id + 1) as o, concat('x', id) as s from range(1)"

IN_THE_DATA = [
    "1 / z",
    "1.0 % z",
    "2147483647 + o",
    "cast(o * 1000 as tinyint)",
    "cast(o * 1000 as decimal(2, 0))",
    "cast(s as int)",
    "cast(s as boolean)",
    "cast(s as date)",
    "to_timestamp(s, 'yyyy')",
    "array(1)[o]",
    "map(o, 1, 1, 2)",
    "assert_true(o = 0)",
]
IN_THE_QUERY = [
    "absent",
    "absent(1)",
    "named_struct('a', 1).b",
    "abs(1, 2)",
    "upper(array(1))",
    "coalesce(array(1), 1)",
    "cast(array(1) as int)",
    "o + count(*)",
    "sum(sum(o))",
]
CLASSES = [
    errors.AnalysisException,
    errors.ArithmeticException,
    errors.ArrayIndexOutOfBoundsException,
    errors.DateTimeException,
    errors.IllegalArgumentException,
    errors.NumberFormatException,
    errors.SparkRuntimeException,
]


def error_of(session, expression):
    with pytest.raises(errors.PySparkException) as raised:
        session.sql(f"select {expression} from ({ROWS})").collect()
    error = raised.value
    classes = [it.__name__ for it in CLASSES if isinstance(error, it)]
    return classes, error.getCondition(), error.getSqlState()


def test_an_error_has_the_class_and_the_condition_that_it_has_in_spark(spark, ours):
    cases = IN_THE_DATA + IN_THE_QUERY
    assert {it: error_of(ours, it) for it in cases} == {it: error_of(spark, it) for it in cases}


def test_a_write_fails_with_the_condition_too(ours, tmp_path):
    with pytest.raises(errors.ArithmeticException, match="DIVIDE_BY_ZERO"):
        ours.range(1).selectExpr("1 / id as x").write.parquet(str(tmp_path / "table"))
