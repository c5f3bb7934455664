"""A table as delta-rs or pyiceberg sees it. `name` is what batchctl's SQL calls it."""

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.table import StaticTable


class DeltaPeer:
    format = "delta"

    def __init__(self, path):
        self.path, self.name = path, f"delta.`{path}`"

    def version(self):
        return DeltaTable(self.path).version()

    def rows(self, version=None):
        query = QueryBuilder().register("t", DeltaTable(self.path, version=version))
        return pa.table(query.execute("select * from t").read_all()).to_pylist()

    def append(self, rows):
        schema = pa.schema(DeltaTable(self.path).schema().to_arrow())
        write_deltalake(self.path, pa.Table.from_pylist(rows, schema), mode="append")

    def delete(self, condition):
        DeltaTable(self.path).delete(condition)


class IcebergPeer:
    """With no catalog the table is a folder, which pyiceberg can only read."""

    format = "iceberg"

    def __init__(self, place, catalog=None):
        self.place, self.catalog = place, catalog
        self.name = f"{catalog.name}.{place}" if catalog else f"iceberg.`{place}`"

    def table(self):
        if self.catalog:
            return self.catalog.load_table(self.place)
        files = self.place.glob("metadata/v*.metadata.json")
        latest = max(files, key=lambda it: int(it.name[1:].split(".")[0]))
        return StaticTable.from_metadata(str(latest))

    def version(self):
        return self.table().metadata.current_snapshot_id

    def rows(self, version=None):
        return self.table().scan(snapshot_id=version).to_arrow().to_pylist()

    def append(self, rows):
        table = self.table()
        table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))

    def delete(self, condition):
        self.table().delete(condition)


def bag(rows):
    """Rows in no order, in which a NULL equals a column that is not there."""
    present = ([it for it in row.items() if it[1] is not None] for row in rows)
    return sorted((sorted(row) for row in present), key=repr)
