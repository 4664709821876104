"""A network's layers, residual blocks and stages, found from its data flow and not its class."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

from torch import Tensor, nn

from compress.networks.trace import Call, Operation, Trace, trace

Conv = nn.Conv1d | nn.Conv2d | nn.Conv3d
Weighted = Conv | nn.Linear


@dataclass(frozen=True)
class Layer:
    """A conv or linear layer. Steps are those that `Tap` counts."""

    name: str
    step: int
    end: int  # the last step that is linear in its output: its own, its norm's, or a skip's sum
    norm: str | None  # the BatchNorm that alone reads its output
    macs: int
    parameters: int
    outputs: int  # elements an image
    depthwise: bool
    shared: bool  # it runs more than once in a pass
    sums: bool = False  # it ends a residual branch

    @property
    def role(self) -> tuple[str, str | None, bool]:
        """What the value at `end` means. Removing a neighbouring block can change it."""
        return self.name, self.norm, self.sums


@dataclass(frozen=True)
class Structure:
    layers: list[Layer]
    blocks: list[str]  # modules that can be removed, most often because they add to their input
    gates: list[str]  # modules that scale their input, such as squeeze-and-excite
    exits: dict[str, list[str]]  # modules that the head could read, and the modules that would go
    stages: list[str]  # the module that ends each spatial size, in order
    modules: dict[str, tuple[int, ...]]  # the output shapes of those that run once
    kinds: set[str]  # of its operations
    outputs: int
    macs: int
    parameters: int
    largest_activation: int  # elements an image

    def by_layer(self, cost: Callable[[Layer], float]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for layer in self.layers:
            totals[layer.name] += cost(layer)
        return totals

    def within(self, *modules: str) -> list[Layer]:
        prefixes = tuple(f"{module}." for module in modules)
        return [layer for layer in self.layers if f"{layer.name}.".startswith(prefixes)]

    def macs_within(self, module: str) -> int:
        return sum(layer.macs for layer in self.within(module))


def read_structure(module: nn.Module, example: Tensor) -> Structure:
    run = trace(module, example)
    if not isinstance(run.output, Tensor) or run.output.shape[:-1] != example.shape[:1]:
        raise ValueError("it must return one tensor of logits, batch x classes")
    counts = Counter(call.name for call in run.calls)
    calls = [call for call in run.calls if call.name and counts[call.name] == 1]
    layers = _layers(module, run, len(example))
    return Structure(
        layers=layers,
        blocks=_bypassed(run, calls, "add") or _repeating(run, calls, layers),
        gates=_bypassed(run, calls, "mul"),
        exits=_exits(run, calls, layers),
        stages=_stages(run, calls),
        modules={call.name: run.operations[call.output].shape for call in calls},
        kinds={operation.kind for operation in run.operations.values()},
        outputs=run.output.shape[1],
        macs=sum(layer.macs for layer in layers) + _attention_macs(run) // len(example),
        parameters=run.parameters,
        largest_activation=max(math.prod(op.shape) for op in run.operations.values())
        // len(example),
    )


def _layers(module: nn.Module, run: Trace, batch: int) -> list[Layer]:
    def only_user(operation: Operation, kind: str) -> Operation | None:
        user = operation.users[0] if len(operation.users) == 1 else None
        return user if user and user.kind == kind and user.shape == operation.shape else None

    weighted = [op for op in run.operations.values() if op.kind.startswith(("conv", "linear"))]
    uses = Counter(op.owner for op in run.operations.values())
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
            depthwise=part.weight.shape[1] == 1 and getattr(part, "groups", 1) > 1,
            shared=uses[op.owner] > 1 or bool(norm and uses[norm.owner] > 1),
        )
        # Where a branch and a projection meet, the sum goes to the one with the later input.
        if total := only_user(norm or op, "add"):
            rivals = [layer, branches.get(total.step, layer)]
            branches[total.step] = max(rivals, key=lambda r: run.operations[r.step].inputs)
    for step, layer in branches.items():
        layers[layer.step] = replace(layer, end=step, sums=True)
    return list(layers.values())


def _attention_macs(run: Trace) -> int:
    macs = 0
    for op in run.operations.values():
        if op.kind == "scaled_dot_product_attention":
            macs += 2 * math.prod(op.shape) * op.shape[-2]
        elif op.kind == "matmul":
            macs += math.prod(op.shape) * run.operations[op.inputs[0]].shape[-1]
    return macs


def _bypassed(run: Trace, calls: list[Call], join: str) -> list[str]:
    """The innermost modules that join their own input to a result of theirs."""
    blocks = []
    claimed: set[int] = set()
    for call in calls:
        source = run.operations[call.input]
        inside = range(call.first, call.output + 1)
        joins = {
            user.step
            for user in source.users
            if user.kind == join and len(user.inputs) == 2 and user.step in inside
        }
        weighted = joins and any(op.owner for step, op in run.operations.items() if step in inside)
        if weighted and joins - claimed and source.shape == run.operations[call.output].shape:
            blocks.append(call.name)
            claimed |= joins
    return blocks


def _repeating(run: Trace, calls: list[Call], layers: list[Layer]) -> list[str]:
    """In a network with no skips: the innermost modules on its trunk that keep a map's shape."""
    trunk, found = _trunk(run), []
    claimed: set[int] = set()
    for call in calls:
        inside = {layer.step for layer in layers if call.first <= layer.step <= call.output}
        shape = run.operations[call.output].shape
        repeats = run.operations[call.input].shape == shape and len(shape) == 4
        if inside and repeats and {call.input, call.output} <= trunk and not inside & claimed:
            found.append(call.name)
            claimed |= inside
    return found


def _trunk(run: Trace) -> set[int]:
    """The steps that everything flows through: no earlier result is used after them."""
    trunk, reach = set(), 0
    for step, op in run.operations.items():
        if reach <= step:
            trunk.add(step)
        reach = max([reach, *(user.step for user in op.users)])
    return trunk


def _exits(run: Trace, calls: list[Call], layers: list[Layer]) -> dict[str, list[str]]:
    def is_needed(call: Call) -> bool:
        """Pooling and flattening stay, even where the map is already one pixel."""
        inside = range(call.first, call.output + 1)
        if any(layer.step in inside for layer in layers):
            return False
        kinds = (run.operations[step].kind for step in inside if step in run.operations)
        reshapes = run.operations[call.input].shape != run.operations[call.output].shape
        return reshapes or any("pool" in kind or kind == "mean" for kind in kinds)

    spare = (
        [c for c in calls if c.first <= c.output < layers[-1].step and not is_needed(c)]
        if layers
        else []
    )

    def after(step: int) -> list[str]:
        going = {call.name for call in spare if call.first > step}
        parents = {name: accumulate(name.split(".")[:-1], "{}.{}".format) for name in going}
        return sorted(name for name in going if going.isdisjoint(parents[name]))

    trunk, feeding = _trunk(run), {layer.step for layer in layers[:-1]}
    names = {}
    for call in calls:  # Outer modules come later, and lend their shorter names.
        op = run.operations[call.output]
        if op.step in trunk and len(op.shape) == 4 and feeding & {user.step for user in op.users}:
            names[op.step] = call.name
    return {name: after(step) for step, name in sorted(names.items())}


def _stages(run: Trace, calls: list[Call]) -> list[str]:
    trunk = _trunk(run)
    ends: dict[int, Call] = {}
    for call in calls:
        shape = run.operations[call.output].shape
        positions = {4: math.prod(shape[2:]), 3: math.prod(shape[1:2])}.get(len(shape), 1)
        if call.output in trunk and positions > 1:
            # The outermost module wins: a deeper one is the opening of the next stage.
            rivals = [call, ends.get(positions, call)]
            ends[positions] = min(rivals, key=lambda rival: rival.name.count("."))
    return [call.name for call in sorted(ends.values(), key=lambda call: call.output)]
