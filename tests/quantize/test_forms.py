import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import timm
import torch
from onnx import numpy_helper, parser
from support import TASK, network_of, tiny

from compress.export.classifier import Classifier
from compress.export.convert import export
from compress.graph.editing import Graph
from compress.graph.observe import in_small_batches, observe
from compress.graph.session import open_session
from compress.quantize import calibrated, rounding
from compress.quantize.calibrated import Calibrated, quantize_weights
from compress.quantize.converter import Converter
from compress.quantize.finetune import Simulated, fine_tune
from compress.quantize.kernels import operator_counts
from compress.runtime.clock import Clock


def conv_graph(weight, bias, groups=1):
    model = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 18]>
        conv (float[n, {weight.shape[1] * groups}, 4, 4] x) => (float[n, {len(weight)}, 4, 4] y)
        {{ y = Conv<group={groups}>(x, w, b) }}"""
    )
    for name, values in (("w", weight), ("b", bias)):
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    return Graph.read(model.SerializeToString())


def in_integers(graph, *batches):
    found = Calibrated(graph, lambda: batches, TASK)
    return found.write(found.mixer.integers(0))


def run(graph, x):
    return open_session(graph.write().SerializeToString()).run(None, {graph.input: x})[0]


def operands(graph, name):
    """The constants of the node that makes `name`."""
    return [graph.constants[n] for n in graph.producers()[name].inputs if n in graph.constants]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("shape", "groups"), [((16, 16, 1, 1), 1), ((16, 1, 3, 3), 16)])
def test_the_worst_case_matches_exact_arithmetic(sign, shape, groups):
    weight = np.random.default_rng(0).uniform(0.5, 1, shape) * sign
    weight[0] = sign
    x = np.random.default_rng(1).integers(0, 256, (2, 16, 4, 4)).astype(np.float32)
    x[0] = 255
    graph = conv_graph(weight, np.zeros(16), groups)
    graph.nodes[0].attributes["pads"] = [shape[2] // 2] * 4
    graph = in_integers(graph, x)
    assert operator_counts(graph.write().SerializeToString())["integer"] == {"QLinearConv": 1}

    conv = next(node for node in graph.nodes if node.op == "Conv")
    if groups == 1:  # This bound holds on any CPU: the largest sum of two products fits 16 bits.
        assert 2 * 255 * np.abs(operands(graph, conv.inputs[1])[0].astype(int)).max() <= 32767
    exact = Simulated(graph)(torch.from_numpy(x)).detach().numpy()
    assert np.abs(run(graph, x) - exact).max() <= 1.01 * operands(graph, "y")[0]  # a tie


def test_a_nearly_dead_filter_keeps_its_bias():
    weight, x = np.ones((2, 4, 1, 1)), np.random.default_rng(0).random((2, 4, 4, 4), np.float32)
    weight[1] = 1e-9
    assert np.allclose(run(in_integers(conv_graph(weight, np.array([0, 5])), x), x)[0, 1], 5, 0.02)


def test_every_calibration_batch_counts():
    batches = [np.full((1, 4, 4, 4), scale, np.float32) for scale in (100, 1, 1, 1, 1)]
    weight = np.array([1, 1.001]).repeat(4).reshape(2, 4, 1, 1)
    graph = in_integers(conv_graph(weight, np.zeros(2)), *batches)
    assert np.allclose(run(graph, batches[0]), 400, rtol=0.01)


@pytest.fixture(scope="module")
def converter(teacher_folder, data):
    model = (teacher_folder / "model.onnx").read_bytes()
    return Converter(model, data.train.sample(64).files, data.val.files, 0.5, 0)


def test_a_network_with_skips_runs_wholly_in_integers(converter, data):
    quantized = converter.convert("int8").model
    assert operator_counts(quantized) == {
        "integer": {"QLinearConv": 6, "QLinearAdd": 2, "QLinearGlobalAveragePool": 1, "QGemm": 1},
        "float": {},
        "conversion": {"QuantizeLinear": 1},
    }
    before, after = (Classifier(m).logits(data.val.files) for m in (converter.model, quantized))
    assert np.abs(after - before).max() < 0.05 * np.abs(before).max()


def test_int8_weights_load_as_the_float_graph(converter, data):
    original, quantized = converter.model, converter.convert("int8-weights").model
    assert operator_counts(quantized) == operator_counts(original)
    assert len(quantized) < 0.3 * len(original)
    before, after = (Classifier(model).logits(data.val.files) for model in (original, quantized))
    assert np.abs(after - before).max() < 0.01 * np.abs(before).max()


@pytest.fixture(
    scope="module", params=["tf_mobilenetv3_small_075", "test_efficientnet", "test_vit"]
)
def library(request):
    """A calibrated graph with gates or attention, and unseen images."""
    torch.manual_seed(0)
    sizes = {"img_size": 32} if "vit" in request.param else {}
    module = timm.create_model(request.param, num_classes=3, **sizes)
    if hasattr(module, "blocks") and "mobilenet" in request.param:
        module.blocks = module.blocks[:3]
        module.conv_head = torch.nn.Conv2d(32, 1024, 1)
    graph = Graph.read(export(network_of(module, 32)).SerializeToString())
    seen, unseen = np.random.default_rng(0).standard_normal((2, 32, 3, 32, 32), np.float32)
    return graph, Calibrated(graph, lambda: [seen], TASK), unseen


def test_lowering_and_equalising_change_nothing_in_float(library):
    graph, found, x = library
    assert np.allclose(run(found.graph, x), run(graph, x), atol=1e-4)


def test_gates_run_as_integers_and_training_simulates_the_file(library):
    graph, found, x = library
    integers = found.mixer.integers(0)
    quantized = found.write(integers)
    left = operator_counts(quantized.write().SerializeToString())["float"]
    assert found.integer_share(integers) > 0.9
    assert not left.keys() & {"Conv", "FusedConv", "HardSwish", "HardSigmoid", "Sigmoid", "Gemm"}

    exact, file = run(graph, x), run(quantized, x)
    simulated = Simulated(quantized)(torch.from_numpy(x)).detach().numpy()
    assert np.abs(file - exact).mean() < 0.1 * np.abs(exact).mean()
    # A tie that rounds the other way spreads, so a few images differ by a little.
    assert np.median(np.abs(simulated - file)) < 0.2 * np.median(np.abs(file - exact))


def test_a_higher_price_only_moves_operators_to_float(library):
    mixer = library[1].mixer
    mixes = [mixer.integers(price, mac_weight=1e3) for price in np.geomspace(1e6, 1e18, 7)]
    assert all(later <= earlier for earlier, later in pairwise(mixes))
    assert mixer.noise(mixes[-1]) < mixer.noise(mixes[0])


def test_one_channel_100_times_larger_does_not_drown_the_rest(teacher, views, monkeypatch):
    monkeypatch.setattr(calibrated, "NEGLIGIBLE", 1e-9)  # This easy task would forgive the noise.
    with torch.no_grad():
        block = teacher.module[1]
        block.bn1.weight[0] *= 100
        block.bn1.bias[0] = 100 * block.bn1.bias[0].abs()
        block.conv2.weight[:, 0] /= 100
    graph = Graph.read(export(teacher).SerializeToString())
    x = views.render(range(64), teacher.preprocess).contiguous().numpy()
    found = Calibrated(graph, lambda: [x], TASK)
    name = next(node.output for node in graph.nodes[2:] if node.op == "Relu")
    before, after = (
        next(observe(g, [name], [x]))[name].max((0, 2, 3)) for g in (graph, found.graph)
    )
    assert after.max() / np.median(after) < before.max() / np.median(before) / 4
    assert TASK.expected_drop(run(found.write(found.mixer.integers(0)), x), run(graph, x)) < 0.1


def test_rounding_errors_cancel_on_correlated_inputs(monkeypatch):
    random = np.random.default_rng(0)
    weight, mixing = random.normal(size=(8, 96, 1, 1)), random.normal(size=(4, 96))
    seen, unseen = np.einsum("snkhw,kc->snchw", random.random((2, 32, 4, 4, 4)), mixing).astype("f")
    original = conv_graph(weight, np.zeros(8))

    def errors():
        return run(quantize_weights(original, lambda: [seen]), unseen) - run(original, unseen)

    compensated = errors()
    monkeypatch.setattr(rounding, "WIDEST", 0)
    plain = errors()
    assert compensated.var() < plain.var() / 5
    assert np.abs(plain.mean((0, 2, 3))).max() < 0.2 * plain.std()  # The bias took the mean.


def test_training_repairs_a_damaged_integer_graph(teacher, views, converter):
    graph = Graph.read(converter.convert("int8").model)
    steps = graph.constants["3.conv2.weight/q"]
    noise = np.random.default_rng(0).integers(-30, 31, steps.shape)
    graph.store("3.conv2.weight/q", (steps + noise).clip(-64, 64), np.int8)
    trained, taken = fine_tune(graph, teacher, views, 120, Clock())

    x = views.render(range(1000, 1064), teacher.preprocess)
    exact, x = teacher.logits(x).numpy(), x.contiguous().numpy()
    assert (
        taken == 120
        and TASK.expected_drop(run(trained, x), exact)
        < TASK.expected_drop(run(graph, x), exact) / 2
    )
    assert np.abs(trained.constants["3.conv2.weight/q"]).max() <= 64


def test_the_expected_drop_is_what_noise_costs_a_calibrated_model():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (200_000, 2))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    noisy = logits + random.normal(0, 0.5, logits.shape)
    lost = 100 * np.mean((logits.argmax(1) == labels) * 1.0 - (noisy.argmax(1) == labels))
    assert TASK.expected_drop(noisy, logits) == pytest.approx(lost, rel=0.2)


def test_calibration_holds_no_more_for_512_images_than_for_64():
    original = Graph.read(export(network_of(tiny(), 32)).SerializeToString())

    def peak(images):
        shape, random = (8, 3, 32, 32), np.random.default_rng(0)
        tracemalloc.start()
        Calibrated(
            original, lambda: (random.random(shape, np.float32) for _ in range(images // 8)), TASK
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(8)  # What is imported on first use does not count.
    assert peak(512) < 1.2 * peak(64)


@pytest.mark.parametrize(("values", "sizes"), [(1e6, [4, 3]), (3e7, [3, 3, 1]), (1e9, [1] * 7)])
def test_a_network_with_large_activations_is_calibrated_on_fewer_images_at_once(values, sizes):
    parts = list(in_small_batches(lambda: [np.arange(7)], {"x": (1, int(values))}, 4)())
    assert list(map(len, parts)) == sizes and np.concatenate(parts).tolist() == list(range(7))
