"""This machine, and what only it can tell of a model: its start, its memory, its operators."""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime as ort

from compress.errors import as_text
from compress.graph.session import open_session
from compress.targets.agent import Agent
from compress.targets.feed import noise_for
from compress.targets.piped import Piped
from compress.targets.target import Loaded, Model, Target

PROFILED_RUNS = 8


@dataclass
class Cpu(Target):
    _agent: Agent = field(default_factory=Agent, repr=False)

    def request(self, do: str, **arguments: Any) -> Any:
        return self._agent.answer(do, **arguments)

    def packed(self, model: Model) -> Any:
        return model if isinstance(model, bytes) else _path_or_whole(self, model)

    def cold_start(self, model: Path) -> Loaded:
        """In a new process, whose memory holds nothing else."""
        with _NewProcess(self.threads, self.batch, self.provider, self.side) as fresh:
            return fresh.load(model)

    def operator_ms(self, model: Model) -> dict[str, float]:
        """Milliseconds a call in each kind of operator of the optimised graph, largest first."""
        with TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "p"))
            session = open_session(model, self.threads, options)
            feed = noise_for(session, "The model", self.batch, self.side)
            for _ in range(PROFILED_RUNS):
                session.run(None, feed)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        nodes = defaultdict(list)
        for event in events:
            if event["name"].endswith("_kernel_time"):
                nodes[event["args"]["op_name"], event["name"]].append(event["dur"] / 1e3)
        totals: dict[str, float] = defaultdict(float)
        for (operator, _), times in nodes.items():
            totals[operator] += median(times)
        return dict(sorted(totals.items(), key=lambda item: -item[1]))


class _NewProcess(Piped):
    def command(self, script: str) -> list[str]:
        return [sys.executable, "-c", script]

    def packed(self, model: Model) -> Any:
        return _path_or_whole(self, model)


def _path_or_whole(target: Target, model: Model) -> Any:
    """Return the model's path, or the model itself if ONNX Runtime would refuse that path."""
    return str(model) if as_text(model) == str(model) else Target.packed(target, model)
