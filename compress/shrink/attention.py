"""Finding attention heads, which are pruned as groups in which each channel is a whole head."""

from collections.abc import Callable, Iterator

import torch

from compress.networks.network import Network
from compress.networks.trace import Operation, trace
from compress.shrink.group import Axis, Group

# Attention modules keep their sizes in plain attributes, under names such as these.
COUNTS = "num_heads", "num_attention_heads", "n_heads", "n_head", "heads"
WIDTHS = "attn_dim", "all_head_size", "inner_dim"


def head_groups(network: Network) -> Iterator[Group]:
    """Yield a group for each attention layer whose heads can be traced to its projections.

    The writers are the query, key and value projections, and the reader is the output projection.
    """
    operations = trace(network.module, network.example()).operations
    for op in operations.values():
        if op.kind not in ("scaled_dot_product_attention", "softmax") or len(op.shape) != 4:
            continue
        heads = op.shape[1]
        readers = _nearest_layers([op], lambda each: each.users)
        if len(readers) != 1:
            continue
        before = [operations[step] for step in readers[0].inputs]
        writers = _nearest_layers(before, lambda each: [operations[at] for at in each.inputs])
        width = before[0].shape[-1]
        if writers and not width % heads and all(not each.shape[-1] % width for each in writers):
            group = Group(str(writers[0].owner), heads, unit=width // heads)
            group.inputs[str(readers[0].owner)] = _by_head(width, width, heads)
            for writer in writers:
                group.outputs[str(writer.owner)] = _by_head(writer.shape[-1], width, heads)
            parent = group.name.rpartition(".")[0]
            module = network.module.get_submodule(parent)
            for names, size in (COUNTS, heads), (WIDTHS, width):
                found = (name for name in names if getattr(module, name, None) == size)
                group.sizes |= {f"{parent}.{name}": size // heads for name in found}
            yield group


def _by_head(size: int, width: int, heads: int) -> Axis:
    """Return an axis of `size` features, in which each run of `width` is split into `heads`."""
    positions = torch.arange(size)
    return Axis(size, positions, positions % width // (width // heads))


def _nearest_layers(
    start: list[Operation], onward: Callable[[Operation], list[Operation]]
) -> list[Operation]:
    """Return the first linear layers that are reached from `start` by following `onward`."""
    found, seen, pending = [], set(), list(start)
    while pending:
        if (op := pending.pop()).step not in seen:
            seen.add(op.step)
            if op.kind == "linear" and op.owner:
                found.append(op)
            else:
                pending += onward(op)
    return sorted(found, key=lambda op: op.step)
