"""Iceberg tables with what pyiceberg cannot write: delete files, deletion vectors and defaults.

They are written here from the specification, down to their Avro.
"""

import json
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table import StaticTable
from pyroaring import BitMap64

FILE_PATH_ID, POSITION_ID = 2147483546, 2147483545
DATA, POSITIONS, KEYS = 0, 1, 2
TYPES = {"int": pa.int32(), "long": pa.int64(), "string": pa.string()}


def avro(value, kind):
    """`value` in Avro's binary encoding. A union is of null and one other type."""
    if isinstance(kind, list):
        return b"\0" if value is None else b"\2" + avro(value, kind[1])
    if kind in ("int", "long"):
        rest, encoded = value << 1 ^ value >> 63, b""
        while rest > 127:
            rest, encoded = rest >> 7, encoded + bytes([rest & 127 | 128])
        return encoded + bytes([rest])
    if kind in ("string", "bytes"):
        value = value.encode() if isinstance(value, str) else value
        return avro(len(value), "long") + value
    if kind["type"] == "record":
        return b"".join(avro(value.get(it["name"]), it["type"]) for it in kind["fields"])
    items = b"".join(avro(item, kind["items"]) for item in value)
    return (avro(len(value), "long") + items if value else b"") + b"\0"


def record(name, *fields):
    listed = [{"field-id": id, "name": field, "type": kind} for id, field, kind in fields]
    nullable = [it | {"default": None} if isinstance(it["type"], list) else it for it in listed]
    return {"type": "record", "name": name, "fields": nullable}


def by_field_id(key_id, kind):
    pair = record(f"k{key_id}_v{key_id + 1}", (key_id, "key", "int"), (key_id + 1, "value", kind))
    return ["null", {"type": "array", "logicalType": "map", "items": pair}]


def write_avro(path, schema, rows, metadata):
    metadata = {"avro.schema": json.dumps(schema), "avro.codec": "null"} | metadata
    pairs = b"".join(avro(key, "string") + avro(str(it), "bytes") for key, it in metadata.items())
    block, marker = b"".join(avro(row, schema) for row in rows), b"sixteen bytes..."
    header = b"Obj\1" + avro(len(metadata), "long") + pairs + b"\0" + marker
    path.write_bytes(header + avro(len(rows), "long") + avro(block, "bytes") + marker)


def entry_schema(partition):
    data_file = record(
        "r2",
        (134, "content", "int"),
        (100, "file_path", "string"),
        (101, "file_format", "string"),
        (102, "partition", record("r102", *partition)),
        (103, "record_count", "long"),
        (104, "file_size_in_bytes", "long"),
        (110, "null_value_counts", by_field_id(121, "long")),
        (125, "lower_bounds", by_field_id(126, "bytes")),
        (128, "upper_bounds", by_field_id(129, "bytes")),
        (131, "key_metadata", ["null", "bytes"]),
        (135, "equality_ids", ["null", {"type": "array", "items": "int", "element-id": 136}]),
        (143, "referenced_data_file", ["null", "string"]),
        (144, "content_offset", ["null", "long"]),
        (145, "content_size_in_bytes", ["null", "long"]),
    )
    inherited = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")]
    inherited = [(id, name, ["null", "long"]) for id, name in inherited]
    return record("manifest_entry", (0, "status", "int"), *inherited, (2, "data_file", data_file))


MANIFEST_FILE = record(
    "manifest_file",
    (500, "manifest_path", "string"),
    (501, "manifest_length", "long"),
    (502, "partition_spec_id", "int"),
    (517, "content", "int"),
    (515, "sequence_number", "long"),
    (516, "min_sequence_number", "long"),
    (503, "added_snapshot_id", "long"),
    (504, "added_files_count", "int"),
    (505, "existing_files_count", "int"),
    (506, "deleted_files_count", "int"),
    (512, "added_rows_count", "long"),
    (513, "existing_rows_count", "long"),
    (514, "deleted_rows_count", "long"),
)


def column(id, name, kind, **more):
    """`kind` is a type's name, or a list of columns for a struct."""
    kind = {"type": "struct", "fields": kind} if isinstance(kind, list) else kind
    return {"id": id, "name": name, "type": kind, "required": False} | more


def arrow_field(field):
    kind = field["type"]
    kind = TYPES[kind] if isinstance(kind, str) else pa.struct(map(arrow_field, kind["fields"]))
    ids = {"PARQUET:field_id": str(field["id"])}
    return pa.field(field["name"], kind, not field["required"], ids)


def bound(value, kind):
    return (
        value.encode() if kind == "string" else struct.pack("<i" if kind == "int" else "<q", value)
    )


class HandMade:
    """A table in `root`. Spec 0 has no partitions, and spec 1 is by the identity of `key`.

    Snapshot N has the sequence number N, and is made at second N of 2026.
    """

    def __init__(self, root, columns, key=None, version=2):
        self.root, self.version, self.schemas = root, version, [columns]
        self.specs = [[]]
        if key:
            source = next(it for it in columns if it["name"] == key)
            field = {"source-id": source["id"], "field-id": 1000, "transform": "identity"}
            self.specs.append([field | {"name": key}])
            self.key_type = source["type"]
        self.manifests, self.snapshots, self.properties = [], [], {}
        self.id, self.saves = str(uuid.uuid4()), 0
        for folder in ["data", "metadata"]:
            (root / folder).mkdir(parents=True)

    def entry(self, path, content, rows, partition, **more):
        """A `partition` of () means spec 0."""
        file = {"file_path": f"file://{path}", "file_format": path.suffix[1:].upper()}
        sizes = {"record_count": rows, "file_size_in_bytes": path.stat().st_size}
        values = {} if partition == () else {"value": partition}
        return {"content": content, "partition": values} | file | sizes | more

    def parquet(self, content, fields, rows, partition, group_rows=None, **more):
        path = self.root / "data" / f"{uuid.uuid4()}.parquet"
        schema = pa.schema(map(arrow_field, fields))
        table = pa.Table.from_pylist(
            [dict(zip(schema.names, it, strict=True)) for it in rows], schema
        )
        pq.write_table(table, path, row_group_size=group_rows, store_schema=False)
        metrics = {"null_value_counts": [], "lower_bounds": [], "upper_bounds": []}
        for place, field in enumerate(fields):
            if isinstance(field["type"], str):
                values = [row[place] for row in rows if row[place] is not None]
                ends = [bound(end(values), field["type"]) for end in (min, max) if values]
                for known, value in zip(
                    metrics.values(), [len(rows) - len(values), *ends], strict=False
                ):
                    known.append({"key": field["id"], "value": value})
        return self.entry(path, content, len(rows), partition, **metrics | more)

    def fields(self, names):
        return [it for it in self.schemas[-1] if names is None or it["name"] in names]

    def data(self, rows, partition=(), names=None, **more):
        return self.parquet(DATA, self.fields(names), rows, partition, **more)

    def positions(self, *deleted, partition=(), **more):
        """Each of `deleted` is a data file and the numbers of some of its rows."""
        rows = sorted((file["file_path"], row) for file, numbers in deleted for row in numbers)
        fields = [(FILE_PATH_ID, "file_path", "string"), (POSITION_ID, "pos", "long")]
        fields = [column(*field, required=True) for field in fields]
        return self.parquet(POSITIONS, fields, rows, partition, **more)

    def keys(self, names, rows, partition=(), ids=None):
        fields = self.fields(names)
        ids = ids or [field["id"] for field in fields]
        return self.parquet(KEYS, fields, rows, partition, equality_ids=ids)

    def vectors(self, *deleted):
        """As for `positions`. One Puffin file holds them all."""
        path, stored, blobs = self.root / "data" / f"{uuid.uuid4()}.puffin", b"PFA1", []
        for file, numbers in deleted:
            vector = bytes.fromhex("d1d33964") + BitMap64(numbers).serialize()
            blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
            properties = {
                "referenced-data-file": file["file_path"],
                "cardinality": str(len(numbers)),
            }
            blobs.append(
                {"type": "deletion-vector-v1", "fields": [], "properties": properties}
                | {"snapshot-id": -1, "sequence-number": -1}
                | {"offset": len(stored), "length": len(blob)}
            )
            stored += blob
        footer = json.dumps({"blobs": blobs}).encode()
        path.write_bytes(stored + b"PFA1" + footer + struct.pack("<II", len(footer), 0) + b"PFA1")
        return [
            self.entry(path, POSITIONS, len(numbers), file["partition"].get("value", ()))
            | {"referenced_data_file": file["file_path"]}
            | {"content_offset": blob["offset"], "content_size_in_bytes": blob["length"]}
            for (file, numbers), blob in zip(deleted, blobs, strict=True)
        ]

    def schema(self, number):
        return {"type": "struct", "schema-id": number, "fields": self.schemas[number]}

    def commit(self, *files):
        number, groups = len(self.snapshots) + 1, {}
        for file in files:
            groups.setdefault((len(file["partition"]), min(file["content"], 1)), []).append(file)
        for (spec, content), group in groups.items():
            path = self.root / "metadata" / f"{uuid.uuid4()}-m0.avro"
            # Writers respell names that Avro does not allow, so a reader must not go by them.
            partition = [(1000, "value", ["null", self.key_type])] if spec else []
            metadata = {
                "schema": json.dumps(self.schema(len(self.schemas) - 1)),
                "partition-spec": json.dumps(self.specs[spec]),
                "partition-spec-id": spec,
                "format-version": self.version,
                "content": ["data", "deletes"][content],
            }
            entries = [{"status": 1, "data_file": file} for file in group]
            write_avro(path, entry_schema(partition), entries, metadata)
            self.manifests.append(
                {field["name"]: 0 for field in MANIFEST_FILE["fields"]}
                | {"manifest_path": f"file://{path}", "manifest_length": path.stat().st_size}
                | {"partition_spec_id": spec, "content": content, "added_files_count": len(group)}
                | {"added_rows_count": sum(file["record_count"] for file in group)}
                | dict.fromkeys(["sequence_number", "min_sequence_number"], number)
                | {"added_snapshot_id": number}
            )
        listed = self.root / "metadata" / f"snap-{number}-1-{uuid.uuid4()}.avro"
        write_avro(listed, MANIFEST_FILE, self.manifests, {"format-version": self.version})
        self.snapshots.append(
            {"snapshot-id": number, "sequence-number": number, "schema-id": len(self.schemas) - 1}
            | {"timestamp-ms": (1767225600 + number) * 1000, "manifest-list": f"file://{listed}"}
            | {"summary": {"operation": "overwrite"}}
            | ({"parent-snapshot-id": number - 1} if number > 1 else {})
            | ({"first-row-id": 0, "added-rows": 0} if self.version > 2 else {})
        )
        return self.save()

    def save(self, **more):
        log = [{key: it[key] for key in ["snapshot-id", "timestamp-ms"]} for it in self.snapshots]
        metadata = {
            "format-version": self.version,
            "table-uuid": self.id,
            "location": f"file://{self.root}",
            "last-sequence-number": len(log),
            "last-updated-ms": (1767225600 + len(log)) * 1000,
            "last-column-id": 99,
            "schemas": [self.schema(number) for number in range(len(self.schemas))],
            "current-schema-id": len(self.schemas) - 1,
            "partition-specs": [{"spec-id": id, "fields": it} for id, it in enumerate(self.specs)],
            "default-spec-id": len(self.specs) - 1,
            "last-partition-id": 1000,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "default-sort-order-id": 0,
            "properties": self.properties,
            "current-snapshot-id": len(log) or None,
            "snapshots": self.snapshots,
            "snapshot-log": log,
        } | ({"next-row-id": 0} if self.version > 2 else {})
        self.saves += 1
        self.file = self.root / "metadata" / f"v{self.saves}.metadata.json"
        self.file.write_text(json.dumps(metadata | more))
        return self.file

    def by_pyiceberg(self):
        """It reads all but equality deletes."""
        rows = StaticTable.from_metadata(str(self.file)).scan().to_arrow().to_pylist()
        return sorted(tuple(row.values()) for row in rows)
