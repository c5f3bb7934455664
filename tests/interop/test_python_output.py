"""What a Python operator emits keeps its values, or is an error that names the column."""

import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
from batchctl import Output

POINT = pa.struct({"q": pa.int64()})
MONEY = pa.decimal128(9, 2)
DAY, NOON = datetime(2026, 1, 31), datetime(2026, 1, 31, 12, 0, 0, 500)
NANOSECOND = pd.Timestamp("2026-01-31 00:00:00.000000001")


def emitted(values, declared):
    out = Output(pa.schema({"x": declared}))
    out.emit({"x": values})
    return pa.Table.from_batches(out.batches, out.schema)["x"].to_pylist()


LOSSY = [
    (1.9, pa.int64()),
    (np.float32(1.5), pa.int64()),
    (Decimal("1.9"), pa.int64()),
    (Fraction(3, 2), pa.int64()),
    (float("nan"), pa.int64()),
    (128, pa.int8()),
    (2**53 + 1, pa.float64()),
    (np.int64(2**53 + 1), pa.float64()),
    (1e300, pa.float32()),
    (2, pa.bool_()),
    (Decimal("1.999"), MONEY),
    (1.999, MONEY),
    (1.5, pa.timestamp("s")),
    (NOON, pa.timestamp("ms")),
    (NOON, pa.date32()),
    (NANOSECOND, pa.timestamp("us")),
    (time(1, 2, 3, 4), pa.time32("s")),
    (timedelta(milliseconds=1), pa.duration("s")),
    ({"q": 1, "r": 2}, POINT),
    ({"Q": 1}, POINT),
    ("abc", pa.list_(pa.string())),
]


@pytest.mark.parametrize(("value", "declared"), LOSSY, ids=str)
def test_a_python_value_that_would_change_is_refused_at_any_depth(value, declared):
    for values, outer in [
        ([None, value], declared),
        ((item for item in [value]), declared),
        (np.array([None, value], dtype=object), declared),
        ([[], None, [value]], pa.list_(declared)),
        ([{"a": [value]}], pa.struct({"a": pa.list_(declared)})),
        ([(value,)], pa.struct({"a": declared})),
        ([{"key": value}], pa.map_(pa.string(), declared)),
    ]:
        with pytest.raises(ValueError, match="column x"):
            emitted(values, outer)


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (np.array([1.9]), pa.int64()),
        (pd.Series([1.9, None]), pa.int64()),
        (pd.Series([1.9], dtype="category"), pa.int64()),
        ([np.array([1.0]), np.array([1.9])], pa.list_(pa.int64())),
        ([pd.Series([1.9])], pa.list_(pa.int64())),
        (pd.Series([NANOSECOND]), pa.timestamp("us")),
        (pd.Series([NOON]), pa.date32()),
        (pa.array([1e300]), pa.float32()),
        (pa.array([1.999]), MONEY),
        (pa.array([2]), pa.bool_()),
        (pa.array([Decimal("12345678901234567.89")]), pa.float64()),
        (pa.chunked_array([[DAY], [NOON]]), pa.date32()),
        (pa.array([[NOON]]), pa.list_(pa.date32())),
        (pa.array([{"q": 1, "r": 2}]), POINT),
        (pa.array([{"k": 1.999}], pa.map_(pa.string(), pa.float64())), pa.map_(pa.string(), MONEY)),
        ("abc", pa.string()),
    ],
)
def test_an_array_that_would_change_is_refused(values, declared):
    with pytest.raises(ValueError, match="column x"):
        emitted(values, declared)


@pytest.mark.parametrize(
    ("values", "declared", "expected"),
    [
        ([1, 2.0, np.int8(3), Decimal(4), None], pa.int64(), [1, 2, 3, 4, None]),
        (range(2), pa.float32(), [0, 1]),
        ([0.1, float("inf")], pa.float32(), [float(np.float32(0.1)), float("inf")]),
        (pd.Series([1, None]), pa.int32(), [1, None]),
        (pd.Series([1, float("nan")], dtype=object), pa.int32(), [1, None]),
        (pd.Series(["a", None]), pa.string(), ["a", None]),
        (pd.Series([NOON, pd.NaT]), pa.timestamp("us"), [NOON, None]),
        (pd.Series([DAY]), pa.date32(), [DAY.date()]),
        ([DAY, date(2026, 2, 1)], pa.date32(), [DAY.date(), date(2026, 2, 1)]),
        ([DAY.replace(tzinfo=UTC)], pa.timestamp("s", "Asia/Tokyo"), [DAY.replace(tzinfo=UTC)]),
        ([pd.Timestamp(NOON)], pa.timestamp("us"), [NOON]),
        (np.array([1], "int32"), pa.date32(), [date(1970, 1, 2)]),
        (pa.array([19.99]), MONEY, [Decimal("19.99")]),
        (pa.array([3], pa.int8()), MONEY, [Decimal(3)]),
        (pa.array([Decimal("19.99")]), pa.float64(), [19.99]),
        ([pa.scalar(1)], pa.int64(), [1]),
        (["a"], pa.dictionary(pa.int32(), pa.string()), ["a"]),
        ([np.array([1.5]), [2], None], pa.list_(pa.float32()), [[1.5], [2], None]),
        ([{"q": 1.0}, None, {}], POINT, [{"q": 1}, None, {"q": None}]),
        ([pd.Series([1, 2])], pa.list_(pa.int64()), [[1, 2]]),
        ([[("k", 1)], {"l": 2}], pa.map_(pa.string(), pa.int8()), [[("k", 1)], [("l", 2)]]),
        ([], pa.int64(), []),
    ],
)
def test_values_that_fit_are_converted(values, declared, expected):
    assert emitted(values, declared) == expected


def test_a_fraction_for_an_integer_fails_the_job(desk):
    (desk / "in.csv").write_text("id\n1\n")
    (desk / "ops.py").write_text(
        """
import batchctl

class Halve(batchctl.MapActor):
    def open(self, input):
        return input.schema

    def on_batch(self, batch, out):
        out.emit({"id": [id / 2 for id in batch["id"].to_pylist()]})
"""
    )
    step = 'steps.halves = { bundle = "ops.py", operator = "Halve", input = "t" }'
    ran = desk.write("select * from halves", {"t": "in.csv"}, more=step, path="out")
    ran.fails("column id", "int64", "0.5")
    assert not (desk / "out").exists()
