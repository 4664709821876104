"""Small versions of each family, from the cut to an integer file."""

from dataclasses import replace

import pytest
import timm
import torchvision.models as tv
from compress.models import ARCHITECTURES
from support import head, network_of
from torch import nn
from torchvision.models.resnet import Bottleneck

from compress.config.stages import Distill, Shrink
from compress.distill.stage import distill, prepare_teacher
from compress.export.classifier import Classifier
from compress.export.stage import export_checked
from compress.networks.head import with_new_head
from compress.quantize.converter import Converter
from compress.runtime.clock import Clock
from compress.shrink.stage import shrink


def mobilenet_v2():
    blocks = [[1, 16, 1, 1], [4, 24, 3, 2]]
    return tv.MobileNetV2(width_mult=0.5, inverted_residual_setting=blocks)


def googlenet():
    module = tv.GoogLeNet(aux_logits=True, init_weights=False)
    module.inception4c = module.inception5a = nn.Identity()
    return module


FAMILIES = {
    "resnet": lambda: timm.create_model(
        "resnet10t", layers=(2, 2, 1, 1), channels=(16, 32, 32, 32)
    ),
    "resnext": lambda: tv.ResNet(Bottleneck, [2, 1, 1, 1], groups=4, width_per_group=8),
    "wide resnet": lambda: ARCHITECTURES["wrn16_2"](3),
    "cifar resnet": lambda: ARCHITECTURES["resnet20"](3),
    "vgg": lambda: nn.Sequential(tv.vgg.make_layers([16, 16, "M", 32, 32, "M"], True), head(32)),
    "densenet": lambda: tv.DenseNet(16, (2, 2), 32, 2),
    "regnet": lambda: timm.create_model("regnety_002", depth=7),
    "mobilenetv2": mobilenet_v2,
    "mobilenetv3": lambda: timm.create_model("mobilenetv3_small_050"),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "convnext": lambda: timm.create_model("test_convnext"),
    "shufflenet": lambda: tv.ShuffleNetV2([2, 2, 1], [24, 48, 96, 96, 96]),
    "googlenet": googlenet,
    "vit": lambda: timm.create_model("test_vit", img_size=48, depth=2),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_is_cut_trained_quantized_and_exported(views, data, family):
    network = network_of(FAMILIES[family](), 48)
    teacher = replace(with_new_head(network, 3), labels=network.labels)
    student, cut = shrink(teacher, views, Shrink(resolution=32, width=0.5, depth=0.4, images=16))
    assert cut.widths and (cut.drop or family == "densenet")
    assert student.structure.macs < 0.3 * teacher.structure.macs

    options = Distill(steps=1, batch=4, views=0)
    source = prepare_teacher(teacher, views, options, Clock())
    student = distill(source, student, views, options, Clock())[0].network
    file = export_checked(student, "float", data.val.files, family)
    quantized = Converter(file.model, data.train.files[:8], [], 0.5, 0).convert("int8")
    exact, near = (Classifier(m).logits(data.val.files[:8]) for m in (file.model, quantized.model))
    assert quantized.integer_share > 0.9 and abs(near - exact).mean() < 0.2 * abs(exact).mean()


def test_attention_keeps_its_scale_and_learns_its_sizes(views):
    network = network_of(timm.create_model("test_vit", img_size=32, depth=1, num_heads=4), 32)
    attention = network.module.blocks[0].attn
    attention.proj.weight.data[:, 16:48] = 0  # Heads 1 and 2 say nothing.
    student, _ = shrink(network, views, Shrink(widths={"blocks.0.attn.qkv": 2}, refit=False))
    cut = student.module.blocks[0].attn
    assert (cut.num_heads, cut.attn_dim, cut.head_dim, cut.scale) == (2, 32, 16, attention.scale)
    assert student.logits(network.example()).allclose(network.logits(network.example()), atol=1e-5)
