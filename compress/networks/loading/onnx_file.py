"""Reading a float ONNX classifier, and converting it to the conventions of our own exports."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, version_converter

from compress.errors import InputError, some
from compress.graph.editing import Graph, Node
from compress.graph.observe import activation_shapes
from compress.graph.optimise import optimised
from compress.graph.pixels import taking_floats
from compress.graph.session import open_session
from compress.graph.standard import OPSET


def read_onnx(file: Path) -> tuple[Graph, dict[str, str]]:
    """Return the file's graph and metadata. Raise InputError if it is not a float classifier.

    The graph takes a float NCHW batch of any size, and gives one row for each image.
    """
    session = open_session(file)
    inputs, outputs = session.get_inputs(), session.get_outputs()
    if len(inputs) != 1 or len(outputs) != 1 or len(inputs[0].shape) != 4:
        raise InputError(
            f"{file} takes {some(f'{x.name} {x.shape}' for x in inputs)} and gives "
            f"{some(y.name for y in outputs)}. Export it with one batch of images in, and one "
            "tensor of logits out."
        )
    graph = Graph.read(_simplified(file))
    if graph.shell.graph.input[0].type.tensor_type.elem_type != TensorProto.FLOAT:
        raise InputError(f"{file} takes {inputs[0].type}. Export it in float32.")
    if len(outputs[0].shape) > 2 and set(outputs[0].shape[2:]) == {1}:
        _flatten_output(graph)
    batch = inputs[0].shape[0]
    _standardise_input(graph, batch if isinstance(batch, int) else 1)
    _make_padding_explicit(graph, file)
    return graph, session.get_modelmeta().custom_metadata_map


def _flatten_output(graph: Graph) -> None:
    """Flatten an output of batch x classes x 1 x 1 to batch x classes."""
    graph.producers()[graph.output].outputs[0] = "/scores"
    graph.nodes.append(Node("Flatten", ["/scores"], [graph.output]))
    del graph.shell.graph.output[0].type.tensor_type.shape.dim[2:]


def _simplified(file: Path) -> bytes:
    """Return the model with its constants and norms folded, at our opset or a later one.

    Raise InputError if it is quantized, or has control flow or custom operators.
    """
    model = onnx.load(file)
    for node in model.graph.node:
        if node.op_type.startswith(("QLinear", "Quantize", "Dequantize", "DynamicQuantize")):
            raise InputError(f"{file} is already quantized. Name the float file that it came from.")
        if node.domain or node.op_type in ("If", "Loop", "Scan"):
            raise InputError(
                f"{file} holds the operator {node.op_type}, which is not a plain, standard one. "
                "Export it without control flow or custom operators."
            )
    stored = {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in stored]:
        model.graph.input.remove(value)  # Old exporters list weights as inputs.
    model.ir_version = max(model.ir_version, 4)
    if next(entry.version for entry in model.opset_import if not entry.domain) < OPSET:
        try:
            model = version_converter.convert_version(model, OPSET)
        except (RuntimeError, version_converter.ConvertError) as error:
            raise InputError(f"{file} cannot be brought to opset {OPSET}. Export it so.") from error
    model = taking_floats(Graph.read(model.SerializeToString())).write()
    _make_batch_dynamic(model)
    return optimised(model.SerializeToString(), portable=True).SerializeToString()


def _make_batch_dynamic(model: onnx.ModelProto) -> None:
    """Make the batch axis dynamic. Call this before folding, which would fix the batch size."""
    model.graph.ClearField("value_info")
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim[:1]:
            axis.dim_param = "batch"


def _standardise_input(graph: Graph, traced_batch: int) -> None:
    """Make the graph take NCHW input, and remove the traced batch size from its Reshapes."""
    _, *shape = graph.input_shape
    if shape[0] not in (1, 3) and shape[2] in (1, 3):  # channels last, as TensorFlow exports it
        inner, shape = graph.input, [shape[2], *shape[:2]]
        graph.nodes.insert(0, Node("Transpose", ["/nchw"], [inner], {"perm": [0, 2, 3, 1]}))
        dims = ["batch", *(size or None for size in shape)]
        nchw = helper.make_tensor_value_info("/nchw", TensorProto.FLOAT, dims)
        graph.shell.graph.input[0].CopyFrom(nchw)
    # A file traced on one batch size reshapes to that size. A 0 there copies the batch size.
    graph.unshare({"Reshape"})
    for node in graph.nodes:
        target = graph.constants.get(node.inputs[1]) if node.op == "Reshape" else None
        if target is not None and target[:1] == traced_batch:
            graph.store(node.inputs[1], [0, *target[1:]], np.int64)
            node.attributes.pop("allowzero", None)


def _make_padding_explicit(graph: Graph, file: Path) -> None:
    """Replace TensorFlow's SAME padding by explicit `pads`, which needs a fixed input size."""
    modes = {node: node.attributes.pop("auto_pad", b"") for node in graph.nodes}
    if not (same := [node for node in graph.nodes if modes[node].startswith(b"SAME")]):
        return
    if not all(size := graph.input_shape[1:]):
        raise InputError(f"{file} pads by its input's size, which it leaves free. Export it fixed.")
    padded = graph.copy()
    for node, copied in zip(graph.nodes, padded.nodes, strict=True):
        if node in same:
            copied.attributes.pop("pads", None)
            copied.attributes["auto_pad"] = modes[node]
    shapes = activation_shapes(padded, lambda: [np.zeros((1, *size), np.float32)])
    for node in same:
        attrs = node.attributes
        kernel = np.array(attrs.get("kernel_shape") or graph.constants[node.inputs[1]].shape[2:])
        before, after = (np.array(shapes[name][2:]) for name in (node.inputs[0], node.output))
        extent = (
            (after - 1) * attrs.get("strides", 1) + (kernel - 1) * attrs.get("dilations", 1) + 1
        )
        total = (extent - before).clip(0)
        first = total // 2 if modes[node] == b"SAME_UPPER" else total - total // 2
        attrs["pads"] = [*first.tolist(), *(total - first).tolist()]
