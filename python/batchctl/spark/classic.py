"""Puts our classes where a program that was written for a JVM looks for PySpark's."""

import importlib
import sys
from functools import wraps
from types import ModuleType
from typing import Any, NoReturn

import pyspark
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.readwriter import DataFrameReader

from . import lakehouse, origins
from .broadcast import Broadcast
from .context import SparkContext
from .launch import LAUNCH
from .rdd import RDD, frames, sources
from .refusals import NO_JVM, Unsupported, UnsupportedModule, refused_property
from .session import SparkSession, SQLContext

_REFUSED_MODULES = {
    "pyspark.ml": "machine learning",
    "pyspark.mllib": "machine learning",
    "pyspark.streaming": "streaming",
}

# In 3.5, Spark Connect's classes do not derive from those that programs import.
_UNRELATED_IN_3_5 = {
    "catalog": ["Catalog"],
    "column": ["Column"],
    "dataframe": ["DataFrame", "DataFrameNaFunctions", "DataFrameStatFunctions"],
    "group": ["GroupedData"],
    "readwriter": ["DataFrameReader", "DataFrameWriter", "DataFrameWriterV2"],
    "window": ["WindowSpec"],
}


# The client writes a plan by recursion, and the server takes one of about 5,000 steps.
_RECURSION_LIMIT = 15_000


def install() -> None:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
    _refuse_the_jvm()
    if pyspark.__version__.startswith("3."):
        _export_connect_classes()
    _export("SparkContext", SparkContext, "", ".context")
    _export("RDD", RDD, "", ".rdd")
    _export("Broadcast", Broadcast, "", ".broadcast")
    _export("SparkSession", SparkSession, ".sql", ".sql.session")
    for name in ["SQLContext", "HiveContext"]:
        _export(name, SQLContext, "", ".sql", ".sql.context")
    _export("InheritableThread", origins.InheritableThread, "", ".util")
    _export("inheritable_thread_target", origins.inheritable_thread_target, "", ".util")
    _start_confs_with_settings()
    _read_at_once()
    _join_frames_to_rdds()
    lakehouse.install()
    origins.install()


def _export(name: str, value: object, *modules: str) -> None:
    for module in modules:
        # `pyspark-client` has no modules for the context and RDDs.
        found = sys.modules.setdefault(f"pyspark{module}", ModuleType(f"pyspark{module}"))
        setattr(found, name, value)


def _export_connect_classes() -> None:
    # Each takes its docstrings from the class that it replaces, so all are imported first.
    modules = {it: importlib.import_module(f"pyspark.sql.connect.{it}") for it in _UNRELATED_IN_3_5}
    for module, names in _UNRELATED_IN_3_5.items():
        for name in names:
            _export(name, getattr(modules[module], name), ".sql", f".sql.{module}")
    _export("Column", modules["column"].Column, ".sql.functions")
    _export("DataFrame", DataFrame, ".sql.functions")


def _start_confs_with_settings() -> None:
    """In Spark, a new `SparkConf` has the command line's settings once there is a context."""
    construct = pyspark.SparkConf.__init__

    def construct_and_load(conf: Any, loadDefaults: bool = True) -> None:
        construct(conf)
        if loadDefaults and SparkSession._default_session is not None:
            conf.setAll(LAUNCH.settings)

    pyspark.SparkConf.__init__ = construct_and_load


def _read_at_once() -> None:
    """Programs catch the error of a missing path at `spark.read`, and not at a later action."""
    load = DataFrameReader.load

    @wraps(load)
    def load_and_check(*arguments: object, **options: object) -> object:
        frame = load(*arguments, **options)
        if options.get("path") is not frames.NO_PATHS:
            _ = frame.schema
        return frame

    DataFrameReader.load = load_and_check


class _RefusingFinder:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in _REFUSED_MODULES:
            raise UnsupportedModule(f"{_REFUSED_MODULES[name]} ({name})")


def _refuse_the_jvm() -> None:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise Unsupported("starting Spark itself", NO_JVM)

    sys.meta_path.insert(0, _RefusingFinder)
    DataFrame.writeStream = refused_property("streaming (DataFrame.writeStream)")
    if hasattr(pyspark, "SparkContext"):
        pyspark.SparkContext._ensure_initialized = refuse


def _join_frames_to_rdds() -> None:
    def rdd(frame: Any) -> RDD:
        # `df.rdd.cache()` must be seen by a later `df.rdd`.
        if "_rdd" not in vars(frame):
            frame._rdd = RDD(frame.sparkSession.sparkContext, [sources.of_rows(frame)])
        return frame._rdd  # type: ignore[no-any-return]

    def to_json(frame: Any, use_unicode: bool = True) -> RDD:
        texts = frame.selectExpr("to_json(struct(*)) as value")
        lines = RDD(frame.sparkSession.sparkContext, [sources.of_text(texts)])
        return lines if use_unicode else lines.map(str.encode)

    DataFrame.rdd, DataFrame.toJSON = property(rdd), to_json
    if pyspark.__version__.startswith("3."):
        DataFrame.foreach = lambda frame, f: frame.rdd.foreach(f)
        DataFrame.foreachPartition = lambda frame, f: frame.rdd.foreachPartition(f)
    for name in ["json", "csv"]:
        setattr(DataFrameReader, name, frames.also_of_rdds(getattr(DataFrameReader, name)))
