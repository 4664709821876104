"""This machine as a target. It can also measure cold starts, memory and time per operator."""

import json
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import onnxruntime as ort

from compress.graph.session import open_session
from compress.targets.agent import Agent
from compress.targets.feed import noise_for
from compress.targets.piped import Piped
from compress.targets.target import Loaded, Model, Target

PROFILED_RUNS = 8


@dataclass
class Cpu(Target):
    """The local CPU, timed by an agent in this process."""

    _agent: Agent = field(default_factory=Agent, repr=False)

    def request(self, do: str, **arguments: Any) -> Any:
        return self._agent.answer(do, **arguments)

    def packed(self, model: Model) -> Any:
        """Return a model in memory as it is, since this agent needs no JSON."""
        return model if isinstance(model, bytes) else super().packed(model)

    def cold_start(self, model: Path) -> Loaded:
        """Load the model in a new process, to measure its start-up time and memory in isolation."""
        with _NewProcess(self.threads, self.batch, self.provider, self.input_size) as fresh:
            return fresh.load(model)

    def operator_ms(self, model: Model) -> dict[str, float]:
        """Return the ms per call in each operator type of the optimised graph, largest first."""
        with TemporaryDirectory() as folder:
            options = ort.SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "p"))
            session = open_session(model, self.threads, options)
            feed = noise_for(session, "The model", self.batch, self.input_size)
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
    """The local CPU, timed by an agent in a new Python process."""

    def command(self, script: str) -> list[str]:
        return [sys.executable, "-c", script]
