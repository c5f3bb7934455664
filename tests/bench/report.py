"""Holds a run's measurements and presents them with the facts needed to compare runs."""

import json
import platform
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

RATIOS = [
    ("spark", "batchctl"),
    ("sail", "batchctl"),
    ("batchctl", "datafusion"),
    ("run", "datafusion"),
]
LABELS = {"batchctl": "batchctl submit", "run": "batchctl run"}


@dataclass
class Measurement:
    """One engine's timed rounds, and the first mismatch of each query it got wrong."""

    version: str
    seconds: dict[int, list[float]] = field(default_factory=dict)
    wrong: dict[int, str] = field(default_factory=dict)


@dataclass
class Report:
    """Everything one run measured."""

    scale: float
    rounds: int
    queries: list[int]
    cpu: str
    cores: int
    engines: dict[str, Measurement]

    def json(self) -> str:
        """Keeps every round, so that the spread behind a median can be seen."""
        return json.dumps(asdict(self), indent=2) + "\n"

    def markdown(self) -> str:
        """Marks wrong answers in the table itself, so it cannot be quoted without them."""
        ratios = [(a, b) for a, b in RATIOS if a in self.engines and b in self.engines]
        header = ["query", *self.engines, *(f"{a} / {b}" for a, b in ratios)]
        table = [header, ["---", *["---:"] * (len(header) - 1)]]
        table += [self._row(f"Q{query}", [query], ratios) for query in self.queries]
        table.append(self._row("total", self.queries, ratios))
        versions = ", ".join(f"{name} {engine.version}" for name, engine in self.engines.items())
        lines = [
            f"TPC-H scale {self.scale:g}, in seconds: median of {self.rounds} after a warm-up.",
            f"{self.cpu}, {self.cores} cores; {versions}.",
            f"Checked against {'the published' if self.scale == 1 else 'duckdb'} answers.",
            "",
            *(f"| {' | '.join(row)} |" for row in table),
        ]
        return "\n".join(lines)

    def svg(self) -> str:
        """A bar for each engine's total."""
        totals = {name: sum(map(median, it.seconds.values())) for name, it in self.engines.items()}
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="640" height="{48 + 28 * len(totals)}"'
            ' font-family="sans-serif" font-size="14">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="12" y="24" font-weight="bold">TPC-H scale {self.scale:g} on {self.cores}'
            " cores, in seconds</text>",
        ]
        for row, (name, seconds) in enumerate(sorted(totals.items(), key=lambda it: it[1])):
            top, width = 40 + 28 * row, round(440 * seconds / max(totals.values()))
            colour = "#2563eb" if name in LABELS else "#94a3b8"
            parts += [
                f'<text x="12" y="{top + 15}">{LABELS.get(name, name)}</text>',
                f'<rect x="136" y="{top}" width="{width}" height="20" fill="{colour}"/>',
                f'<text x="{142 + width}" y="{top + 15}">{seconds:.0f}</text>',
            ]
        return "\n".join([*parts, "</svg>\n"])

    def _row(self, label: str, queries: list[int], ratios: list[tuple[str, str]]) -> list[str]:
        cells, seconds = [label], {}
        for name, engine in self.engines.items():
            seconds[name] = sum(median(engine.seconds[query]) for query in queries)
            wrong = any(query in engine.wrong for query in queries)
            cells.append(f"{seconds[name]:.2f}{' WRONG' if wrong else ''}")
        return cells + [f"{seconds[a] / seconds[b]:.2f}" for a, b in ratios]


def cpu_model() -> str:
    """Falls back to the architecture where the kernel names no model, as on many ARM machines."""
    match = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()
