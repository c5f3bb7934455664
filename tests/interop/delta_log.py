"""Delta logs written action by action, for tables that delta-rs would not make."""

import json
import os
import time

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder


def field(name, kind="long", nullable=True, **metadata):
    return {"name": name, "type": kind, "nullable": nullable, "metadata": metadata}


def milliseconds_ago(days):
    return int((time.time() - days * 24 * 3600) * 1000)


def age(path, days):
    seconds = milliseconds_ago(days) / 1000
    os.utime(path, (seconds, seconds))


def actions_of(table, kind):
    commits = sorted((table / "_delta_log").glob("*.json"))
    lines = [line for file in commits for line in file.read_text().split("\n")]
    return [action[kind] for action in map(json.loads, filter(None, lines)) if kind in action]


def read_delta(table, version=None):
    """The rows in order of `n`, by the one reader of delta-rs that knows column mapping."""
    query = QueryBuilder().register("t", DeltaTable(table, version=version))
    return pa.table(query.execute("select * from t order by n").read_all()).to_pylist()


class HandMadeTable:
    """Its first column is `n`. `readers` are features that readers must know too."""

    def __init__(self, path, *fields, properties=None, writers=(), readers=(), partition_by=()):
        self.path, self.log = path, path / "_delta_log"
        self.log.mkdir(parents=True)
        protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
        if writers or readers:
            protocol.update(minWriterVersion=7, writerFeatures=[*writers, *readers])
        if readers:
            protocol.update(minReaderVersion=3, readerFeatures=list(readers))
        self.metadata = {
            "id": "a-table",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields or [field("n")]}),
            "partitionColumns": list(partition_by),
            "configuration": properties or {},
        }
        self.commit({"protocol": protocol}, {"metaData": self.metadata})

    def commit(self, *actions):
        version = max((int(it.stem) + 1 for it in self.log.glob("*.json")), default=0)
        (self.log / f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))

    def add(self, name, logged_as=None, **columns):
        pq.write_table(pa.table(columns), self.path / name)
        size = (self.path / name).stat().st_size
        action = {"path": logged_as or name, "size": size, "partitionValues": {}}
        self.commit({"add": action | {"modificationTime": 0, "dataChange": True}})

    def add_and_remove(self, name, removed_days_ago):
        """A file that was written long ago."""
        self.add(name, n=[0])
        age(self.path / name, 400)
        when = {"deletionTimestamp": milliseconds_ago(removed_days_ago)}
        self.commit({"remove": {"path": name, "dataChange": True, **when}})

    def actions(self, kind):
        return actions_of(self.path, kind)

    def data_files(self):
        return sorted(it.name for it in self.path.glob("*.parquet"))
