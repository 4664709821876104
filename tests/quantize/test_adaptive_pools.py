import numpy as np
import pytest
import torch
from support import TASK, network_of, unit
from torch import nn

from compress.export.convert import export
from compress.graph.editing import Graph
from compress.graph.session import open_session
from compress.networks.interpreter import Interpreter
from compress.quantize.calibrated import Calibrated


class Pools(nn.Module):
    """Pools a map of 10 x 10 with uneven, enlarging, even and whole windows."""

    def __init__(self, pool):
        super().__init__()
        self.body = unit(3, 8, 2)
        self.pools = nn.ModuleList(map(pool, [7, (13, 3), (5, 4), 2, 1]))
        self.head = nn.Linear(8 * (49 + 39 + 20 + 4 + 1), 3)

    def forward(self, x):
        x = self.body(x)
        return self.head(torch.cat([pool(x).flatten(1) for pool in self.pools], 1))


@pytest.mark.parametrize("pool", [nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d])
def test_any_adaptive_pool_exports_and_runs_in_int8(pool):
    network = network_of(Pools(pool), side=20)
    graph = Graph.read(export(network).SerializeToString())
    images = torch.randn(8, 3, 20, 20, requires_grad=True)
    logits, interpreted = network.module(images), Interpreter(graph)(images)
    assert torch.allclose(interpreted, logits, atol=1e-4)
    exact, gradient = (torch.autograd.grad(y.sum(), images)[0] for y in (logits, interpreted))
    assert torch.allclose(gradient, exact, atol=1e-5)

    x = images.detach().numpy()
    found = Calibrated(graph, lambda: [x], TASK)
    integers = found.mixer.integers(0)
    session = open_session(found.write(integers).write().SerializeToString())
    error = session.run(None, {graph.input: x})[0] - logits.detach().numpy()
    assert found.integer_share(integers) == 1 and np.abs(error).max() < 0.05 * logits.abs().max()
