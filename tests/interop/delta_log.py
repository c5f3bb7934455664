"""Delta logs written action by action, for tables that delta-rs would not make."""

import json
import os
import time

import pyarrow as pa
import pyarrow.parquet as pq


def field(name, kind="long", nullable=True, **metadata):
    return {"name": name, "type": kind, "nullable": nullable, "metadata": metadata}


def milliseconds_ago(days):
    return int((time.time() - days * 24 * 3600) * 1000)


def age(path, days):
    seconds = milliseconds_ago(days) / 1000
    os.utime(path, (seconds, seconds))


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
        lines = [
            it for file in sorted(self.log.glob("*.json")) for it in file.read_text().split("\n")
        ]
        return [action[kind] for action in map(json.loads, filter(None, lines)) if kind in action]

    def data_files(self):
        return sorted(it.name for it in self.path.glob("*.parquet"))
