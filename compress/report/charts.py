"""Charts as inline SVG, each small enough to read on a phone."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from io import StringIO
from typing import Concatenate, ParamSpec

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from compress.report.schema import Report
from compress.targets.timing import Latency

Arguments = ParamSpec("Arguments")
INK, GREY, BLUE = "#3b4450", "#aab2bd", "#1c6bd1"
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # Users' names stay text.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.edgecolor": "#dde2e8",
    "legend.fontsize": 9,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def chart(draw: Callable[Concatenate[Axes, Arguments], None]) -> Callable[Arguments, Markup]:
    """Turn a function that draws on axes into one that returns the chart as inline SVG."""

    @wraps(draw)
    def as_svg(*args: Arguments.args, **options: Arguments.kwargs) -> Markup:
        with rc_context(STYLE):  # type: ignore[arg-type]
            figure = Figure((4.6, 3), layout="constrained")
            draw(figure.subplots(), *args, **options)
            blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
            figure.savefig(svg := StringIO(), format="svg", metadata=blank, transparent=True)
        return Markup(re.sub(r"(?s)^.*?(?=<svg)", "", svg.getvalue()))

    return as_svg


@chart
def frontier(axes: Axes, report: Report) -> None:
    """Plot each candidate's accuracy drop against its latency, with the budget as dashed lines."""
    for backbone in dict.fromkeys(each.origin for each in report.candidates):
        own = [(c.latency_ms, c.val_drop) for c in report.candidates if c.origin == backbone]
        name = backbone.rpartition(":")[2].partition(".")[0][-28:]
        axes.scatter([ms for ms, _ in own], [drop for _, drop in own], 24, label=name)
    for each in filter(lambda each: each.chosen, report.candidates):
        axes.scatter(each.latency_ms, each.val_drop, 170, "none", edgecolors=INK, label="chosen")
    for check in report.budget:
        if check.name == "latency":
            axes.axvline(check.limit, color=GREY, ls="--", label="budget")
        elif check.name != "size":
            drop = check.limit if check.name == "max_drop" else 100 - check.limit
            axes.axhline(drop, color=GREY, ls="--", label="budget")
    axes.set(xlabel="Latency, ms", ylabel="Drop on val, points")
    axes.margins(0.1)
    axes.invert_yaxis()
    axes.legend()


@chart
def latencies(axes: Axes, timings: Mapping[str, Latency]) -> None:
    """Plot a row for each model, with a dot for each timed call and a label at the median."""
    random = np.random.default_rng(0)
    for row, latency in enumerate(timings.values()):
        heights = row + random.uniform(-0.22, 0.22, len(latency.ms))
        colour = BLUE if row == len(timings) - 1 else GREY
        axes.scatter(latency.ms, heights, 7, colour, alpha=0.5, linewidths=0)
        axes.annotate(f"{latency.p50:.3g}", (latency.p50, row - 0.28), ha="center")
    names = [name if len(name) < 20 else f"…{name[-18:]}" for name in timings]
    axes.set_yticks(range(len(timings)), names)
    axes.set(xlabel="Latency, ms", xscale="log", ylim=(len(timings) - 0.5, -0.7))
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.4, high * 1.4)
    ticks = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    axes.xaxis.set(major_locator=ticks, major_formatter="{x:g}", minor_formatter=NullFormatter())


@chart
def widths(axes: Axes, layers: Mapping[str, Sequence[int]]) -> None:
    """Plot each layer's number of channels before and after pruning."""
    before, after = zip(*layers.values(), strict=True)
    places = range(1, len(layers) + 1)
    axes.bar(places, before, 0.85, color=GREY, alpha=0.55, label="before")
    axes.bar(places, after, 0.85, color=BLUE, label="after")
    axes.set(xlabel="Layer", ylabel="Channels")
    axes.locator_params(axis="x", integer=True)
    axes.legend()


@chart
def losses(axes: Axes, curves: Mapping[str, Sequence[float]]) -> None:
    """Plot each loss term over the course of training."""
    for name, values in curves.items():
        axes.plot(np.linspace(0, 1, len(values)), values, label=name)
    axes.set(xlabel="Training", ylabel="Weighted loss", ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
