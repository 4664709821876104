"""ONNX Runtime's quantizer and NNCF, each with the settings that suit it best on x86."""

from pathlib import Path
from tempfile import TemporaryDirectory

import nncf
import numpy as np
import onnx
from nncf.quantization.advanced_parameters import AdvancedQuantizationParameters, OverflowFix
from onnxruntime import quantization


def feeds(model: onnx.ModelProto, images: np.ndarray) -> list[dict[str, np.ndarray]]:
    return [{model.graph.input[0].name: image[None]} for image in images]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, model: onnx.ModelProto, images: np.ndarray) -> None:
        self.feeds = iter(feeds(model, images))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def with_onnxruntime(model: onnx.ModelProto, images: np.ndarray) -> onnx.ModelProto:
    """Quantize to uint8 activations and per-channel 7-bit weights. The defaults do far worse."""
    with TemporaryDirectory() as folder:
        given, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, given)
        quantization.quantize_static(
            given,
            result,
            Reader(model, images),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(result)


def with_nncf(model: onnx.ModelProto, images: np.ndarray) -> onnx.ModelProto:
    return nncf.quantize(
        model,
        nncf.Dataset(feeds(model, images)),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=len(images),
        advanced_parameters=AdvancedQuantizationParameters(overflow_fix=OverflowFix.ENABLE),
    )


QUANTIZERS = {"ort-int8": with_onnxruntime, "nncf-int8": with_nncf}
