"""The form that every ONNX file of ours has."""

import onnx

from compress.errors import StageError

OPSET = 18  # the oldest that PyTorch's exporter writes


def finish(model: onnx.ModelProto) -> onnx.ModelProto:
    """Hold a graph to what every file of ours promises: standard operators, of one opset."""
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    custom = sorted({node.op_type for node in model.graph.node if node.domain})
    if custom or opsets[""] < OPSET:
        raise StageError(
            f"The model needs opset {opsets['']} and {custom}, not standard opset {OPSET}."
        )
    model.ClearField("opset_import")
    model.opset_import.append(onnx.helper.make_opsetid("", opsets[""]))
    model.graph.ClearField("value_info")
    # The exporter's own is too new for many phones.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    model.producer_name, model.producer_version = "edge-compress", ""
    onnx.checker.check_model(model)
    return model
