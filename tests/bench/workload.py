"""The TPC-H data and queries that every engine is given."""

import subprocess
import tempfile
from decimal import Decimal
from pathlib import Path

QUERIES = range(1, 23)


def generate_tables(cache: Path, scale: Decimal) -> Path:
    """Returns a folder of `<table>/*.parquet`, generating it on first use.

    The folder appears by a rename, so an interrupted run leaves no partial data to be reused.
    """
    factor = f"{scale.normalize():f}"
    tables = cache / f"tpch-sf{factor}"
    if not tables.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache, prefix="generating-") as scratch:
            staged = Path(scratch) / "tables"
            options = ["--scale-factor", factor, "--parts", "4", "--output-dir", str(staged)]
            subprocess.run(["tpchgen-cli", "parquet", *options], check=True)
            staged.rename(tables)
    return tables


def write_queries(kit: Path, folder: Path, scale: Decimal) -> dict[int, Path]:
    """Returns each query's script by number. Its published answer lies beside it."""
    subprocess.run([kit, folder], check=True)
    scripts = {query: folder / f"q{query:02}.sql" for query in QUERIES}
    # TPC-H sets Q11's fraction to 0.0001 / scale. Left alone, it selects nothing at scale 10.
    fraction = round(Decimal("0.0001") / scale, 10).normalize()
    scripts[11].write_text(scripts[11].read_text().replace("0.0001", f"{fraction:f}"))
    return scripts
