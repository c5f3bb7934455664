"""Batches are bounded in bytes, and cutting them changes no answer."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

ROWS, WIDTH = 8192, 100_000


def test_wide_rows_stay_within_a_small_worker(desk):
    """Each query would otherwise make one batch of 800 MB."""
    words = pa.array([letter * WIDTH for letter in "ab"])
    texts = pa.DictionaryArray.from_arrays([it % 2 for it in range(ROWS)], words)
    pq.write_table(pa.table({"s": texts}), desk / "t.parquet", store_schema=False)
    worker = desk.cluster_up("--workers=1", "--slots=1", memory="256MiB")["worker-1"]
    numbers = f"range({ROWS})"
    repeated = f"select id, repeat('x', {WIDTH} + id % 2) as s from {numbers}"
    lengths = [WIDTH + it % 2 for it in range(ROWS)]
    one_array = "select array_repeat(repeat('x', 1000 + id), 100) as a from range(1)"
    for query, expected in [
        ("select sum(octet_length(s || '.')) from t", ROWS * (WIDTH + 1)),
        (f"select sum(octet_length(s)) from ({repeated})", sum(lengths)),
        (
            f"select sum(octet_length(repeat('x', {WIDTH}) || id % 2)) from {numbers}",
            ROWS * (WIDTH + 1),
        ),
        (
            f"select sum(octet_length(array_join(a, id % 2))) from ({one_array}), {numbers}",
            ROWS * (WIDTH + 99),
        ),
    ]:
        assert desk.rows(query, t="t.parquet") == [(expected,)], query
        status = Path(f"/proc/{worker}/status").read_text()
        assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) < 600 << 10, query


def test_long_arrays_are_exploded_in_pieces_beside_a_wide_column(desk):
    rows = [
        {"a": list(range(700)), "b": list(range(300))},
        {"a": None, "b": list(range(501))},
        {"a": [], "b": None},
        {"a": [7], "b": []},
    ]
    wide = [{**row, "id": it, "s": "x" * 1_000_000} for it, row in enumerate(rows)]
    pq.write_table(pa.Table.from_pylist(wide), desk / "t.parquet")
    exploded = "select id, s, posexplode_outer(a) as (p, x) from t"
    found = desk.rows(f"select id, p, x, octet_length(s) + p from ({exploded})", t="t.parquet")
    assert found == [
        (id, p, x, None if p is None else 1_000_000 + p)
        for id, row in enumerate(rows)
        for p, x in list(enumerate(row["a"] or [])) or [(None, None)]
    ]
    zipped = "select id, s, unnest(a) as x, unnest(b) as y from t"
    found = desk.rows(
        f"select id, x, y from ({zipped}) where octet_length(s) > nvl(y, 0)", t="t.parquet"
    )
    assert found == [
        *((0, it, it if it < 300 else None) for it in range(700)),
        *((1, None, it) for it in range(501)),
        (3, 7, None),
    ]
