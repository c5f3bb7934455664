"""Write batchctl operators in Python, on whole Arrow batches.

A step names a `.py` file as its `bundle`, and one of the file's classes as its `operator`. Each
task makes a fresh instance, with the step's `config` as keyword arguments.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ._convert import to_table

__all__ = ["Input", "Key", "MapActor", "Output", "ReduceActor"]

Key = Mapping[str, Any]
"""The value of each `key_by` column that all rows of a group share."""


@dataclass(frozen=True)
class Input:
    """What an operator is about to be given. Column names are in lower case."""

    schema: pa.Schema
    key_by: Sequence[str] = ()
    sort_by: Sequence[str] = ()
    sides: Mapping[str, pa.RecordBatch] = field(default_factory=dict)
    """All the rows of each of the step's `side_inputs`. Before the job starts they have none."""
    partition: int | None = None
    """The task's number in its stage, or None while the job is checked before it starts."""


class Output:
    """Takes an operator's rows. One that you make yourself keeps them, for a unit test."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.batches: list[pa.RecordBatch] = []
        self.counters: dict[str, int] = {}
        self.logs: list[str] = []

    def emit(self, rows: pa.RecordBatch | pa.Table | Mapping[str, Any]) -> None:
        """Adds rows that have the declared schema, or a dict of columns to convert to it.

        A value that the conversion would change, such as 1.9 for an integer, raises ValueError.
        """
        if isinstance(rows, Mapping):
            rows = to_table(rows, self.schema)
        for batch in rows.to_batches() if isinstance(rows, pa.Table) else [rows]:
            self._add(batch)

    def count(self, name: str, amount: int = 1) -> None:
        """Adds to a counter that `batchctl status` shows. Attempts that fail are not counted."""
        if amount < 0:
            raise ValueError(f"counter {name} cannot go down")
        if amount != int(amount):
            raise ValueError(f"counter {name} takes whole numbers, not {amount}")
        self.counters[name] = self.counters.get(name, 0) + int(amount)

    def log(self, line: object) -> None:
        """Writes a line for `batchctl logs`. It also shows that a slow operator has not hung."""
        self.logs.append(str(line))

    def _add(self, batch: pa.RecordBatch) -> None:
        self.batches.append(batch)


class _Actor(ABC):
    @abstractmethod
    def open(self, input: Input) -> pa.Schema:
        """Checks the input, gets ready, and gives the output's schema.

        Called at the start of each task, and once before the job starts, when an exception
        refuses the job.
        """

    def on_barrier(self, out: Output) -> None:  # noqa: B027
        """Called once the task has no more rows, even if it had none."""


class MapActor(_Actor):
    """Turns each batch of rows into any number of rows."""

    @abstractmethod
    def on_batch(self, batch: pa.RecordBatch, out: Output) -> None:
        """Takes the task's next rows."""


class ReduceActor(_Actor):
    """Sees the rows of each key together, in the order of the step's `sort_by`."""

    @abstractmethod
    def on_rows(self, key: Key, rows: pa.RecordBatch, out: Output) -> None:
        """Takes the next rows of a group. A group may come in several slices."""

    def on_group_end(self, key: Key, out: Output) -> None:
        """Called after a group's last rows. One actor sees many groups: reset its state here."""
