"""Small networks and pictures that the tests share."""

import math

import numpy as np
import onnx
import torch
from PIL import Image
from torch import nn

from compress.data.preprocess import Preprocess
from compress.networks.network import Network
from compress.targets.timing import Latency
from compress.tasks.classification import Classification

TINY = f"{__file__}:tiny"
CLASSES = ["checks", "columns", "rows"]
TASK = Classification(tuple(CLASSES))


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x):
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        out += x
        return out.relu_()


def unit(inputs, outputs, stride=1):
    conv = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def head(inputs, classes=3):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def tiny():
    return nn.Sequential(unit(3, 16, 2), Residual(16), unit(16, 32, 2), Residual(32), head(32))


class Tutorial(nn.Module):
    """Flattens with `view`, which fails on a channels-last tensor and accepts a wrong size."""

    def __init__(self):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 8, 4, 4), nn.Linear(8 * 8 * 8, 3)

    def forward(self, x):
        return self.fc(self.conv(x).relu().view(-1, 8 * 8 * 8))


def network_of(module, side=16):
    """Wrap a module, with norms made uneven so that a misplaced channel shows."""
    with torch.no_grad():
        for part in module.modules():
            if isinstance(part, nn.BatchNorm2d | nn.LayerNorm):
                part.weight.uniform_(0.5, 1.5)
                part.bias.normal_(0, 0.2)
            if isinstance(part, nn.BatchNorm2d):
                part.running_mean.normal_(0, 0.2)
                part.running_var.uniform_(0.5, 1.5)
    preprocess = Preprocess(resize=side, size=(side, side))
    return Network(module.eval(), preprocess, "test", labels=tuple(CLASSES))


def write_images(folder, count, classes=CLASSES, seed=0):
    """Noisy patterns of random colour, period and shape: checks, columns and rows, in turn."""
    random = np.random.default_rng(seed)
    for index, name in enumerate(classes):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            y, x = np.mgrid[: random.integers(40, 60), : random.integers(40, 60)]
            across, down = (
                np.sin(t / random.uniform(1.2, 2) + random.random() * 6) for t in (x, y)
            )
            pattern = [across * down, across, down][index % 3][..., None]
            pixels = (
                128 + pattern * random.uniform(40, 100, 3) + random.normal(0, 12, (*x.shape, 3))
            )
            picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            picture.save(folder / name / f"{number}.png")
    return folder


def hopeless():
    """It sees only the mean colour, which says nothing of the pattern."""
    return nn.Sequential(nn.Conv2d(3, 8, 1), head(8))


def measure_by_macs(target, models):
    """In place of `Cpu.measure`: 30 ns for each thousand MACs, and 1 µs for each conv."""

    def seconds(content):
        graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(content)).graph
        sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
        shapes = {
            v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in graph.value_info
        }
        return sum(
            1e-6
            + 3e-11
            * math.prod(shapes[node.output[0]][2:])
            * (sizes.get(weight) or math.prod(shapes[weight]))
            for node in graph.node
            if node.op_type in ("Conv", "QLinearConv")
            for weight in [node.input[1 if node.op_type == "Conv" else 3]]
        )

    return [Latency.of([seconds(model)]) for model in models]
