"""From a network to one self-describing ONNX model."""

import json
import logging
import warnings
from typing import Any

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import rewriter
from torch import Tensor, nn

from compress.data.preprocess import Preprocess
from compress.errors import InputError, StageError
from compress.networks.network import Network
from compress.recipe import InputForm

OPSET = 18  # the oldest that PyTorch's exporter writes
IR_VERSION = 8  # the oldest that has this opset; the exporter's own is too new for many phones


def export(network: Network, input_form: InputForm = "float") -> onnx.ModelProto:
    module, example = network.module, network.example()
    if input_form == "uint8":
        module = nn.Sequential(_Normalise(network.preprocess), module).eval()
        example = torch.zeros(example.permute(0, 2, 3, 1).shape, dtype=torch.uint8)
    model = _convert(module, example, network.architecture)
    model = rewriter.rewrite(model, [_GlobalPool.rule()])
    # Node metadata holds stack traces, and so the paths of this machine.
    passes.ClearMetadataAndDocStringPass()(model)
    passes.NameFixPass()(model)
    model.metadata_props.clear()
    model.metadata_props["labels"] = json.dumps(network.labels)
    model.metadata_props["preprocess"] = network.preprocess.model_dump_json()
    for value in (*model.graph.inputs, *model.graph.outputs, *model.graph.initializers.values()):
        value.metadata_props.clear()
    return finish(ir.to_proto(model))


def finish(model: onnx.ModelProto) -> onnx.ModelProto:
    """Hold a graph to what every file of ours promises: standard operators, of one opset."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    custom = sorted({node.op_type for node in model.graph.node if node.domain})
    if custom or opsets[""] != OPSET:
        raise StageError(
            f"The model needs opset {opsets['']} and {custom}, not standard opset {OPSET}."
        )
    model.ClearField("opset_import")
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    model.graph.ClearField("value_info")
    model.ir_version = IR_VERSION
    model.producer_name, model.producer_version = "edge-compress", ""
    onnx.checker.check_model(model)
    return model


class _Normalise(nn.Module):
    def __init__(self, preprocess: Preprocess) -> None:
        super().__init__()
        scale, shift = (torch.from_numpy(part)[:, None, None] for part in preprocess.affine())
        self.scale, self.shift = nn.Buffer(scale), nn.Buffer(shift)

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.permute(0, 3, 1, 2).contiguous().float() * self.scale + self.shift


def _convert(module: nn.Module, example: Tensor, name: str) -> ir.Model:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (example,),
                input_names=["images"],
                output_names=["logits"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot export {name} to ONNX: {cause}\n"
            "Its forward pass must suit torch.export: no branch on a tensor's values or batch size."
        ) from error
    assert program
    return program.model


class _GlobalPool(rewriter.RewriteRuleClassBase):
    """ReduceMean has no integer kernel, and breaks ONNX Runtime's blocked float layout."""

    def pattern(self, op: Any, x: Any, axes: Any) -> Any:
        return op.ReduceMean(x, axes, _outputs=["mean"])

    def check(self, context: Any, x: Any, axes: Any, **_: Any) -> Any:  # type: ignore[override]
        is_map = x.shape is not None and len(x.shape) == 4
        return (
            is_map
            and axes.const_value is not None
            and sorted(axes.const_value.numpy() % 4) == [2, 3]
        )

    def rewrite(self, op: Any, x: ir.Value, mean: Any, **_: Any) -> Any:
        pooled = op.GlobalAveragePool(x)
        return pooled if mean.producer().attributes.get_int("keepdims", 1) else op.Flatten(pooled)
