"""The results of `bench`, as data and as tables."""

from itertools import groupby
from pathlib import PurePath
from typing import Literal, Self

from pydantic import BaseModel, computed_field

from compress.report.tables import Table, figure
from compress.targets.target import Conditions
from compress.targets.timing import Latency


class Timed(BaseModel):
    """One model's measurements under one set of conditions.

    `load_ms` and the fields after it are measured only when the target is this machine.
    """

    file: str
    conditions: Conditions
    size_mb: float
    latency: Latency
    speedup: float  # over the first file, under the same conditions
    is_baseline: bool
    load_ms: float | None = None
    first_ms: float | None = None
    peak_mb: float | None = None  # what loading and running it adds to a process
    operator_ms: dict[str, float] = {}


class Benchmark(BaseModel):
    """The contents of bench.json."""

    format: Literal[1] = 1
    conditions: Conditions  # the first set, if the models were timed under several
    models: list[Timed]
    limit_ms: float | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def within_budget(self) -> bool:
        return not self.too_slow()

    def too_slow(self) -> list[str]:
        """Return a sentence for each model over the latency limit, the baseline excepted."""
        return [
            f"{each.file} takes {figure(each.latency.p50)} ms on {each.conditions}, over the limit "
            f"of {self.limit_ms:g} ms."
            for each in self.models
            if self.limit_ms and each.latency.p50 > self.limit_ms and not each.is_baseline
        ]

    def without_absolute_paths(self) -> Self:
        """Return a copy to share, with each absolute path shortened to its unique ending."""
        paths = {PurePath(each.file) for each in self.models}

        def name(file: str) -> str:
            if not (path := PurePath(file)).is_absolute():
                return file
            others = [other.parts for other in paths - {path}]
            endings = (path.parts[-length:] for length in range(1, len(path.parts)))
            unique = (end for end in endings if all(each[-len(end) :] != end for each in others))
            return str(PurePath(*next(unique, path.parts[1:] or path.parts)))

        models = [each.model_copy(deep=True) for each in self.models]
        for each in models:
            each.file, each.conditions.target = name(each.file), each.conditions.device
        return self.model_copy(update={"models": models})

    def by_conditions(self) -> list[tuple[Conditions, list[Timed]]]:
        """Return the measurements grouped by the conditions that they were taken under."""
        return [(key, list(rows)) for key, rows in groupby(self.models, lambda m: m.conditions)]


def timing_table(rows: list[Timed]) -> Table:
    """Return a table of the measurements, without the columns that some rows lack."""
    optional = {"Load ms": "load_ms", "First ms": "first_ms", "Peak MB": "peak_mb"}
    shown = {head: key for head, key in optional.items() if all(getattr(r, key) for r in rows)}
    cells = [
        [
            each.file,
            *map(figure, (each.latency.p50, each.latency.p90, each.latency.p99, each.size_mb)),
            f"{each.speedup:.2f}x",
            *(figure(getattr(each, key)) for key in shown.values()),
        ]
        for each in rows
    ]
    return Table(["Model", "p50 ms", "p90", "p99", "MB", "Speed", *shown], cells)


def operator_table(rows: list[Timed], most: int = 10) -> Table:
    """Return the time spent in the `most` operators that take the largest share of any model."""
    shares = [(ms / each.latency.p50, op) for each in rows for op, ms in each.operator_ms.items()]
    operators = list(dict.fromkeys(op for _, op in sorted(shares, reverse=True)))[:most]
    cells = [
        [op, *(figure(each.operator_ms[op]) if op in each.operator_ms else "" for each in rows)]
        for op in operators
    ]
    return Table(["Operator, ms when profiled", *(each.file for each in rows)], cells)


def by_file(rows: list[Timed]) -> dict[str, Latency]:
    """Return the latencies by file name, numbered because a file may be timed against itself."""
    return {f"{each.file} ({at})": each.latency for at, each in enumerate(rows, 1)}
