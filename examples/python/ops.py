"""A map with a side input, and a reducer."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from batchctl import Input, Key, MapActor, Output, ReduceActor


@dataclass
class Price(MapActor):
    """Gives each order's category and its total with tax."""

    tax: float

    def open(self, input: Input) -> pa.Schema:
        self.products = input.sides["products"]
        order_id = input.schema.field("order_id")
        return pa.schema([order_id, ("category", pa.string()), ("total", pa.float64())])

    def on_batch(self, batch: pa.RecordBatch, out: Output) -> None:
        places = pc.index_in(batch["product_id"], self.products["product_id"])
        out.count("unknown_products", places.null_count)
        net = pc.multiply(batch["quantity"], batch["price"])
        out.emit(
            {
                "order_id": batch["order_id"],
                "category": self.products["category"].take(places),
                "total": pc.multiply(net, 1 + self.tax),
            }
        )


@dataclass
class First(ReduceActor):
    """Keeps the first rows of each group."""

    rows: int
    taken: int = 0

    def open(self, input: Input) -> pa.Schema:
        return input.schema

    def on_rows(self, key: Key, rows: pa.RecordBatch, out: Output) -> None:
        wanted = rows.slice(0, self.rows - self.taken)
        self.taken += wanted.num_rows
        out.emit(wanted)

    def on_group_end(self, key: Key, out: Output) -> None:
        self.taken = 0
