"""The comparison with peers: run both series, time every file in turns, tabulate and plot.

    python benchmarks/compare.py DATA --out results/ [--only TASK ...] [--seeds N]

It writes comparison.md and comparison.svg there. A run that has finished is not repeated. A peer
is trained only if peers.json has no accuracy for it, and is timed in any case. The exit status is 1
unless the product is within budget and meets its goals for the lead over the best peers.
"""

import argparse
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean

from goals import SEEDS, run_case
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from tasks import TASKS, images_of, run_once

from compress.config.recipe import DEFAULT_MAX_DROP
from compress.config.stages import Search
from compress.data.read import read_data
from compress.data.splits import Data
from compress.export.classifier import Classifier
from compress.search.metric import SoftMetric
from compress.targets.cpu import Cpu
from compress.tasks.classification import Classification

MEAN_LEAD, LEAST_LEAD = 2, 1.3
PEER, ACCURACIES = (Path(__file__).with_name(name) for name in ("peer.py", "peers.json"))


@dataclass(frozen=True)
class Entry:
    name: str
    ms: float
    top1: float  # on test
    bound: float = math.inf  # a peer's drop on val with the search's margin, if it is known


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
            if min(peer.bound, self.teacher.top1 - peer.top1) <= DEFAULT_MAX_DROP
        ]:
            return min(qualified, key=lambda peer: peer.ms)
        return max(self.peers, key=lambda peer: peer.top1)

    @property
    def within_budget(self) -> bool:
        return self.teacher.top1 - fmean(each.top1 for each in self.ours) <= DEFAULT_MAX_DROP

    @property
    def lead(self) -> float:
        """How many times faster our models are than the best peer, on average."""
        return fmean(self.best_peer.ms / each.ms for each in self.ours)


def scored(files: list[Path], teacher: Path, images: Data) -> dict[str, dict[str, float]]:
    """Return the accuracy of each file of one peer, by its precision."""
    models = {file.stem: Classifier(file) for file in files}
    answers = {name: model.logits(images.val.files) for name, model in models.items()}
    task = Classification(tuple(models["float32"].labels))
    metric = SoftMetric(images.val, task, Classifier(teacher).logits(images.val.files), False)

    def accuracy(name: str) -> dict[str, float]:
        """An int8 file is also scored as ours are, if that helps it."""
        own = answers[name]
        scores = metric.score(own), metric.score_quantized(own, answers["float32"])
        bound = min(each.drop + Search().margin * each.noise for each in scores)
        top1 = 100 * models[name].right(images.test).mean()
        return {"top1": round(top1, 2), "bound": round(bound, 2)}

    return {name: accuracy(name) for name in models}


def peer_rows(
    task: str, peer: str, data: Path, results: Path, teacher: Path
) -> list[tuple[str, Path, dict[str, float]]]:
    """Make a peer, and return the name, file and accuracy of each of its precisions."""
    out, accuracy = results / f"{task}-{peer}", known_accuracies().get(task, {}).get(peer)
    only_timed = ["--seconds", "0"] if accuracy else []
    run_once([sys.executable, str(PEER), str(data), task, peer, *only_timed], out)
    files = sorted(out.glob("*.onnx"))
    if not accuracy:
        accuracy = scored(files, teacher, read_data(images_of(task, data)))
        (known := known_accuracies()).setdefault(task, {})[peer] = accuracy
        ACCURACIES.write_text(json.dumps(known, indent=1) + "\n")
    return [(f"{peer}, {file.stem}", file, accuracy[file.stem]) for file in files]


def known_accuracies() -> dict[str, dict]:
    return json.loads(ACCURACIES.read_bytes())


def compare(task: str, data: Path, results: Path, seeds: int) -> Comparison:
    """Run the product and every peer on one task, then time all their files."""
    runs = list(run_case(f"{task}-auto", data, results, seeds))
    teacher_file, test = runs[0] / "teacher.onnx", read_data(images_of(task, data)).test
    files = {f"edge-compress, seed {seed}": run / "model.onnx" for seed, run in enumerate(runs)}
    # A run's report may cover only a sample of `test`, and the peers are scored on all of it.
    rows = [
        (name, file, {"top1": 100 * Classifier(file).right(test).mean()})
        for name, file in ({"teacher": teacher_file} | files).items()
    ]
    for peer in TASKS[task].peers:
        rows += peer_rows(task, peer, data, results, teacher_file)

    times = Cpu().measure([file for _, file, _ in rows])
    teacher, *others = (
        Entry(name, time.p50, **accuracy)
        for (name, _, accuracy), time in zip(rows, times, strict=True)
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
        bound = f"{each.bound:z.1f}" if math.isfinite(each.bound) else ""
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
    suite = [name for name, task in TASKS.items() if task.peers]
    parser.add_argument("--only", nargs="+", choices=suite, default=suite)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    args = parser.parse_args()

    results = [compare(name, args.data, args.out, args.seeds) for name in args.only]
    figure = Figure((10, 6), layout="constrained")
    for result, axes in zip(results, figure.subplots(2, len(suite) // 2).flat, strict=False):
        plot(result, axes)
    axes.legend(loc="lower right")
    figure.savefig(args.out / "comparison.svg", metadata={"Date": None, "Creator": None})
    leads = [result.lead for result in results]
    summary = f"The geometric mean of the leads is {geometric_mean(leads):.2f}x.\n"
    (args.out / "comparison.md").write_text(text := "\n".join([*map(table, results), summary]))
    print(text)
    is_ahead = geometric_mean(leads) >= MEAN_LEAD and min(leads) >= LEAST_LEAD
    sys.exit(0 if is_ahead and all(result.within_budget for result in results) else 1)


if __name__ == "__main__":
    main()
