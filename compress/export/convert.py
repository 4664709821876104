"""Converting a network to one ONNX model that describes its own labels and preprocessing."""

import json
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import opset18, rewriter

from compress.config.fields import InputType
from compress.errors import InputError
from compress.graph.editing import Graph
from compress.graph.pixels import taking_pixels
from compress.graph.standard import OPSET, finish
from compress.networks.network import Network


def export(network: Network, input_type: InputType = "float") -> onnx.ModelProto:
    """Return the network as an ONNX model. A uint8 model normalises its own input."""
    model = _tidied(_from_graph(network) if network.graph else _from_module(network), network)
    if input_type == "uint8":
        model = taking_pixels(Graph.read(model.SerializeToString()), network.preprocess).write()
    return finish(model)


def _from_graph(network: Network) -> ir.Model:
    """Return an ONNX network's graph, with our input and output names and its input size."""
    assert network.graph
    model = ir.from_proto(network.graph.write())
    (images,), (logits,) = model.graph.inputs, model.graph.outputs
    images.name, images.shape = "images", ir.Shape(["batch", *network.example().shape[1:]])
    logits.name, logits.shape = "logits", ir.Shape(["batch", network.outputs])
    return passes.ShapeInferencePass()(model).model


def _tidied(model: ir.Model, network: Network) -> onnx.ModelProto:
    """Return the model with its global pools rewritten, and with only our metadata.

    The exporter's metadata is removed because it holds stack traces, and so local paths.
    """
    model = rewriter.rewrite(model, [_GlobalPool.rule()])
    passes.ClearMetadataAndDocStringPass()(model)
    passes.NameFixPass()(model)
    model.metadata_props.clear()
    model.metadata_props["labels"] = json.dumps(network.labels)
    model.metadata_props["preprocess"] = network.preprocess.model_dump_json()
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    return ir.to_proto(model)


def _from_module(network: Network) -> ir.Model:
    """Export a PyTorch module with a dynamic batch axis. Raise InputError if PyTorch cannot."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    translations: Any = {torch.ops.aten.adaptive_max_pool2d.default: _adaptive_max_pool}
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network.module,
                (network.example(),),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                custom_translation_table=translations,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot export {network.architecture} to ONNX: {cause}\n"
            "Its forward pass must suit torch.export: no branch on a tensor's values or batch size."
        ) from error
    assert program
    return program.model


def _adaptive_max_pool(x: Any, output_size: Sequence[int]) -> Any:
    """Translate an adaptive max pool, which PyTorch's exporter refuses if its windows are uneven.

    Along such an axis the windows are laid side by side, each padded with its own last element.
    """
    kernel = []
    for axis, size, count in zip((2, 3), x.shape[2:], output_size, strict=True):
        edges = np.arange(count + 1) * size
        starts, ends = edges[:-1] // count, -(-edges[1:] // count)
        kernel.append(int((ends - starts).max()))
        if size % count:
            positions = np.minimum(starts[:, None] + np.arange(kernel[-1]), ends[:, None] - 1)
            indices: Any = opset18.Constant(value_ints=positions.ravel().tolist())
            x = opset18.Gather(x, indices, axis=axis)
    # The indices suit even windows only. A classifier has no use for them, so they are pruned.
    return opset18.MaxPool(x, kernel_shape=kernel, strides=kernel)


class _GlobalPool(rewriter.RewriteRuleClassBase):
    """A rule that rewrites a mean over height and width as GlobalAveragePool.

    ReduceMean has no integer kernel, and breaks ONNX Runtime's blocked float layout.
    """

    def pattern(self, op: Any, x: Any, axes: Any) -> Any:
        return op.ReduceMean(x, axes, _outputs=["mean"])

    def check(self, context: Any, x: Any, axes: Any, **_: Any) -> Any:  # type: ignore[override]
        if x.shape is None or len(x.shape) != 4 or axes.const_value is None:
            return False
        return sorted(axes.const_value.numpy() % 4) == [2, 3]

    def rewrite(self, op: Any, x: ir.Value, mean: Any, **_: Any) -> Any:
        pooled = op.GlobalAveragePool(x)
        return pooled if mean.producer().attributes.get_int("keepdims", 1) else op.Flatten(pooled)
