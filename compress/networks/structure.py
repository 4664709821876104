"""Finding a network's layers, residual blocks and stages from its traced data flow."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

from torch import Tensor, nn

from compress.networks.trace import Call, Operation, Trace, trace

Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d
Weighted = Conv | nn.Linear
SMOOTH = {"hardswish", "silu", "gelu", "mish"}


@dataclass(frozen=True)
class Layer:
    """A conv or linear layer. `step` and `end` number operations as `Tap` counts them."""

    name: str
    step: int
    end: int  # the last step that is linear in its output: its own, its norm's, or a skip's sum
    norm: str | None  # the BatchNorm that alone reads its output
    macs: int
    parameters: int
    outputs: int  # elements per image
    fan_in: int  # the channels that one filter reads
    depthwise: bool
    smooth: bool  # whether HardSwish, GELU or the like follows, which no integer kernel includes
    shared: bool  # whether it runs more than once in a forward pass
    ends_branch: bool = False  # whether it ends a residual branch

    @property
    def role(self) -> tuple[str, str | None, bool]:
        """A key for what the value at `end` means. Removing a neighbouring block can change it."""
        return self.name, self.norm, self.ends_branch


@dataclass(frozen=True)
class Structure:
    """The parts and costs of a network, as found by tracing one forward pass."""

    layers: list[Layer]
    blocks: list[str]  # modules that can be removed, most often because they add to their input
    gates: list[str]  # modules that scale their input, such as squeeze-and-excite
    exits: dict[str, list[str]]  # for each module that the head could read, those to drop after it
    stages: list[str]  # the module that ends each spatial size, in order
    modules: dict[str, tuple[int, ...]]  # the output shapes of those that run once
    kinds: set[str]  # the names of the torch functions that it calls
    outputs: int
    macs: int
    parameters: int
    largest_activation: int  # elements per image

    def by_layer(self, cost: Callable[[Layer], float]) -> dict[str, float]:
        """Return the cost of each layer by name, summed over all of its calls."""
        totals: dict[str, float] = defaultdict(float)
        for layer in self.layers:
            totals[layer.name] += cost(layer)
        return totals

    def within(self, *modules: str) -> list[Layer]:
        """Return the layers that are, or lie inside, any of these modules."""
        prefixes = tuple(f"{module}." for module in modules)
        return [layer for layer in self.layers if f"{layer.name}.".startswith(prefixes)]

    def macs_within(self, module: str) -> int:
        return sum(layer.macs for layer in self.within(module))


def read_structure(module: nn.Module, example: Tensor) -> Structure:
    """Trace the module on `example`. Raise ValueError unless it gives batch x classes logits."""
    traced = trace(module, example)
    if not isinstance(traced.output, Tensor) or traced.output.shape[:-1] != example.shape[:1]:
        raise ValueError("it must return one tensor of logits, batch x classes")
    counts = Counter(call.name for call in traced.calls)
    calls = [call for call in traced.calls if call.name and counts[call.name] == 1]
    layers = _layers(module, traced, len(example))
    return Structure(
        layers=layers,
        blocks=_bypassed(traced, calls, "add") or _repeating(traced, calls, layers),
        gates=_bypassed(traced, calls, "mul"),
        exits=_exits(traced, calls, layers),
        stages=_stages(traced, calls),
        modules={call.name: traced.operations[call.output].shape for call in calls},
        kinds={operation.kind for operation in traced.operations.values()},
        outputs=traced.output.shape[1],
        macs=sum(layer.macs for layer in layers) + _attention_macs(traced) // len(example),
        parameters=traced.parameters,
        largest_activation=max(math.prod(op.shape) for op in traced.operations.values())
        // len(example),
    )


def _layers(module: nn.Module, traced: Trace, batch: int) -> list[Layer]:
    """Return the conv and linear layers in the order that they run."""

    def only_user(operation: Operation, kind: str) -> Operation | None:
        """Return the operation's sole consumer, if it is of this kind and keeps the shape."""
        user = operation.users[0] if len(operation.users) == 1 else None
        return user if user and user.kind == kind and user.shape == operation.shape else None

    weighted = [op for op in traced.operations.values() if op.kind.startswith(("conv", "linear"))]
    uses = Counter(op.owner for op in traced.operations.values())
    layers: dict[int, Layer] = {}
    branches: dict[int, Layer] = {}
    for op in weighted:
        if op.owner is None or not isinstance(part := module.get_submodule(op.owner), Weighted):
            continue
        norm = only_user(op, "batch_norm")
        layer = layers[op.step] = Layer(
            name=op.owner,
            step=op.step,
            end=(norm or op).step,
            norm=norm.owner if norm else None,
            macs=math.prod(op.shape) * part.weight[0].numel() // batch,
            parameters=part.weight.numel(),
            outputs=math.prod(op.shape) // batch,
            fan_in=part.weight.shape[1],
            depthwise=part.weight.shape[1] == 1 and getattr(part, "groups", 1) > 1,
            smooth=any(user.kind.rstrip("_") in SMOOTH for user in (norm or op).users),
            shared=uses[op.owner] > 1 or bool(norm and uses[norm.owner] > 1),
        )
        # Where a branch and a projection meet, the sum goes to the one with the later input.
        if total := only_user(norm or op, "add"):
            options = [layer, branches.get(total.step, layer)]
            branches[total.step] = max(options, key=lambda r: traced.operations[r.step].inputs)
    for step, layer in branches.items():
        layers[layer.step] = replace(layer, end=step, ends_branch=True)
    return list(layers.values())


def _attention_macs(traced: Trace) -> int:
    """Return the MACs of attention and other matrix products, for the whole traced batch."""
    macs = 0
    for op in traced.operations.values():
        if op.kind == "scaled_dot_product_attention":
            macs += 2 * math.prod(op.shape) * op.shape[-2]
        elif op.kind == "matmul":
            macs += math.prod(op.shape) * traced.operations[op.inputs[0]].shape[-1]
    return macs


def _bypassed(traced: Trace, calls: list[Call], join: str) -> list[str]:
    """Return the innermost modules that combine their input with a branch computed from it.

    A `join` of "add" finds residual blocks, and "mul" finds gates.
    """
    blocks = []
    claimed: set[int] = set()
    for call in calls:
        source = traced.operations[call.input]
        inside = range(call.first, call.output + 1)
        joins = {
            user.step
            for user in source.users
            if user.kind == join and len(user.inputs) == 2 and user.step in inside
        }
        weighted = joins and any(
            op.owner for step, op in traced.operations.items() if step in inside
        )
        if weighted and joins - claimed and source.shape == traced.operations[call.output].shape:
            blocks.append(call.name)
            claimed |= joins
    return blocks


def _repeating(traced: Trace, calls: list[Call], layers: list[Layer]) -> list[str]:
    """Return the innermost modules on the trunk whose output map has their input's shape.

    These are the removable blocks of a network that has no skip connections.
    """
    trunk, found = _trunk(traced), []
    claimed: set[int] = set()
    for call in calls:
        inside = {layer.step for layer in layers if call.first <= layer.step <= call.output}
        shape = traced.operations[call.output].shape
        repeats = traced.operations[call.input].shape == shape and len(shape) == 4
        if inside and repeats and {call.input, call.output} <= trunk and not inside & claimed:
            found.append(call.name)
            claimed |= inside
    return found


def _trunk(traced: Trace) -> set[int]:
    """Return the steps that all data flows through, because no skip connection passes them."""
    trunk, reach = set(), 0
    for step, op in traced.operations.items():
        if reach <= step:
            trunk.add(step)
        reach = max([reach, *(user.step for user in op.users)])
    return trunk


def _exits(traced: Trace, calls: list[Call], layers: list[Layer]) -> dict[str, list[str]]:
    """Return the modules at which the network can be truncated, each with the modules to drop."""

    def is_needed(call: Call) -> bool:
        """Return whether the call pools or flattens, which the head needs after any truncation."""
        inside = range(call.first, call.output + 1)
        if any(layer.step in inside for layer in layers):
            return False
        kinds = (traced.operations[step].kind for step in inside if step in traced.operations)
        reshapes = traced.operations[call.input].shape != traced.operations[call.output].shape
        return reshapes or any("pool" in kind or kind == "mean" for kind in kinds)

    head_step = layers[-1].step if layers else 0
    removable = [c for c in calls if c.first <= c.output < head_step and not is_needed(c)]

    def after(step: int) -> list[str]:
        dropped = {call.name for call in removable if call.first > step}
        parents = {name: accumulate(name.split(".")[:-1], "{}.{}".format) for name in dropped}
        return sorted(name for name in dropped if dropped.isdisjoint(parents[name]))

    trunk, feeding = _trunk(traced), {layer.step for layer in layers[:-1]}
    names = {}
    for call in calls:  # Outer modules come later, so their shorter names win.
        op = traced.operations[call.output]
        if op.step in trunk and len(op.shape) == 4 and feeding & {user.step for user in op.users}:
            names[op.step] = call.name
    return {name: after(step) for step, name in sorted(names.items())}


def _stages(traced: Trace, calls: list[Call]) -> list[str]:
    """Return the module that ends each spatial resolution, in order.

    The outermost module is chosen, because a more deeply nested one opens the next stage.
    """
    trunk = _trunk(traced)
    ends: dict[int, Call] = {}
    for call in calls:
        shape = traced.operations[call.output].shape
        positions = {4: math.prod(shape[2:]), 3: math.prod(shape[1:2])}.get(len(shape), 1)
        if call.output in trunk and positions > 1:
            options = [call, ends.get(positions, call)]
            ends[positions] = min(options, key=lambda option: option.name.count("."))
    return [call.name for call in sorted(ends.values(), key=lambda call: call.output)]
