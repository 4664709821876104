import onnx
import pytest
from support import network_of, tiny

from compress.search.latency import LatencyModel
from compress.targets.cpu import Cpu
from compress.targets.timing import Latency


class MacCounter(Cpu):
    """A target that takes 30 ns for each thousand MACs, and 5 µs for each layer."""

    def measure(self, models):
        return [Latency.of([self.seconds(onnx.load_from_string(model))]) for model in models]

    def seconds(self, model):
        side = model.graph.input[0].type.tensor_type.shape.dim[2].dim_value
        sizes = [len(weight.raw_data) // 4 for weight in model.graph.initializer]
        return 3e-11 * sum(sizes) * side**2 + 5e-6 * len(sizes)


def test_the_fit_recovers_a_targets_law_on_a_network_that_it_never_saw():
    structure = network_of(tiny(), 64).structure
    expected = 3e-8 * structure.macs + 5e-3 * len(structure.layers)
    assert LatencyModel.fit(MacCounter())(structure.layers) == pytest.approx(expected, rel=0.01)
