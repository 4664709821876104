import pytest
import timm
import torchvision
from support import network_of, tiny
from torch.utils.flop_counter import FlopCounterMode


def test_a_small_network_counted_by_hand():
    structure = network_of(tiny()).structure
    assert structure.blocks == ["1", "3"]
    assert structure.stages == ["1", "3"]
    assert structure.macs == 64 * 9 * (3 * 16 + 2 * 16 * 16) + 16 * 9 * (16 * 32 + 2 * 32 * 32) + 96


@pytest.mark.parametrize(
    ("build", "blocks", "stages"),
    [
        (lambda: timm.create_model("resnet18"), 5, ["layer2", "layer3", "layer4"]),
        (torchvision.models.mobilenet_v3_small, 6, ["features.3", "features.8", "features"]),
        (lambda: timm.create_model("mobilenetv3_small_100"), 6, ["blocks.1", "blocks.3", "blocks"]),
    ],
)
def test_blocks_stages_and_macs_of_library_networks(build, blocks, stages):
    network = network_of(build(), 64)
    with FlopCounterMode(display=False) as flops:
        network.module(network.example()[:1])
    assert len(network.structure.blocks) == blocks
    assert network.structure.stages[-3:] == stages
    assert network.structure.macs == flops.get_total_flops() // 2
    assert network.structure.parameters == sum(p.numel() for p in network.module.parameters())
