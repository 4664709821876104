import json

import numpy as np
import onnx
import pytest
import torch
from support import head, network_of, unit
from torch import nn

from compress import InputError
from compress.data.preprocess import Preprocess
from compress.errors import StageError
from compress.export.classifier import Classifier
from compress.export.convert import export
from compress.export.stage import check_parity, export_checked
from compress.networks.network import Network


def test_the_file_stands_alone_and_describes_itself(teacher_folder):
    content = (teacher_folder / "model.onnx").read_bytes()
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, [(o.domain, o.version) for o in model.opset_import]) == (
        8,
        [("", 18)],
    )
    assert not any(tensor.external_data for tensor in model.graph.initializer)
    assert b"support.py" not in content and b"site-packages" not in content
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert len(metadata.pop("made_from")) == 64 and metadata == {
        "labels": ["checks", "columns", "rows"],
        "preprocess": {
            "resize": 37,
            "size": [32, 32],
            "interpolation": "bicubic",
            "mean": [0.485, 0.456, 0.406],
            "std": [0.229, 0.224, 0.225],
        },
    }


def test_uint8_input_gives_the_same_logits(teacher, teacher_folder, data):
    classifier = Classifier(export_checked(teacher, "uint8", data.val.files, "test").model)
    assert (classifier.input.type, classifier.input.shape[1:]) == ("tensor(uint8)", [32, 32, 3])
    expected = Classifier(teacher_folder / "model.onnx").logits(data.val.files)
    assert np.allclose(classifier.logits(data.val.files), expected, atol=1e-3)


def test_every_spelling_of_global_pooling_becomes_one_operator(data):
    class Means(nn.Module):
        def forward(self, x):
            x = x * x.mean((2, 3), keepdim=True).sigmoid() * x.mean(1, keepdim=True)
            return x.mean((-1, -2))

    network = network_of(nn.Sequential(unit(3, 8), Means(), nn.Linear(8, 3)))
    model = onnx.load_from_string(export_checked(network, "float", data.val.files, "test").model)
    operators = [node.op_type for node in model.graph.node]
    assert (operators.count("GlobalAveragePool"), operators.count("ReduceMean")) == (2, 1)


def test_parity_catches_a_file_that_computes_something_else(teacher, teacher_folder, data):
    model = (teacher_folder / "model.onnx").read_bytes()
    assert check_parity(teacher, model, data.val.files) < 1e-5
    with torch.no_grad():
        teacher.module[4][2].bias[0] += 0.1
    with pytest.raises(StageError, match="differs from PyTorch"):
        check_parity(teacher, model, data.val.files)


def test_a_network_that_cannot_be_exported_is_explained():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(InputError, match="cannot export"):
        export(network_of(nn.Sequential(Branching(), head(3))))


def test_random_weights_are_not_merged():
    module = nn.Sequential(unit(3, 32), *(unit(32, 32) for _ in range(4)), head(32))
    network = Network(module.eval(), Preprocess(resize=16, size=(16, 16)), "test", ("a", "b", "c"))
    assert export(network).ByteSize() > 0.98 * 4 * network.structure.parameters
