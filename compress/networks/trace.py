"""Tracing the tensor operations of an unmodified module, in the order that they run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

INPUT = 0  # the step of the network's input


@dataclass(frozen=True)
class Invocation:
    """One call of a torch function, with its arguments and result."""

    step: int  # counted from 1; the same in every forward pass
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


class Tap(TorchFunctionMode):
    """A context in which `visit` is called after every torch function that returns tensors."""

    def __init__(self, visit: Callable[[Invocation], None]) -> None:
        super().__init__()
        self.visit = visit
        self.steps = INPUT

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if any(True for _ in tensors_in(result)):
            self.steps += 1
            self.visit(Invocation(self.steps, function, args, kwargs or {}, result))
        return result


@contextmanager
def hooked(
    module: nn.Module, names: Iterable[str], hook: Callable[..., Any], before: bool = False
) -> Iterator[None]:
    """Attach `hook` to the named submodules for the duration of the context.

    The hook receives the submodule's name before its usual arguments. It is a forward hook, or a
    forward pre-hook if `before` is set.
    """
    with ExitStack() as hooks:
        for name in names:
            part = module.get_submodule(name)
            register = part.register_forward_pre_hook if before else part.register_forward_hook
            hooks.enter_context(register(partial(hook, name)))
        yield


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield every tensor in a value that may nest lists, tuples and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


@dataclass
class Operation:
    """One operation on data that came from the input."""

    step: int
    kind: str  # such as conv2d or add, whether in place or not
    inputs: list[int]  # the steps that made its operands
    shape: tuple[int, ...]
    owner: str | None  # the module whose weights it read
    users: list["Operation"] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Call:
    """One call of a module that maps a tensor to a tensor."""

    name: str
    input: int
    output: int
    first: int  # the first step that ran inside it


@dataclass
class Trace:
    """The operations and module calls of one forward pass."""

    operations: dict[int, Operation]
    calls: list[Call]  # in the order that they returned, so inner before outer
    output: Any
    parameters: int  # how many were read: heads that only run in training do not count


def trace(module: nn.Module, example: Tensor) -> Trace:
    """Run the module on `example`, and record every operation that depends on the input."""
    owners = {
        id(tensor): name
        for name, part in module.named_modules()
        for tensor in (*part.parameters(recurse=False), *part.buffers(recurse=False))
    }
    operations = {INPUT: Operation(INPUT, "input", [], tuple(example.shape), None)}
    made_by = {id(example): INPUT}
    alive = []  # Results are held here, because a freed tensor's id could be reused.
    sizes: dict[int, int] = {}
    calls: list[Call] = []
    entered: list[tuple[int | None, int]] = []

    def record(call: Invocation) -> None:
        operands = list(tensors_in([call.args, call.kwargs]))
        results = list(tensors_in(call.result))
        sizes.update({id(t): t.numel() for t in operands if isinstance(t, nn.Parameter)})
        inputs = [made_by[id(tensor)] for tensor in operands if id(tensor) in made_by]
        kind = getattr(call.function, "__name__", "").strip("_").replace("iadd", "add")
        may_be_no_op = kind.startswith(("dropout", "contiguous"))
        if not inputs or (may_be_no_op and call.result is operands[0]):
            return
        owner = next((owners[id(t)] for t in operands if id(t) in owners), None)
        operations[call.step] = Operation(call.step, kind, inputs, tuple(results[0].shape), owner)
        for step in inputs:
            operations[step].users.append(operations[call.step])
        made_by.update({id(tensor): call.step for tensor in results})
        alive.extend(results)

    tap = Tap(record)
    names = [name for name, _ in module.named_modules()]

    def enter(name: str, part: nn.Module, args: tuple[Any, ...]) -> None:
        entered.append((made_by.get(id(args[0])) if args else None, tap.steps + 1))

    def leave(name: str, part: nn.Module, args: Any, output: Any) -> None:
        source, first = entered.pop()
        if source is not None and id(output) in made_by:
            calls.append(Call(name, source, made_by[id(output)], first))

    entering, leaving = hooked(module, names, enter, before=True), hooked(module, names, leave)
    with entering, leaving, torch.no_grad(), tap:
        output = module(example)
    return Trace(operations, calls, output, sum(sizes.values()))
