"""The Python operator of the benchmark."""

import pyarrow as pa
import pyarrow.compute as pc

from batchctl import Input, MapActor, Output


class NetPrice(MapActor):
    """Gives each sale's region in capitals, and its price after the discount."""

    def open(self, input: Input) -> pa.Schema:
        return pa.schema([("region", pa.string()), ("cents", pa.int64())])

    def on_batch(self, batch: pa.RecordBatch, out: Output) -> None:
        cents = pc.subtract(pc.multiply(batch["quantity"], batch["cents"]), batch["discount"])
        out.emit({"region": pc.ascii_upper(batch["region"]), "cents": cents})
