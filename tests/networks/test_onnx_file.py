import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from torch import nn

import compress
from compress import InputError
from compress.config.model import ModelOptions
from compress.export.classifier import Classifier
from compress.graph.editing import Graph
from compress.graph.session import open_session
from compress.networks.interpreter import Interpreter
from compress.networks.loading.load import load


class Foreign(nn.Module):
    """As other tools write them: channels last, one image at a time, probabilities out."""

    def __init__(self, module):
        super().__init__()
        self.body, self.fc = module[:4], module[4][2]

    def forward(self, x):
        x = self.body(x.permute(0, 3, 1, 2)).mean((2, 3), keepdim=True)
        return self.fc(x.reshape(1, -1)).softmax(1)


def test_a_file_from_another_tool_is_quantized(teacher, teacher_folder, photos, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 32, 32, 3),)
        torch.onnx.export(Foreign(teacher.module).eval(), example, file := tmp_path / "old.onnx")
    given = {"teacher": str(file), "data": photos, "out": tmp_path / "run", "resize": 37}
    report = compress.run("quantize", precision="int8", **given)
    assert report.chosen_precision.operators["integer"]["QLinearConv"] == 6 and report.smaller > 3
    assert report.stages[0].macs == teacher.structure.macs

    files = sorted((photos / "val").glob("*/*"))
    ours, adopted = (
        Classifier(each).logits(files)
        for each in (teacher_folder / "model.onnx", tmp_path / "run" / "teacher.onnx")
    )
    assert np.allclose(adopted, ours, atol=1e-3)
    with pytest.raises(InputError, match="cannot be pruned"):
        compress.run("kd", **given, overwrite=True)
    with pytest.raises(InputError, match="already quantized"):
        compress.run(
            "quantize", **given | {"teacher": f"{given['out']}/model.onnx", "out": tmp_path / "2"}
        )


def test_our_own_file_keeps_its_labels_and_can_teach(teacher_folder, photos, tmp_path):
    given = {"teacher": str(teacher_folder / "model.onnx"), "data": photos, "out": tmp_path}
    options = {"student": str(teacher_folder), "distill": {"steps": 2}, "precision": "float32"}
    report = compress.run("kd", **options, **given)
    assert report.stages[0].top1 == report.stages[1].top1 > 90


@pytest.mark.parametrize(
    "body",
    [
        "y = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,1]>(x)",
        "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[0,0,1,1]>(x)",
        "p = Constant<value_ints=[0,1,0,0,0,2,0,1]>() y = Pad(x, p)",
        "a, y = Split<axis=1, num_outputs=2>(x)",
        "s = Shape(x) t = Transpose<perm=[0,3,1,2]>(x) y = Reshape(t, s)",
        "i = Constant<value_int=1>() y = Gather<axis=2>(x, i)",
    ],
)
def test_the_interpreter_agrees_with_the_runtime_in_value_and_slope(body):
    model = parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 18]> g (float[n, 4, 5, 5] x) => (y) {{ {body} }}'
    )
    session = open_session(model.SerializeToString())
    x, nudge = torch.randn(2, 4, 5, 5, requires_grad=True), 1e-3 * torch.randn(2, 4, 5, 5)
    expected, moved = (session.run(None, {"x": v.detach().numpy()})[0] for v in (x, x + nudge))
    y = Interpreter(Graph.read(model.SerializeToString()))(x)
    y.backward(direction := torch.randn(y.shape))
    assert np.allclose(y.detach(), expected, atol=1e-6)
    change = float((direction.numpy() * (moved - expected)).sum())
    assert float((x.grad * nudge).sum()) == pytest.approx(change, abs=2e-4)


def test_a_file_that_is_no_classifier_is_explained(photos, tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 13]> g (float[n, 4] x) => (y) { y = Relu(x) }'
    onnx.save(parser.parse_model(text), file := tmp_path / "text.onnx")
    with pytest.raises(InputError, match="one batch of images"):
        compress.run("quantize", teacher=str(file), data=photos, out=tmp_path / "run")


def test_tensorflows_padding_is_read_as_it_is_meant(tmp_path):
    model = parser.parse_model(
        """<ir_version: 7, opset_import: ["" : 13]> g (float[1, 3, 8, 8] x) => (float[1, 4] y) {
        a = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(x, w)
        b = AveragePool<auto_pad="SAME_LOWER", kernel_shape=[2, 2]>(a)
        c = GlobalMaxPool(b)
        y = Flatten(c) }"""
    )
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(torch.randn(4, 3, 3, 3).numpy(), "w")
    )
    onnx.save(model, file := tmp_path / "same.onnx")
    x = torch.randn(1, 3, 8, 8)
    expected = open_session(file).run(None, {"x": x.numpy()})[0]
    assert np.allclose(load(str(file), ModelOptions()).logits(x), expected, atol=1e-5)


def test_a_file_cannot_be_trained(teacher_folder, photos, tmp_path):
    file = str(teacher_folder / "model.onnx")
    with pytest.raises(InputError, match="cannot be pruned or trained"):
        compress.run("kd", teacher=teacher_folder, student=file, data=photos, out=tmp_path)
    with pytest.raises(InputError, match="cannot be pruned or trained"):
        compress.teach(model=file, data=photos, out=tmp_path)
