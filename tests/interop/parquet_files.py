"""Parquet files and Delta logs that no program of today would write."""

import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq

# Type codes of Thrift's compact protocol.
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12


def write(path, columns, keys=None, **options):
    """Writes one file. `keys` are added to its footer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(keys or {})
    return path


class Footer:
    """Edits a file's footer in a `with` block.

    A Thrift struct is a dict from field number to (type, value), and a list is (type, values).
    """

    def __init__(self, path):
        self.path, data = path, path.read_bytes()
        self.place = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        self.data, self.pages = data, data[: self.place]
        self.fields = self.decode(STRUCT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        footer = encode(STRUCT, self.fields)
        self.path.write_bytes(self.pages + footer + struct.pack("<I", len(footer)) + b"PAR1")

    def set_rows(self, rows):
        self.fields[3] = (I64, rows)

    def set_writer(self, name):
        self.fields[6] = (BINARY, name.encode())

    def drop_column_orders(self):
        del self.fields[7]

    def set_bounds(self, least, greatest, deprecated):
        """Replaces the statistics of the first column in the first row group."""
        group = self.fields[4][1][1][0]
        chunk = group[1][1][1][0][3][1]
        upper, lower = (1, 2) if deprecated else (5, 6)
        chunk[12] = (STRUCT, {upper: (BINARY, greatest), lower: (BINARY, least), 3: (I64, 0)})

    def take(self, count):
        self.place += count
        return self.data[self.place - count : self.place]

    def number(self):
        byte = self.take(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.number()

    def decode(self, kind):
        if kind in (I16, I32, I64):
            zigzag = self.number()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == BINARY:
            return self.take(self.number())
        if kind == LIST:
            count, item = divmod(self.take(1)[0], 16)
            return item, [self.decode(item) for _ in range(self.number() if count == 15 else count)]
        if kind == STRUCT:
            fields, number = {}, 0
            while header := self.take(1)[0]:
                step, field = divmod(header, 16)
                number = number + step if step else self.decode(I16)
                fields[number] = (field, self.decode(field))
            return fields
        return self.take({TRUE: 0, FALSE: 0, BYTE: 1, DOUBLE: 8}[kind])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def encode(kind, value):
    if kind in (I16, I32, I64):
        return varint((value << 1) ^ (value >> 63))
    if kind == BINARY:
        return varint(len(value)) + value
    if kind == LIST:
        item, items = value
        header = bytes([0xF0 + item]) + varint(len(items))
        return header + b"".join(encode(item, it) for it in items)
    if kind == STRUCT:
        fields = sorted(value.items())
        return (
            b"".join(bytes([of]) + encode(I16, n) + encode(of, it) for n, (of, it) in fields)
            + b"\0"
        )
    return value


def struct_of(**fields):
    """A struct type, as Delta and Spark write it."""
    described = [
        {"name": name, "type": kind, "nullable": True, "metadata": {}}
        for name, kind in fields.items()
    ]
    return {"type": "struct", "fields": described}


def make_delta(folder, schema, features=(), vectors=None):
    """Makes the Parquet files in `folder` a Delta table. `vectors` are descriptors by file name."""
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= dict.fromkeys(["readerFeatures", "writerFeatures"], tuple(features))
    metadata = {
        "id": "5b1f0e0e-52a7-4c0b-8d41-2f6a3c9d7e10",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(schema),
        "partitionColumns": [],
        "configuration": {},
    }
    actions = [{"protocol": protocol}, {"metaData": metadata}]
    for file in sorted(folder.glob("*.parquet")):
        add = {
            "path": file.name,
            "size": file.stat().st_size,
            "partitionValues": {},
            "modificationTime": 0,
            "dataChange": True,
            "stats": json.dumps({"numRecords": pq.read_metadata(file).num_rows}),
            "deletionVector": (vectors or {}).get(file.name),
        }
        actions.append({"add": add})
    (folder / "_delta_log").mkdir()
    (folder / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def data_files(folder):
    """The table's own files, to show that a refused compaction has left them alone."""
    files = (it for it in folder.rglob("*") if it.is_file() and "_batchctl" not in it.parts)
    return {file: file.read_bytes() for file in files}


def assert_not_compacted(desk, table, *words):
    before = data_files(desk / table)
    desk.batchctl("compact", table, "--local").fails(*words)
    assert data_files(desk / table) == before
