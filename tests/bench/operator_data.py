"""Seeded inputs for the operators' benchmark. Each gives the answer that it was made from."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

FILES = 8
LINES, WORDS_PER_LINE, VOCABULARY = 10_000_000, 10, 100_000
SALES = 40_000_000


def write_lines(folder: Path) -> dict[str, int]:
    """Words of 2 to 9 letters with Zipf's frequencies, as in a natural language."""
    random, counts = np.random.default_rng(1), np.zeros(VOCABULARY, dtype=np.int64)
    letters = random.integers(ord("a"), ord("z") + 1, (VOCABULARY, 9), dtype=np.uint8)
    words = [row[: random.integers(2, 10)].tobytes().decode() for row in letters]
    weights = 1 / np.arange(1, VOCABULARY + 1)
    folder.mkdir()
    for number in range(FILES):
        size = (WORDS_PER_LINE, LINES // FILES)
        chosen = random.choice(VOCABULARY, size, p=weights / weights.sum())
        counts += np.bincount(chosen.ravel(), minlength=VOCABULARY)
        lines = pc.binary_join_element_wise(*map(pa.array(words).take, chosen), " ")
        pyarrow.parquet.write_table(pa.table({"text": lines}), folder / f"{number}.parquet")
    answer: Counter[str] = Counter()
    for word, count in zip(words, counts, strict=True):
        answer[word] += int(count)
    return dict(+answer)


def write_sales(folder: Path) -> dict[str, int]:
    """The answer is each region's net cents."""
    random, regions = np.random.default_rng(2), [f"region-{number}" for number in range(50)]
    answer: Counter[str] = Counter()
    folder.mkdir()
    for number in range(FILES):
        region, quantity, cents, discount = (
            random.integers(0, below, SALES // FILES) for below in [len(regions), 20, 10_000, 100]
        )
        for name, net in zip(
            regions, np.bincount(region, quantity * cents - discount), strict=True
        ):
            answer[name.upper()] += int(net)
        columns = {"quantity": quantity, "cents": cents, "discount": discount}
        table = pa.table({"region": pa.array(regions).take(region), **columns})
        pyarrow.parquet.write_table(table, folder / f"{number}.parquet")
    return dict(answer)
