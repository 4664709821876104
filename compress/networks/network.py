"""A classifier's module, together with its preprocessing, labels and pruning history."""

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

# This says where a preprocessing setting came from. An architecture's default may not fit a model.
StatedBy = Literal["flags", "files", "architecture"]


@dataclass(frozen=True, eq=False)
class Network:
    """A PyTorch classifier, and everything that is needed to run, save and rebuild it.

    A stage never modifies the network that it is given; it works on a `copy`. The network's
    contract is how it must be run: input size, resizing, normalisation, channel order and head
    activation. `stated` gives the source of each known part of the contract, and the other parts
    are guesses.
    """

    module: nn.Module  # in eval mode, except inside the training loop
    preprocess: Preprocess
    architecture: str  # the name that builds the unpruned module
    labels: tuple[str, ...] = ()  # empty while the outputs have no names
    plans: tuple[Plan, ...] = ()  # the structural changes made to that module, in order
    trained: bool = False  # whether it was loaded with trained weights
    unfitted_head: bool = False  # whether its last layer has yet to be fitted to its features
    stated: Mapping[str, StatedBy] = field(default_factory=dict)
    code: str = ""  # a digest of the user's source files that define it
    credit: str | None = None  # source and licence of published weights
    layout: torch.memory_format = torch.channels_last  # the faster layout, if the module allows it
    members: tuple["Network", ...] = ()  # of an ensemble
    protected: tuple[str, ...] = ()  # modules that pruning must not remove or narrow

    @cached_property
    def identity(self) -> str:
        """A digest of the network's behaviour in inference and training, for use in cache keys."""
        tensors = (*self.module.state_dict().values(), self.logits(self.example()))
        return step_cache.digest(
            [self.architecture, self.preprocess, self.labels, self.plans, self.protected],
            [self.trained, self.unfitted_head, self.code],
            [(type(part).__name__, part.extra_repr()) for part in self.module.modules()],
            self.graph.write().SerializeToString() if self.graph else b"",
            *(tensor.flatten().contiguous().view(torch.uint8).numpy().data for tensor in tensors),
        )

    @property
    def first_member(self) -> "Network":
        """The first member of an ensemble, or else the network itself. Students derive from it."""
        return self.members[0] if self.members else self

    def protects(self, *modules: str) -> bool:
        """Return whether any of these modules is, contains or lies within a protected one."""
        pairs = product((f"{name}." for name in modules), (f"{name}." for name in self.protected))
        return any(one.startswith(other) or other.startswith(one) for one, other in pairs)

    @cached_property
    def structure(self) -> Structure:
        """The network's layers, blocks and costs, traced from one forward pass."""
        structure = read_structure(self.module, self.example())
        if graph := self.graph:
            shapes = activation_shapes(graph, lambda: [self.example().numpy()])
            sizes = (each.size for each in graph.constants.values() if each.dtype.kind == "f")
            return replace(structure, macs=total_macs(graph, shapes), parameters=sum(sizes))
        return structure

    @property
    def graph(self) -> Graph | None:
        """The ONNX graph that the module runs, or None for an ordinary PyTorch module."""
        return self.module.graph if isinstance(self.module, Interpreter) else None

    @property
    def task(self) -> Task:
        return Classification(self.labels)

    @property
    def outputs(self) -> int:
        return self.structure.outputs

    @property
    def can_predict(self) -> bool:
        """True if the network is trained, head included, so that its predictions are usable."""
        return self.trained and not self.unfitted_head

    @property
    def folded(self) -> bool:
        """True if BatchNorms have been folded into the layers before them."""
        return any(plan.fold for plan in self.plans)

    def example(self) -> Tensor:
        """Return a fixed batch of two noise images. One image would hide batch-axis faults."""
        shape = 2, self.preprocess.channels, *self.preprocess.size
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def render(self, views: Views, numbers: Iterable[int]) -> Tensor:
        """Return the views with these numbers as a batch, preprocessed for this network."""
        return self.laid_out(views.render(numbers, self.preprocess))

    def laid_out(self, images: Tensor) -> Tensor:
        """Return the batch with exactly the strides of this network's memory layout."""
        # A grey batch counts as contiguous in both layouts, but its strides still steer a conv.
        wanted = torch.empty_like(images, memory_format=self.layout)
        return images if images.stride() == wanted.stride() else wanted.copy_(images)

    def copy(self) -> "Network":
        """Return a copy whose module can be modified without affecting this network."""
        return replace(self, module=deepcopy(self.module))

    def at(self, resolution: int) -> "Network":
        """Return the network with the same weights, set up for another input resolution."""
        resized = replace(self, preprocess=self.preprocess.at(resolution))
        if resized.preprocess.size != self.preprocess.size and hasattr(self.module, RESIZER):
            return resized.with_plan(Plan(size=resized.preprocess.size))
        return resized

    def with_plan(self, plan: Plan) -> "Network":
        """Return the network with `plan` applied. Unchanged tensors are shared with this one."""
        return replace(self, module=plan.applied_to(self.module), plans=(*self.plans, plan))

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        return torch.cat([self.module(batch) for batch in images.split(32)])


def runs(network: Network, layout: torch.memory_format = torch.contiguous_format) -> bool:
    """Return whether the network runs without error and gives a row of logits for each image."""
    try:
        return len(network.logits(network.example().clone(memory_format=layout))) == 2
    except Exception:  # The user's code can raise anything.
        return False
