"""Serves a worker, task after task. All of a process's tasks come from one session."""

import gc
import itertools
import traceback
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from .._host import Sender, read_batches
from .._protocol import VERSION, Connection, Message
from . import environment, groups, scalars
from .function import Function
from .heartbeat import Heartbeat

Batches = Iterator[pa.RecordBatch]

_PACKAGE = Path(__file__).parent.parent


def serve(worker: Connection) -> None:
    """Serves until the worker hangs up, or a function fails and the worker has been told."""
    try:
        worker.send_message("hello", protocol=VERSION, operators={"python": "map"})
        for number in itertools.count():
            request = worker.read()
            with Heartbeat(worker, request["config"]["timeout"]):
                _run_task(request, worker, is_first=number == 0)
            worker.send_message("done")
    except environment.UnfitWorkerError as error:
        worker.send_message("error", message=str(error))
    except BaseException as error:
        worker.send_message("error", message=_describe(error))


def _run_task(request: Message, worker: Connection, is_first: bool) -> None:
    work, paths = request["config"]["work"], request["config"]["paths"]
    codes = [call["code"] for call in work["calls"]]
    for code in codes:
        environment.check(code)
    if is_first:
        environment.install(codes[0]["environment"]["files"], paths)
    environment.enter_task(request["partition"])
    functions = [Function(call, paths, work["time_zone"]) for call in work["calls"]]
    if is_first:
        # The modules that are now loaded stay, and each full collection would go through them all.
        gc.freeze()
    received = read_batches(worker)
    # The input's schema is followed by that of the result.
    _, declared = next(received), next(received)
    worker.write(declared)
    most_rows = min((code["batch_rows"] for code in codes if code["batch_rows"]), default=None)
    out = Sender(declared.schema, worker)
    # The worker sends only a few batches ahead of the results.
    is_awaited = work["held_columns"] is not None and not request["grouped"]
    for result in _results(functions, _cut(received, most_rows), work["layout"], declared.schema):
        if result.num_columns == 0:
            worker.write(result)
            continue
        out.emit(result)
        if is_awaited:
            out.flush()
    out.flush()
    # A function need not read all of its rows.
    for _ in received:
        pass


def _results(
    functions: list[Function], batches: Batches, layout: Message, schema: pa.Schema
) -> Batches:
    first = functions[0]
    if first.form == "partition":
        return groups.of_partition(first, batches, layout, schema)
    if layout["inputs"]:
        return groups.of_groups(first, batches, layout, schema)
    if layout["keys"] is not None:
        return scalars.of_windows(first, batches, schema)
    if first.form == "batch_iterator":
        return scalars.of_iterator(first, batches, schema)
    return scalars.of_batches(functions, batches, schema)


def _cut(batches: Batches, most_rows: int | None) -> Batches:
    for batch in batches:
        if most_rows is None or batch.num_rows <= most_rows:
            yield batch
        else:
            for start in range(0, batch.num_rows, most_rows):
                yield batch.slice(start, min(most_rows, batch.num_rows - start))


def _describe(error: BaseException) -> str:
    """Puts the exception first, since a long message is truncated. Leaves our own frames out."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [it for it in report.stack if _PACKAGE not in Path(it.filename).parents]
    summary = f"{type(error).__name__}: {error}"
    if not report.stack and error.__cause__ is None:
        return summary
    return f"{summary:.1000}\n{''.join(report.format())}".rstrip()
