"""Rounding a conv's weights so that their errors cancel on real inputs.

Weights are rounded one at a time, and those still to come make up for the error, as in GPTQ
(Frantar et al., 2023). What remains on average is taken out of the bias.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

from compress.quantize.observe import Feed, observe

LEVELS = 64  # each side of zero
ROWS = 512  # patches sampled from a batch
WIDEST = 2304  # inputs a filter. Wider ones average their errors out, and would take long.
DAMPING = 0.01


@dataclass
class Moments:
    """Of the patches that each group of filters reads."""

    rows: int = 0
    total: np.ndarray | float = 0.0
    products: np.ndarray | float = 0.0

    def add(self, patches: np.ndarray) -> None:
        self.rows += patches.shape[1]
        self.total += patches.sum(1)
        self.products += patches.mT @ patches


def compensate_rounding(
    quantized: onnx.ModelProto, original: onnx.ModelProto, feeds: Iterable[Feed]
) -> None:
    """Replace the integers in the convs of `quantized`, and keep their scales."""
    floats = {tensor.name: tensor for tensor in original.graph.initializer}
    stored = {tensor.name: tensor for tensor in quantized.graph.initializer}
    maker = {name: node for node in quantized.graph.node for name in node.output}
    twins = {node.name: node for node in quantized.graph.node}
    uses = [name for node in original.graph.node for name in node.input]
    convs = [
        node
        for node in original.graph.node
        if node.op_type == "Conv"
        and len(node.input) == 3
        and all(name in floats and uses.count(name) == 1 for name in node.input[1:])
        and len(shape := floats[node.input[1]].dims) == 4
        and np.prod(shape[1:]) <= WIDEST
    ]
    if not convs:
        return
    moments = [Moments() for _ in convs]
    random = np.random.default_rng(0)
    for tensors in observe(original, sorted({conv.input[0] for conv in convs}), feeds):
        for conv, each in zip(convs, moments, strict=True):
            each.add(_patches(conv, floats[conv.input[1]].dims[2:], tensors[conv.input[0]], random))

    for conv, each in zip(convs, moments, strict=True):
        weight, bias = (numpy_helper.to_array(floats[name]) for name in conv.input[1:])
        weight_node, bias_node = (maker[name] for name in twins[conv.name].input[1:])
        scale, bias_scale = (
            numpy_helper.to_array(stored[node.input[1]]) for node in (weight_node, bias_node)
        )
        steps, shift = _round(weight.reshape(len(weight), -1) / scale.reshape(-1, 1), each)
        corrected = ((bias + shift * scale) / bias_scale).round().clip(-(2**31), 2**31 - 1)
        for node, values in (
            (weight_node, steps.reshape(weight.shape).astype(np.int8)),
            (bias_node, corrected.astype(np.int32)),
        ):
            stored[node.input[0]].CopyFrom(numpy_helper.from_array(values, node.input[0]))


def _patches(
    conv: onnx.NodeProto, kernel: Sequence[int], x: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Groups x rows x inputs."""
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in conv.attribute}
    top, left, bottom, right = given.get("pads", (0, 0, 0, 0))
    (down, across), (high, wide) = given.get("strides", (1, 1)), given.get("dilations", (1, 1))
    if top or left or bottom or right:
        x = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
    span = high * (kernel[0] - 1) + 1, wide * (kernel[1] - 1) + 1
    windows = sliding_window_view(x, span, (2, 3))[:, :, ::down, ::across, ::high, ::wide]
    grid = len(x), *windows.shape[2:4]
    images, rows, columns = np.unravel_index(random.permutation(math.prod(grid))[:ROWS], grid)
    patches = windows[images, :, rows, columns]
    return np.ascontiguousarray(
        patches.reshape(len(images), given.get("group", 1), -1).swapaxes(0, 1)
    )


def _round(weights: np.ndarray, moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Whole steps for weights given in steps, and how far each filter's mean then falls short."""
    mean = np.asarray(moments.total, np.float64) / moments.rows
    groups, inputs = mean.shape
    covariance = moments.products / moments.rows - mean[:, :, None] * mean[:, None]
    # With few rows to go by, the estimate is trusted less.
    damping = (
        (DAMPING + 0.05 * inputs / moments.rows) * np.trace(covariance, axis1=1, axis2=2) / inputs
    )
    floor = 1e-5 * np.square(mean).sum(1) + 1e-20
    factor = np.linalg.cholesky(
        covariance + (np.abs(damping) + floor)[:, None, None] * np.eye(inputs)
    )
    # Column i says how much of each later weight's error weight i can absorb.
    absorbs = (factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).mT.astype(
        np.float32, order="C"
    )

    exact = weights.reshape(groups, -1, inputs).mT.astype(np.float32, order="C")
    steps, errors = np.empty_like(exact), np.zeros_like(exact)
    for at in reversed(range(inputs)):
        owed = (absorbs[:, at : at + 1, at + 1 :] @ errors[:, at + 1 :])[:, 0]
        steps[:, at] = (exact[:, at] + owed).round().clip(-LEVELS, LEVELS)
        errors[:, at] = exact[:, at] - steps[:, at]
    return steps.mT.reshape(weights.shape), (mean[:, None] @ errors).reshape(-1)
