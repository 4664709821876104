import csv
import shutil
from itertools import groupby

import pytest
from onnx import parser, save

import compress
from compress import InputError
from compress.errors import UnusedProviderError
from compress.targets import agent, timing
from compress.targets.timing import Latency, time_in_turns


def test_percentiles():
    latency = Latency.of([ms / 1000 for ms in range(101)])
    assert (latency.p50, latency.p90, latency.p99) == pytest.approx((50, 90, 99))


def test_turns_cancel_a_drift_and_warm_up_is_not_counted(monkeypatch):
    now, order = [0.0], []
    monkeypatch.setattr(timing, "perf_counter", lambda: now[0])

    monkeypatch.setattr(agent, "perf_counter", lambda: now[0])

    def model(name, seconds):
        def call():
            cold = name not in order[-1:]
            order.append(name)
            now[0] += seconds * (1 + len(order) / 300) * (10 if cold else 1)

        (runner := agent.Agent()).calls.append(call)
        return lambda: runner.burst(0, 5)["seconds"]

    slow, fast = time_in_turns([model("slow", 0.004), model("fast", 0.001)])
    assert slow.p50 / fast.p50 == pytest.approx(4, rel=0.03)
    assert slow.p99 < 2 * slow.p50
    assert len(list(groupby(order))) > 20


def foreign(folder, shape):
    text = f'<ir_version: 8, opset_import: ["" : 18]> g (float[{shape}] x) => (y) {{ y = Relu(x) }}'
    save(parser.parse_model(text), folder / "foreign.onnx")
    return folder / "foreign.onnx"


def test_bench_times_any_file_and_names_the_conditions(tmp_path, teacher_folder):
    result = compress.bench(
        teacher_folder / "model.onnx", foreign(tmp_path, "n, 4"), threads=2, batch=3
    )
    assert result.models[1].speedup == result.models[0].latency.p50 / result.models[1].latency.p50
    assert "batch 3, 2 threads" in str(result.conditions)
    assert not result.conditions.hardware.startswith("unnamed")


@pytest.mark.parametrize(("shape", "message"), [("4, 3", "--batch 4"), ("n, h", "fixed sizes")])
def test_a_shape_that_cannot_be_timed_is_explained(tmp_path, shape, message):
    with pytest.raises(InputError, match=message):
        compress.bench(foreign(tmp_path, shape))


def test_a_sweep_is_written_with_names_that_stay_text(tmp_path, monkeypatch, brief):
    monkeypatch.chdir(tmp_path)
    shutil.copy(foreign(tmp_path, "n, side"), name := "=1+1 <b>$x^$.onnx")
    result = compress.bench(name, batch="1,2", input_size=8, latency="0.0001ms", out="out")
    assert [each.conditions.batch for each in result.models] == [1, 2] and not result.within_budget
    assert result.models[0].load_ms > 0 and list(result.models[0].operator_ms) == ["Relu"]
    with (tmp_path / "out" / "bench.csv").open() as table:
        assert [row["file"] for row in csv.DictReader(table)] == [f"'{name}"] * 2
    page = (tmp_path / "out" / "bench.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;$x^$" in page


def test_bench_replaces_only_its_own_files_and_writes_no_absolute_path(tmp_path, brief):
    for name in ("old", "new", "out"):
        (tmp_path / name).mkdir()
    models, out = [foreign(tmp_path / name, "n, 4") for name in ("old", "new")], tmp_path / "out"
    (table := out / "bench.csv").write_text("my figures")
    with pytest.raises(InputError, match=r"holds bench\.csv"):
        compress.bench(*models, out=out)
    assert table.read_text() == "my figures"

    table.rename(out / "mine.csv")
    compress.bench(models[0], out=out)
    compress.bench(*models, out=out)
    rows = csv.DictReader(table.read_text().splitlines())
    assert [row["file"] for row in rows] == ["old/foreign.onnx", "new/foreign.onnx"]
    assert not any(tmp_path.name in file.read_text() for file in out.iterdir())


def test_a_provider_that_takes_no_node_is_not_timed(tmp_path, monkeypatch, brief):
    # This provider ships with ONNX Runtime, and runs only operators of its own.
    providers = ["AzureExecutionProvider", "CPUExecutionProvider"]
    if providers[0] not in agent.ort.get_available_providers():
        pytest.skip("needs a provider that takes no node")
    described = agent.Agent().describe() | {"providers": providers}
    monkeypatch.setattr(agent.Agent, "describe", lambda _: described)
    with pytest.raises(UnusedProviderError, match="takes no node"):
        compress.bench(model := foreign(tmp_path, "n, 4"), provider=providers[0])
    timed = compress.bench(model, provider="all").models
    assert [each.conditions.provider for each in timed] == providers[1:]
