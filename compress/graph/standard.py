"""The conventions that every exported ONNX file follows."""

import onnx

from compress.errors import StageError

OPSET = 18  # the oldest that PyTorch's exporter writes


def finish(model: onnx.ModelProto) -> onnx.ModelProto:
    """Prepare a model for writing, in place.

    Raise StageError for custom operators or an old opset. The IR version is set to the lowest that
    the opset allows, since the exporter's is too new for many phones.
    """
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    custom = sorted({node.op_type for node in model.graph.node if node.domain})
    if custom or opsets[""] < OPSET:
        needs = f"opset {opsets['']} and {custom}"
        raise StageError(f"The model needs {needs}, not standard opset {OPSET}.")
    model.ClearField("opset_import")
    model.opset_import.append(onnx.helper.make_opsetid("", opsets[""]))
    model.graph.ClearField("value_info")
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
    model.producer_name, model.producer_version = "edge-compress", ""
    onnx.checker.check_model(model)
    return model
