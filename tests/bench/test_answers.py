"""A checker that accepts wrong answers would make every benchmark figure meaningless."""

from datetime import date
from decimal import Decimal

import pytest

from answers import Answer, Row

PUBLISHED = """\
name    |day       |orders|revenue
FRANCE  |1995-03-05|    12|100.25
GERMANY |1996-01-01|     7|99.00
"""
FRANCE = ("FRANCE", date(1995, 3, 5), 12, Decimal("100.2549"))
GERMANY = (" GERMANY", date(1996, 1, 1), 7, 98.996)


def mismatch(*rows: Row) -> str | None:
    return Answer.from_published(5, PUBLISHED).mismatch(rows)


def test_accepts_rows_that_round_to_the_published_ones() -> None:
    assert mismatch(FRANCE, GERMANY) is None


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        (0, "France"),
        (0, 1),
        (1, date(1995, 3, 6)),
        (2, 13),
        (2, 12.001),
        (3, Decimal("100.26")),
        (3, float("nan")),
        (3, None),
    ],
)
def test_rejects_a_wrong_cell(column: int, cell: object) -> None:
    assert mismatch((*FRANCE[:column], cell, *FRANCE[column + 1 :]), GERMANY)


def test_rejects_a_missing_or_extra_row() -> None:
    assert mismatch(FRANCE) == "expected 2 rows, got 1"
    assert mismatch(FRANCE, GERMANY, GERMANY) == "expected 2 rows, got 3"


def test_rejects_a_missing_column() -> None:
    assert mismatch(FRANCE[:3], GERMANY[:3])


def test_rejects_a_swapped_order() -> None:
    assert mismatch(GERMANY, FRANCE)


def test_only_tied_rows_may_swap() -> None:
    first, second, last = (101, Decimal("9.50")), (102, Decimal("9.50")), (103, Decimal("8.00"))
    answer = Answer.from_result(11, [first, second, last])
    assert answer.mismatch([second, first, last]) is None
    assert answer.mismatch([first, second, last]) is None
    assert answer.mismatch([first, last, second])
    assert answer.mismatch([first, first, last])


def test_published_q11_keys_lack_two_digits() -> None:
    answer = Answer.from_published(11, "ps_partkey|value\n1297|5.00\n")
    assert answer.mismatch([(129760, Decimal(5))]) is None
    assert answer.mismatch([(129860, Decimal(5))])


def test_only_published_q17_has_a_wider_tolerance() -> None:
    text, exact = "avg_yearly\n348406.02\n", [(Decimal("348406.054285"),)]
    assert Answer.from_published(17, text).mismatch(exact) is None
    assert Answer.from_published(17, text).mismatch([(Decimal("348406.12"),)])
    assert Answer.from_published(14, text).mismatch(exact)
    assert Answer.from_result(17, [(Decimal("348406.02"),)]).mismatch(exact)
