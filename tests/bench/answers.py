"""Decides whether a TPC-H result is right. Imports no engine, so it can be tested alone."""

from collections.abc import Iterable, Sequence
from decimal import Decimal, InvalidOperation
from itertools import groupby

Row = Sequence[object]

# The published answers are rounded to two places, so a right value is within half a cent.
# The rest allows for engines keeping different numbers of places in a quotient.
TOLERANCE = Decimal("0.0051")

# Q17 is published as 348406.02, but exact arithmetic gives 348406.054. TPC-H allows a ratio
# to be off by 1%, which is far more than this.
PUBLISHED_Q17_TOLERANCE = Decimal("0.05")

# The ORDER BY columns of the queries whose sort leaves ties. The others have one right order.
TIED_ON = {3: (1, 2), 10: (2,), 11: (1,), 18: (4, 3)}


class Answer:
    """The rows a query must return, held as text because the published ones have no types."""

    def __init__(self, query: int, rows: list[list[str]], *, published: bool) -> None:
        self.query = query
        self.rows = rows
        self.published = published
        self.tolerance = PUBLISHED_Q17_TOLERANCE if published and query == 17 else TOLERANCE

    @classmethod
    def from_published(cls, query: int, text: str) -> "Answer":
        """Reads a scale 1 answer: a header line, then padded, pipe-separated cells."""
        lines = [line for line in text.splitlines() if line.strip()]
        rows = [[cell.strip() for cell in line.split("|")] for line in lines[1:]]
        return cls(query, rows, published=True)

    @classmethod
    def from_result(cls, query: int, rows: Iterable[Row]) -> "Answer":
        """Trusts one engine's result, for the scales that have no published answer."""
        return cls(query, [[_text(cell) for cell in row] for row in rows], published=False)

    def mismatch(self, result: Sequence[Row]) -> str | None:
        """Describes the first difference from `result`, or returns None if it is right."""
        if len(result) != len(self.rows):
            return f"expected {len(self.rows)} rows, got {len(result)}"
        position = 0
        for ties in self._ties():
            for row in result[position : position + len(ties)]:
                position += 1
                match = next((tie for tie in ties if self._same_row(tie, row)), None)
                if match is None:
                    return f"row {position}: expected {ties[0]}, got {[_text(c) for c in row]}"
                ties.remove(match)
        return None

    def _ties(self) -> list[list[list[str]]]:
        """Splits the rows into runs within which any order is right."""
        columns = TIED_ON.get(self.query)
        if columns is None:
            return [[row] for row in self.rows]
        return [list(run) for _, run in groupby(self.rows, lambda row: [row[c] for c in columns])]

    def _same_row(self, expected: list[str], row: Row) -> bool:
        if len(expected) != len(row):
            return False
        if self.published and self.query == 11:
            # The copy of this answer in the tpchgen crate lacks the last two digits of every
            # ps_partkey: 129760 appears as 1297.
            row = [_text(row[0])[:-2], *row[1:]]
        return all(map(self._same_cell, expected, row))

    def _same_cell(self, expected: str, cell: object) -> bool:
        if not isinstance(cell, int | float | Decimal):
            return _text(cell) == expected
        tolerance = self.tolerance if "." in expected else 0
        try:
            return abs(Decimal(cell) - Decimal(expected)) <= tolerance
        except InvalidOperation:  # A NaN, or a number where text belongs.
            return False


def _text(cell: object) -> str:
    """Trims text, since padding hides the spaces that begin or end a published cell."""
    if cell is None:
        return "NULL"
    if isinstance(cell, float | Decimal):
        return f"{cell:f}"
    return str(cell).strip()
