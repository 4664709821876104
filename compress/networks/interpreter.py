"""Running an ONNX graph in PyTorch, so that gradients can flow through the exported model."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch import Tensor, nn
from torch.nn import functional as F

from compress.errors import StageError
from compress.graph.editing import Graph, Node

Visit = Callable[[str, Tensor], None]
# These operators only rearrange the values of their first input.
REARRANGING = {"Slice", "Gather", "Split", "Squeeze", "Unsqueeze", "Expand", "Tile", "Pad"}
REARRANGING |= {"SpaceToDepth", "DepthToSpace", "GatherND", "GatherElements"}


class Interpreter(nn.Module):
    """A module that runs an ONNX graph, one node at a time, with differentiable operators."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self._stored = {name: torch.tensor(values) for name, values in graph.constants.items()}
        self._last_use = {name: node for node in graph.nodes for name in node.inputs}

    def constants(self) -> dict[str, Tensor]:
        """Return the graph's constant tensors by name. A subclass may substitute trainable ones."""
        return dict(self._stored)

    def forward(self, images: Tensor, visit: Visit | None = None) -> Tensor:
        """Return the graph's output. Call `visit` with the name and value of each new tensor."""
        values = self.constants() | {self.graph.input: images}
        for node in self.graph.nodes:
            results = self._run(node, [values[name] if name else None for name in node.inputs])
            for name in node.inputs:
                if self._last_use[name] is node:
                    values.pop(name, None)
            for name, result in zip(node.outputs, results, strict=False):
                values[name] = result
                if visit:
                    visit(name, result)
        return values[self.graph.output]

    def _run(self, node: Node, operands: list[Any]) -> list[Tensor]:
        """Return a node's outputs. Raise StageError if a gradient is needed and none is known.

        An operator that is not in OPERATORS takes its values from ONNX's reference implementation,
        and has a gradient attached afterwards.
        """
        carries_data = any(each is not None and each.is_floating_point() for each in operands)
        if node.op in OPERATORS and carries_data:
            return [OPERATORS[node.op](*operands, **node.attributes)]
        x = operands[0] if operands else None
        if node.op == "Shape":
            return self._reference(node, [torch.empty(operands[0].shape)])
        results = self._reference(node, operands)
        if x is None or not x.requires_grad:
            return results
        if node.op in REARRANGING:
            # Running the operator on indices shows where each value went. Index 0 is padding.
            positions = torch.arange(1, x.numel() + 1, dtype=torch.float64).view(x.shape)
            rest = [operands[1], None, *operands[3:]] if node.op == "Pad" else operands[1:]
            slopes = F.pad((x - x.detach()).flatten(), (1, 0))
            moved = self._reference(node, [positions, *rest])
            return [y + slopes[at.long()] for y, at in zip(results, moved, strict=True)]
        if results[0].shape != x.shape:
            raise StageError(f"there is no gradient for its {node.op} operator")
        return [results[0] + (x - x.detach())]  # An unknown activation is taken to have slope 1.

    def _reference(self, node: Node, operands: list[Any]) -> list[Tensor]:
        """Run a node in ONNX's reference implementation, which is slow and has no gradients."""
        names = [f"x{at}" if each is not None else "" for at, each in enumerate(operands)]
        feed = {n: each.detach().numpy() for n, each in zip(names, operands, strict=True) if n}
        proto = helper.make_node(node.op, names, node.outputs, **node.attributes)
        results = ReferenceEvaluator(proto, opsets={"": self.graph.opset}).run(None, feed)
        return [torch.from_numpy(np.array(result)) for result in results]


def rounded(x: Tensor) -> Tensor:
    """Round `x` in place, hidden from autograd, which gives a straight-through gradient."""
    x.data.round_()
    return x


def _padded(x: Tensor, pads: Any, value: float = 0) -> tuple[Tensor, Any]:
    """Return the input and the padding to give to a PyTorch layer, for ONNX's `pads`.

    PyTorch's layers only pad symmetrically, so asymmetric padding is applied to the input here.
    """
    before, after = np.split(np.array(pads or [0] * 2 * (x.ndim - 2)), 2)
    if (before == after).all():
        return x, before.tolist()
    return F.pad(x, np.stack([before, after], 1)[::-1].flatten().tolist(), value=value), 0


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **attrs: Any) -> Tensor:
    x, padding = _padded(x, attrs.get("pads"))
    strides, dilations = attrs.get("strides", 1), attrs.get("dilations", 1)
    conv = getattr(F, f"conv{x.ndim - 2}d")
    return conv(x, weight, bias, strides, padding, dilations, attrs.get("group", 1))


def _max_pool(x: Tensor, kernel_shape: list[int], **attrs: Any) -> Tensor:
    x, padding = _padded(x, attrs.get("pads"), -torch.inf)
    strides, dilations = attrs.get("strides", 1), attrs.get("dilations", 1)
    return F.max_pool2d(x, kernel_shape, strides, padding, dilations, bool(attrs.get("ceil_mode")))


def _average_pool(x: Tensor, kernel_shape: list[int], **attrs: Any) -> Tensor:
    def pooled(values: Tensor) -> Tensor:
        values, padding = _padded(values, attrs.get("pads"))
        ceil = bool(attrs.get("ceil_mode"))
        return F.avg_pool2d(values, kernel_shape, attrs.get("strides", 1), padding, ceil)

    return pooled(x) / (1 if attrs.get("count_include_pad") else pooled(torch.ones_like(x[:1, :1])))


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **attrs: Any) -> Tensor:
    product = (a.T if attrs.get("transA") else a) @ (b.T if attrs.get("transB") else b)
    return attrs.get("alpha", 1) * product + (0 if c is None else attrs.get("beta", 1) * c)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Wrap a PyTorch reduction so that it takes the arguments of an ONNX Reduce operator."""

    def operator(x: Tensor, axes: Tensor | None = None, keepdims: int = 1, **_: Any) -> Tensor:
        return function(x, dim=None if axes is None else axes.tolist(), keepdim=bool(keepdims))

    return operator


def _quantize(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Quantize `x` without adding the zero point, which `_dequantize` would only subtract."""
    return rounded((x / scale).clamp(-int(zero), 255 - int(zero)))


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1) -> Tensor:
    return x * (scale.view(-1, *[1] * (x.ndim - 1 - axis)) if scale.ndim else scale)


OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "AveragePool": _average_pool,
    "BatchNormalization": lambda x, weight, bias, mean, variance, epsilon=1e-5, **_: F.batch_norm(
        x, mean, variance, weight, bias, eps=epsilon
    ),
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "DequantizeLinear": _dequantize,
    "Div": torch.div,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean([*range(2, x.ndim)], keepdim=True),
    "GlobalMaxPool": lambda x: x.amax([*range(2, x.ndim)], keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "LayerNormalization": lambda x, weight, bias=None, epsilon=1e-5, **_: F.layer_norm(
        x, weight.shape, weight, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "Log": torch.log,
    "MatMul": torch.matmul,
    "MaxPool": _max_pool,
    "Mul": torch.mul,
    "Pow": torch.pow,
    "QuantizeLinear": _quantize,
    "ReduceL2": _reduce(torch.linalg.vector_norm),
    "ReduceMax": _reduce(torch.amax),
    "ReduceMean": _reduce(torch.mean),
    "ReduceSum": _reduce(torch.sum),
    "Relu": torch.relu,
    "Reshape": _reshape,
    "Sigmoid": torch.sigmoid,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm=None: x.permute(perm or [*reversed(range(x.ndim))]),
    "Where": torch.where,
}
