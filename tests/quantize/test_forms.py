from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper, parser

from compress.export.runtime import Classifier, open_session
from compress.quantize import static
from compress.quantize.equalise import equalise
from compress.quantize.observe import observe
from compress.quantize.stage import convert
from compress.quantize.static import quantize_static


def conv_model(weight, bias):
    model = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 18]>
        conv (float[n, {weight.shape[1]}, 4, 4] x) => (float[n, {len(weight)}, 4, 4] y)
        {{ y = Conv(x, w, b) }}"""
    )
    for name, values in (("w", weight), ("b", bias)):
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return model.SerializeToString()


def fused_operators(model, folder):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "fused.onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    ort.InferenceSession(model, options)
    return Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def constants(model, name):
    """The constant operands of the node that makes `name`."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    node = next(node for node in model.graph.node if name in node.output)
    return [stored[operand] for operand in node.input if operand in stored]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_worst_case_matches_an_exact_int32_reference(tmp_path, sign):
    weight = np.random.default_rng(0).uniform(0.5, 1, (16, 16, 1, 1)) * sign
    weight[0] = sign
    x = np.random.default_rng(1).integers(0, 256, (2, 16, 4, 4)).astype(np.float32)
    x[0] = 255
    quantized = quantize_static(conv_model(weight, np.zeros(16)), lambda: [{"x": x}])
    assert fused_operators(quantized, tmp_path)["QLinearConv"] == 1

    model = onnx.load_from_string(quantized)
    conv = next(node for node in model.graph.node if node.op_type == "Conv")
    (x_scale, x_zero), (y_scale, y_zero) = constants(model, conv.input[0]), constants(model, "y")
    integers, w_scale, *_ = constants(model, conv.input[1])
    # This bound holds on any CPU: the largest sum of two products fits 16 bits.
    assert 2 * 255 * np.abs(integers.astype(int)).max() <= 32767
    assert (x_scale, x_zero, x_zero.dtype) == (1, 0, np.uint8)
    sums = np.einsum("nchw,oc->nohw", x.astype(np.int32), integers[..., 0, 0].astype(np.int32))
    expected = np.round(sums * w_scale[:, None, None] / y_scale).clip(
        -int(y_zero), 255 - int(y_zero)
    )
    actual = np.round(open_session(quantized).run(None, {"x": x})[0] / y_scale)
    assert np.abs(actual - expected).max() <= 1  # a tie in the last rounding


def test_a_nearly_dead_filter_keeps_its_bias():
    weight, x = np.ones((2, 4, 1, 1)), np.random.default_rng(0).random((1, 4, 4, 4), np.float32)
    weight[1] = 1e-9
    quantized = quantize_static(conv_model(weight, np.array([0, 5])), lambda: [{"x": x}])
    assert np.allclose(open_session(quantized).run(None, {"x": x})[0][0, 1], 5, atol=0.05)


def test_every_calibration_batch_counts():
    batches = [{"x": np.full((1, 4, 4, 4), scale, np.float32)} for scale in (100, 1, 1, 1, 1)]
    quantized = quantize_static(conv_model(np.ones((2, 4, 1, 1)), np.zeros(2)), lambda: batches)
    assert np.allclose(open_session(quantized).run(None, batches[0])[0], 400, rtol=0.01)


def test_a_network_with_skips_runs_wholly_in_integers(teacher_folder, data, tmp_path):
    original = (teacher_folder / "model.onnx").read_bytes()
    quantized = convert(original, "int8", data.train.sample(64).files)
    operators = fused_operators(quantized, tmp_path)
    assert (operators["QLinearConv"], operators["QLinearAdd"], operators["QuantizeLinear"]) == (
        6,
        2,
        1,
    )
    assert not operators.keys() & {"Conv", "FusedConv", "Gemm", "GlobalAveragePool", "ReduceMean"}
    before, after = (Classifier(model).logits(data.val.files) for model in (original, quantized))
    assert np.abs(after - before).max() < 0.1 * np.abs(before).max()


def test_int8_weights_load_as_the_float_graph(teacher_folder, data, tmp_path):
    original = (teacher_folder / "model.onnx").read_bytes()
    quantized = convert(original, "int8-weights", [])
    assert fused_operators(quantized, tmp_path) == fused_operators(original, tmp_path)
    assert len(quantized) < 0.3 * len(original)
    before, after = (Classifier(model).logits(data.val.files) for model in (original, quantized))
    assert np.abs(after - before).max() < 0.02 * np.abs(before).max()


def test_equalising_changes_nothing_in_float_and_evens_out_the_channels(teacher_folder, data):
    model = onnx.load(teacher_folder / "model.onnx")
    reader = Classifier(model.SerializeToString())
    feed = reader.feed(reader.preprocess.read(data.train.sample(32).files))
    names = [node.output[0] for node in model.graph.node if node.op_type == "Relu"]

    def unevenness():
        spans = (values.max((0, 2, 3)) for values in next(observe(model, names, [feed])).values())
        return np.array([np.log(span[span > 0]).std() for span in spans])

    before = unevenness()
    equalise(model, [feed])
    # Inside a block, a dense conv reads the tensor, and takes half of the unevenness upon itself.
    assert unevenness()[[1, 4]] == pytest.approx(before[[1, 4]] / 2, rel=0.01)
    after = open_session(model.SerializeToString()).run(None, feed)[0]
    assert np.allclose(after, reader.session.run(None, feed)[0], atol=1e-4)


def test_rounding_errors_cancel_on_correlated_inputs(monkeypatch):
    random = np.random.default_rng(0)
    weight = random.normal(size=(8, 64, 1, 1))
    mixing = random.normal(size=(4, 64))
    # The filters all but ignore what the inputs have in common, so rounding errors stand out.
    weight[..., 0, 0] -= 0.95 * weight[..., 0, 0] @ np.linalg.pinv(mixing) @ mixing
    seen, unseen = np.einsum("snkhw,kc->snchw", random.random((2, 32, 4, 4, 4)), mixing).astype("f")
    original = conv_model(weight, np.zeros(8))

    def error():
        model = onnx.load_from_string(quantize_static(original, lambda: [{"x": seen}]))
        conv = next(node for node in model.graph.node if node.op_type == "Conv")
        (steps, scale, _), (bias, bias_scale, _) = (
            constants(model, name) for name in conv.input[1:]
        )
        rounded = conv_model(steps * scale[:, None, None, None], bias * bias_scale)
        exact, near = (
            open_session(each).run(None, {"x": unseen})[0] for each in (original, rounded)
        )
        return np.square(near - exact).mean()

    compensated = error()
    monkeypatch.setattr(static, "compensate_rounding", lambda *args: None)
    assert compensated < error() / 5
