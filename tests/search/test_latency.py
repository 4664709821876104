import pytest
from support import measure_by_macs, network_of, tiny

from compress.search.latency import LatencyModel
from compress.targets.cpu import Cpu


@pytest.mark.parametrize("integer", [False, True])
def test_the_fit_recovers_a_targets_law_on_a_network_that_it_never_saw(monkeypatch, integer):
    monkeypatch.setattr(Cpu, "measure", measure_by_macs)
    structure = network_of(tiny(), 64).structure
    expected = 3e-8 * structure.macs + 1e-3 * len(structure.layers)
    assert LatencyModel.fit(Cpu(), integer)(structure.layers) == pytest.approx(expected, rel=0.01)
