import pytest
import torch
from support import Residual, head, network_of, unit
from timm.layers import Conv2dSame
from torch import nn
from torchvision.models.resnet import BasicBlock

from compress.networks.plan import Plan
from compress.shrink.refit import record_targets, refit


def errors(network, plan, probe=lambda network, images: network.logits(images)):
    """The squared error on new images, before and after the refit."""
    images, unseen = torch.randn(2, 256, 3, 16, 16)
    cut = network.with_plan(plan)
    repaired = refit(cut, record_targets(network, images), images)
    return [(probe(n, unseen) - probe(network, unseen)).square().mean() for n in (cut, repaired)]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(8, 8, 3, stride=2, padding=1),
        lambda: nn.Conv2d(8, 8, (1, 3), padding=(0, 2), dilation=2, bias=False),
        lambda: nn.Conv2d(8, 8, 4, padding="same"),
        lambda: nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect"),
        lambda: nn.Conv2d(8, 8, 3, groups=2),
        lambda: Conv2dSame(8, 8, 3, stride=2),
    ],
)
@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm2d])
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_the_work_of_a_duplicate_channel_passes_to_its_twin(make, norm):
    network = network_of(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), make(), norm(8), head(8)))
    with torch.no_grad():
        for tensor in network.module[0].parameters():
            tensor[1::2] = tensor[::2]
    plan = Plan(outputs={"0": [0, 2, 4, 6]}, inputs={"2": [0, 2, 4, 6]})
    before, after = errors(network, plan, lambda n, images: n.module[:4](images))
    assert after < before / 1000


def test_a_branch_repairs_the_sum_even_from_a_norm_of_zero():
    # The stem loses what its dropped predecessor added. Only the next sum can make that up.
    network = network_of(nn.Sequential(unit(3, 8), Residual(8), Residual(8), head(8)))
    with torch.no_grad():
        network.module[2].bn2.weight.zero_()
    before, after = errors(network, Plan(drop=["1"]), lambda n, images: n.module[:3](images))
    assert after < before / 2


def test_a_linear_layer_is_refit_and_the_original_is_untouched():
    network = network_of(nn.Sequential(nn.Conv2d(3, 8, 1), head(8)))
    state = {key: value.clone() for key, value in network.module.state_dict().items()}
    before, after = errors(
        network, Plan(outputs={"0": [0, 1, 2, 3, 4]}, inputs={"1.2": [0, 1, 2, 3, 4]})
    )
    assert after < before / 100
    assert all(torch.equal(state[key], value) for key, value in network.module.state_dict().items())


def test_a_lossless_cut_stays_lossless_where_a_branch_meets_a_projection():
    projection = nn.Sequential(nn.Conv2d(32, 8, 1, bias=False), nn.BatchNorm2d(8))
    network = network_of(
        nn.Sequential(unit(3, 32), BasicBlock(32, 8, downsample=projection), head(8))
    )
    with torch.no_grad():
        network.module[1].conv2.weight[:, 2:] = 0
    plan = Plan(outputs={"1.conv1": [0, 1], "1.bn1": [0, 1]}, inputs={"1.conv2": [0, 1]})
    assert max(errors(network, plan)) < 1e-10
