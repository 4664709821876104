"""A classifier together with all that must travel with its weights."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Literal

import torch
from torch import Tensor, nn

from compress.data.preprocess import Preprocess
from compress.data.views import Views
from compress.graph.editing import Graph
from compress.graph.observe import activation_shapes, total_macs
from compress.networks.interpreter import Interpreter
from compress.networks.plan import RESIZER, Plan
from compress.networks.structure import Structure, read_structure
from compress.runtime import step_cache
from compress.tasks.classification import Classification
from compress.tasks.task import Task

# Where a part of a contract comes from. An architecture's usual value may not be this model's.
StatedBy = Literal["flags", "files", "architecture"]


@dataclass(frozen=True, eq=False)
class Network:
    """Stages never change the network that they are given; they work on a `copy`."""

    module: nn.Module  # in eval mode, except inside the training loop
    preprocess: Preprocess
    architecture: str  # the name that builds the unpruned module
    labels: tuple[str, ...] = ()  # empty while the outputs have no names
    plans: tuple[Plan, ...] = ()  # the cuts made since, in order
    trained: bool = False  # whether it was loaded with weights that have learnt something
    blank_head: bool = False  # whether its last layer has yet to be fitted to its features
    stated: Mapping[str, StatedBy] = field(default_factory=dict)  # The other parts are guesses.
    code: str = ""  # a digest of the user's source files that define it
    credit: str | None = None  # source and licence of published weights
    layout: torch.memory_format = torch.channels_last  # the faster one, unless the module objects
    members: tuple["Network", ...] = ()  # of an ensemble
    protected: tuple[str, ...] = ()  # modules that keep their place and their channels

    @cached_property
    def identity(self) -> str:
        """A digest of what it computes, in inference and in training."""
        tensors = (*self.module.state_dict().values(), self.logits(self.example()))
        return step_cache.digest(
            [self.architecture, self.preprocess, self.labels, self.plans, self.protected],
            [self.trained, self.blank_head, self.code],
            [(type(part).__name__, part.extra_repr()) for part in self.module.modules()],
            self.graph.write().SerializeToString() if self.graph else b"",
            *(tensor.flatten().contiguous().view(torch.uint8).numpy().data for tensor in tensors),
        )

    @property
    def lead(self) -> "Network":
        """The network that students are cut from: itself, or an ensemble's first member."""
        return self.members[0] if self.members else self

    def protects(self, *modules: str) -> bool:
        """Whether one of these holds a protected module, or lies within one."""
        pairs = product((f"{name}." for name in modules), (f"{name}." for name in self.protected))
        return any(one.startswith(other) or other.startswith(one) for one, other in pairs)

    @cached_property
    def structure(self) -> Structure:
        structure = read_structure(self.module, self.example())
        if graph := self.graph:
            shapes = activation_shapes(graph, lambda: [self.example().numpy()])
            sizes = (each.size for each in graph.constants.values() if each.dtype.kind == "f")
            return replace(structure, macs=total_macs(graph, shapes), parameters=sum(sizes))
        return structure

    @property
    def graph(self) -> Graph | None:
        """The ONNX graph that it runs, if it is no module of PyTorch's own."""
        return self.module.graph if isinstance(self.module, Interpreter) else None

    @property
    def task(self) -> Task:
        return Classification(self.labels)

    @property
    def outputs(self) -> int:
        return self.structure.outputs

    @property
    def can_answer(self) -> bool:
        """Whether its outputs mean something as they are."""
        return self.trained and not self.blank_head

    @property
    def folded(self) -> bool:
        return any(plan.fold for plan in self.plans)

    def example(self) -> Tensor:
        """Two inputs of noise: a batch of one would hide faults along the batch axis."""
        shape = 2, self.preprocess.channels, *self.preprocess.size
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def render(self, views: Views, numbers: Iterable[int]) -> Tensor:
        """These views as this network's input."""
        return self.laid_out(views.render(numbers, self.preprocess))

    def laid_out(self, images: Tensor) -> Tensor:
        """Return the batch with exactly the strides of this network's memory layout."""
        # A grey batch counts as contiguous in both layouts, but its strides still steer a conv.
        wanted = torch.empty_like(images, memory_format=self.layout)
        return images if images.stride() == wanted.stride() else wanted.copy_(images)

    def copy(self) -> "Network":
        return replace(self, module=deepcopy(self.module))

    def at(self, side: int) -> "Network":
        """The same weights at another input size."""
        resized = replace(self, preprocess=self.preprocess.at(side))
        if resized.preprocess.size != self.preprocess.size and hasattr(self.module, RESIZER):
            return resized.with_plan(Plan(size=resized.preprocess.size))
        return resized

    def with_plan(self, plan: Plan) -> "Network":
        """The network after `plan`. It shares the tensors that the plan leaves whole."""
        return replace(self, module=plan.applied_to(self.module), plans=(*self.plans, plan))

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        return torch.cat([self.module(batch) for batch in images.split(32)])


def runs(network: Network, layout: torch.memory_format = torch.contiguous_format) -> bool:
    """Whether a change to a network has left it giving a row of logits for each image."""
    try:
        return len(network.logits(network.example().clone(memory_format=layout))) == 2
    except Exception:  # The user's code can raise anything.
        return False
