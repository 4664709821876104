"""Static int8: weights and activations, on ONNX Runtime's quantizer."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from compress.export.graph import finish
from compress.quantize.equalise import equalise
from compress.quantize.observe import Feed
from compress.quantize.rounding import compensate_rounding

# Operators with an integer kernel, and those that pass integers through.
OPERATORS = [
    *("Conv", "Gemm", "MatMul", "Add", "Mul", "Concat", "Sigmoid", "AveragePool"),
    *("GlobalAveragePool", "MaxPool", "Relu", "Clip", "Reshape"),
]


def quantize_static(float_model: bytes, calibration: Callable[[], Iterable[Feed]]) -> bytes:
    """`calibration` starts a new pass over the images at each call."""
    model = onnx.load_from_string(float_model)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    equalise(model, calibration())
    add_pre_process_metadata(model)  # The exporter has already folded and fused what it asks for.
    with TemporaryDirectory() as folder:
        output = Path(folder, "int8.onnx")
        quantization.quantize_static(
            deepcopy(model),  # It moves the weights of the model that it is given to disk.
            output,
            _Reader(calibration()),
            op_types_to_quantize=OPERATORS,
            nodes_to_exclude=_before_first_layer(model),
            per_channel=True,
            # Signed activations do not fuse round a skip connection on x86.
            activation_type=quantization.QuantType.QUInt8,
            # Without VNNI, x86 sums two uint8 x int8 products in 16 bits. 2 x 255 x 64 fits.
            reduce_range=True,
        )
        quantized = onnx.load(output)
    compensate_rounding(quantized, model, calibration())
    onnx.helper.set_model_props(quantized, metadata)
    return finish(quantized).SerializeToString()


def _before_first_layer(model: onnx.ModelProto) -> list[str]:
    """The normalisation of a uint8 input, which would be rounded three times over."""
    nodes = takewhile(lambda node: node.op_type not in ("Conv", "Gemm", "MatMul"), model.graph.node)
    return [node.name for node in nodes]


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)
