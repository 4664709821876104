"""The comparison with peers: run both series, time every file in turns, tabulate and plot.

    python benchmarks/compare.py DATA --out results/ [--seeds N]

It writes comparison.md and comparison.svg there. A run that has finished is not repeated. The exit
status is 1 unless the product is within budget and twice as fast as the best peer.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from goals import SEEDS, run_case
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from tasks import TASKS, run_once

from compress.config.recipe import DEFAULT_MAX_DROP
from compress.config.stages import Search
from compress.data.read import read_data
from compress.export.classifier import Classifier
from compress.search.metric import Score, SoftMetric
from compress.targets.cpu import Cpu
from compress.tasks.classification import Classification

LEAD = 2
PEER = Path(__file__).with_name("peer.py")


@dataclass(frozen=True)
class Entry:
    name: str
    ms: float
    val: Score
    top1: float  # on test


@dataclass(frozen=True)
class Comparison:
    task: str
    teacher: Entry
    ours: list[Entry]
    peers: list[Entry]

    @property
    def best_peer(self) -> Entry:
        """The fastest peer within budget on val or on test, so that bad luck is forgiven."""
        if qualified := [
            peer
            for peer in self.peers
            if min(peer.val.bound, self.teacher.top1 - peer.top1) <= DEFAULT_MAX_DROP
        ]:
            return min(qualified, key=lambda peer: peer.ms)
        return min(self.peers, key=lambda peer: peer.val.drop)

    @property
    def within_budget(self) -> bool:
        return self.teacher.top1 - fmean(each.top1 for each in self.ours) <= DEFAULT_MAX_DROP

    @property
    def lead(self) -> float:
        """How many times faster our models are than the best peer, on average."""
        return fmean(self.best_peer.ms / each.ms for each in self.ours)


def compare(task: str, data: Path, results: Path, seeds: int) -> Comparison:
    """Run the product and every peer on one task, then time and score all their files."""
    runs = list(run_case(f"{task}-auto", data, results, seeds))
    files = {"teacher": runs[0] / "teacher.onnx"}
    files |= {f"edge-compress, seed {seed}": run / "model.onnx" for seed, run in enumerate(runs)}
    for peer in TASKS[task].peers:
        run_once(
            [sys.executable, str(PEER), str(data), task, peer], out := results / f"{task}-{peer}"
        )
        files |= {f"{peer}, {file.stem}": file for file in sorted(out.glob("*.onnx"))}

    images = read_data(data / task)
    models = {name: Classifier(file) for name, file in files.items()}
    answers = {name: model.logits(images.val.files) for name, model in models.items()}
    labels = tuple(models["teacher"].labels)
    metric = SoftMetric(
        images.val, Classification(labels), answers["teacher"], Search().margin, balanced=False
    )

    def score(name: str) -> Score:
        """Return a model's score. An int8 peer is also scored as ours are, if that helps it."""
        scores = [metric.score(answers[name])]
        if (exact := answers.get(f"{name.partition(',')[0]}, float32")) is not None:
            scores.append(metric.score_quantized(answers[name], exact))
        return min(scores, key=lambda each: each.bound)

    teacher, *others = (
        Entry(name, time.p50, score(name), 100 * model.right(images.test).mean())
        for (name, model), time in zip(
            models.items(), Cpu().measure([*files.values()]), strict=True
        )
    )
    return Comparison(task, teacher, others[: len(runs)], others[len(runs) :])


def table(result: Comparison) -> str:
    lines = [
        f"### {result.task}\n",
        "| Model | ms | Faster | Val drop, with margin | Test top-1 |",
        "|---|---|---|---|---|",
    ]
    for each in (result.teacher, *result.ours, *result.peers):
        name = f"**{each.name}**" if each is result.best_peer else each.name
        bound = "" if each is result.teacher else f"{each.val.bound:z.1f}"
        speed = result.teacher.ms / each.ms
        lines.append(f"| {name} | {each.ms:.2f} | {speed:.1f}x | {bound} | {each.top1:.1f} |")
    return "\n".join([*lines, f"\nThe lead over the best peer is {result.lead:.2f}x.\n"])


def plot(result: Comparison, axes: Axes) -> None:
    floor = result.teacher.top1 - 10
    series = {
        "teacher": ([result.teacher], "s", "black"),
        "peers": ([peer for peer in result.peers if peer.top1 > floor], "o", "#999999"),
        "best peer": ([result.best_peer], "o", "#d55e00"),
        "edge-compress": (result.ours, "D", "#0072b2"),
    }
    for label, (entries, marker, colour) in series.items():
        points = [each.ms for each in entries], [each.top1 for each in entries]
        axes.scatter(*points, marker=marker, color=colour, label=label)
    axes.axhline(result.teacher.top1 - DEFAULT_MAX_DROP, color="#bbbbbb", ls="--", label="budget")
    axes.set(title=result.task, xlabel="Latency (ms)", ylabel="Test top-1", xscale="log")
    axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    args = parser.parse_args()

    tasks = [name for name, task in TASKS.items() if task.peers]
    results = [compare(name, args.data, args.out, args.seeds) for name in tasks]
    figure = Figure((9, 3.6), layout="constrained")
    for result, axes in zip(results, figure.subplots(1, len(results)), strict=True):
        plot(result, axes)
    axes.legend(loc="lower right")
    figure.savefig(args.out / "comparison.svg", metadata={"Date": None, "Creator": None})
    (args.out / "comparison.md").write_text(text := "\n".join(map(table, results)))
    print(text)
    sys.exit(0 if all(result.within_budget and result.lead >= LEAD for result in results) else 1)


if __name__ == "__main__":
    main()
