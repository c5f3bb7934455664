"""Holds batchctl to PySpark's doctests, as far as real Spark passes them."""

import doctest
import re
import shutil
import textwrap
from collections import Counter
from contextlib import ExitStack
from enum import Enum
from functools import cache

from connect_servers import CORES, Server, batchctl_server, spark_server
from doctest_runner import FLAGS, MODULES, Miss, Runner
from real_spark import Spark

REFUSAL = re.compile(r"\b(is|are) not supported\b")
SORTED = re.compile(r"\.(sort|orderBy)\(|\bORDER BY\b")


class Verdict(Enum):
    PASSES = "pass"
    REFUSED = "refused by name"
    ORDER_OR_PLAN = "row order or plan text"
    DIFFERENT = "another difference"
    BOTH_FAIL = "Spark fails too"


def rows_of(text: str) -> list[str]:
    """The lines of a table, or the items of a list of rows."""
    if text.startswith("[Row("):
        return re.split(r",\s+(?=Row\()", text.strip()[1:-1])
    return text.strip().splitlines()


def has_same_rows(miss: Miss) -> bool:
    left, checker = rows_of(miss.got), doctest.OutputChecker()
    # A row with an ellipsis takes what the exact ones leave.
    for wanted in sorted(rows_of(miss.want), key=lambda row: "..." in row):
        found = next((it for it in left if checker.check_output(wanted, it, FLAGS)), None)
        if found is None:
            return False
        left.remove(found)
    return not left


def judge_example(miss: Miss) -> Verdict:
    if miss.raised:
        is_refusal = miss.raised == "UnsupportedOperationException" or REFUSAL.search(miss.got)
        return Verdict.REFUSED if is_refusal else Verdict.DIFFERENT
    if ".explain(" in miss.source or (has_same_rows(miss) and not SORTED.search(miss.source)):
        return Verdict.ORDER_OR_PLAN
    return Verdict.DIFFERENT


def judge(misses: list[Miss]) -> tuple[Verdict, Miss | None]:
    """The worst verdict on an example, and that example."""
    found: dict[Verdict, Miss] = {}
    for miss in misses:
        verdict = judge_example(miss)
        # A name that a refused example should have defined is missing for the later ones.
        if not (miss.raised == "NameError" and Verdict.REFUSED in found):
            found.setdefault(verdict, miss)
        # An example that prints nothing prepares the later ones, which then say nothing about us.
        if verdict == Verdict.REFUSED and not miss.want:
            break
    worst_first = (Verdict.DIFFERENT, Verdict.REFUSED, Verdict.ORDER_OR_PLAN)
    return next(((it, found[it]) for it in worst_first if it in found), (Verdict.PASSES, None))


def describe(name: str, verdict: Verdict, miss: Miss) -> str:
    if miss.raised:
        details = f"{miss.source}{miss.raised}: {miss.got[:400]}"
    else:
        details = f"{miss.source}expected:\n{miss.want[:1200]}got:\n{miss.got[:1200]}"
    return f"{verdict.value}: {name}\n{textwrap.indent(details.rstrip(), '    ')}"


def chosen(known: list[str], names: list[str]) -> list[str]:
    """A name is a docstring's, or else some parts of one: `column`, `DataFrame.join` or `abs`."""
    found = set()
    for name in names:
        meant = [name] if name in known else [it for it in known if f".{name}." in f".{it}."]
        if not meant:
            raise SystemExit(f"PySpark has no doctest {name}")
        found.update(meant)
    return [it for it in known if it in found or not names]


def table(verdicts: dict[str, Verdict]) -> str:
    lines = [f"{'':12}{'docstrings':>12}" + "".join(f"  {it.value}" for it in Verdict)]
    for title in [*MODULES, "all"]:
        counts = Counter(
            it for name, it in verdicts.items() if title in (name.split(".")[0], "all")
        )
        cells = "".join(f"{counts[it]:{len(it.value) + 2}}" for it in Verdict)
        lines.append(f"{title:12}{counts.total():12}{cells}")
    passed, counted = counts[Verdict.PASSES], counts.total() - counts[Verdict.BOTH_FAIL]
    lines.append(
        f"{passed} of {counted} pass ({passed / max(counted, 1):.1%}). Real Spark was asked only "
        "about those that fail here, and those that it fails too are not counted."
    )
    return "\n".join(lines)


def compare_doctests(binary: str, spark: Spark, url: str | None, names: list[str]) -> int:
    """Prints each miss as it is found, and then the tally."""
    verdicts: dict[str, Verdict] = {}
    with ExitStack() as stack:
        runner = stack.enter_context(Runner())
        wanted = chosen(runner.names, names)
        ours = stack.enter_context(
            batchctl_server(binary, f"--set=spark.default.parallelism={CORES}")
        )

        @cache
        def theirs() -> Server:
            return Server(url) if url else stack.enter_context(spark_server())

        def passes_on_spark(name: str) -> bool:
            return spark.cached(("doctest", name, url), lambda: not runner.run(name, theirs().url))

        for name in wanted:
            verdict, miss = judge(runner.run(name, ours.url))
            if miss and not passes_on_spark(name):
                verdict = Verdict.BOTH_FAIL
                print(f"{verdict.value}: {name}", flush=True)
            elif miss:
                print(describe(name, verdict, miss), flush=True)
            verdicts[name] = verdict
            if ours.folder:
                # A docstring that fails halfway leaves its tables behind.
                shutil.rmtree(ours.folder / "spark-warehouse", ignore_errors=True)
    print(table(verdicts))
    return int(Verdict.DIFFERENT in verdicts.values())
