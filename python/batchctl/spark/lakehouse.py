"""Makes Delta's `DeltaTable` fail where it does on a JVM, if the program imports it."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .refusals import Unsupported

_CLIENT = "delta.connect.tables"


def install() -> None:
    sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _CLIENT else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _CLIENT:
                _open_at_once(module.DeltaTable)

        loader.exec_module = execute_and_adapt
        return spec


def _open_at_once(tables: Any) -> None:
    """Programs catch the error of a missing table at `forPath`, and not at a later action."""
    by_path, by_name = tables.forPath, tables.forName

    def opened(table: Any) -> Any:
        _ = table.toDF().schema
        return table

    def for_path(sparkSession: Any, path: str, hadoopConf: Mapping[str, str] | None = None) -> Any:
        if hadoopConf:
            # Delta's client would leave it out without a word.
            raise Unsupported("hadoopConf", "set credentials in the environment")
        return opened(by_path(sparkSession, path))

    def for_name(sparkSession: Any, tableOrViewName: str) -> Any:
        return opened(by_name(sparkSession, tableOrViewName))

    tables.forPath, tables.forName = staticmethod(for_path), staticmethod(for_name)
