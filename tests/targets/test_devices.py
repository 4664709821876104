import os
import shutil
import signal
from http.client import HTTPConnection
from itertools import count
from threading import Event

import pytest

import compress
from compress import InputError
from compress.errors import StageError
from compress.runtime import progress
from compress.targets import browser, web_runtime
from compress.targets.cpu import Cpu
from compress.targets.named import target_named


def test_one_command_times_all_three_targets(device, phone, teacher_folder, tmp_path):
    targets = ["cpu", device, "browser"]
    result = compress.bench(teacher_folder, teacher_folder, target=targets, out=tmp_path / "out")
    assert [conditions.target for conditions, _ in result.by_conditions()] == targets
    assert all(each.latency.samples >= 10 and each.latency.p50 > 0 for each in result.models)
    assert "WebAssembly, not native" in (tmp_path / "out" / "bench.html").read_text()
    assert not any(device in file.read_text() for file in (tmp_path / "out").iterdir())


def test_a_run_takes_its_timings_from_the_browser(phone, teacher_folder, photos, tmp_path):
    given = {"teacher": str(teacher_folder), "data": photos, "out": tmp_path / "run"}
    report = compress.run("quantize", target="browser", input="uint8", **given)
    assert "WebAssembly" in report.conditions.runtime and len(report.forms) > 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ssh://127.0.0.1:1", "cannot be reached: .*refused"),
        ("ssh://device/no/such/python", "pip install onnxruntime"),
        ("ssh://-oProxyCommand=x", "is not an ssh address"),
    ],
)
def test_a_device_that_cannot_serve_is_explained(device, teacher_folder, name, message):
    with pytest.raises(InputError, match=message):
        compress.bench(teacher_folder, target=name)


def test_a_device_that_drops_out_says_so(device, teacher_folder):
    with target_named(device) as target:
        target.connection[0].terminate()
        with pytest.raises(InputError, match=r"(?s)dropped out.*resumes"):
            target.measure([teacher_folder / "model.onnx"])


def test_a_page_that_goes_away_says_so(phone, teacher_folder, monkeypatch):
    with target_named("browser") as target:
        os.killpg(phone[0].pid, signal.SIGKILL)
        monkeypatch.setattr(browser, "ANSWER_SECONDS", 0.2)
        monkeypatch.setattr(browser, "SLOWEST_LINK", 1e9)
        with pytest.raises(InputError, match="stopped answering"):
            target.measure([teacher_folder / "model.onnx"])


def test_a_page_comes_back_after_a_gap_in_the_network(phone, teacher_folder, monkeypatch):
    monkeypatch.setattr(browser, "POLL_SECONDS", 0.05)
    with target_named("browser") as target:
        with monkeypatch.context() as patch:
            dropped = Event()
            patch.setattr(browser.Handler, "do_POST", lambda _: dropped.set())
            assert dropped.wait(30)
        assert target.measure([teacher_folder / "model.onnx"])[0].p50 > 0


@pytest.mark.parametrize("lost", ["do_POST", "_send"])  # the page's answer, or the next request
def test_a_gap_in_the_middle_of_a_timing_loses_nothing(phone, teacher_folder, monkeypatch, lost):
    working, calls = getattr(browser.Handler, lost), count()

    def with_a_gap(handler, *args):
        if next(calls) not in (4, 5):
            working(handler, *args)

    with target_named("browser") as target:
        monkeypatch.setattr(browser.Handler, lost, with_a_gap)
        assert target.measure([teacher_folder / "model.onnx"])[0].samples >= 10
    assert next(calls) > 6


def test_a_target_that_computes_something_else_is_refused(teacher_folder):
    class Faulty(Cpu):
        def request(self, do, **arguments):
            answer = super().request(do, **arguments)
            return answer | {"output": answer["output"][::-1]} if do == "load" else answer

    with pytest.raises(StageError, match="other outputs"):
        Faulty(name="elsewhere").measure([teacher_folder / "model.onnx"])


def test_the_server_wants_its_token_and_serves_nothing_else(monkeypatch, tmp_path):
    monkeypatch.setattr(browser, "web_runtime", lambda: tmp_path)
    monkeypatch.setattr(progress, "announce", lambda message: None)
    monkeypatch.setattr(browser, "POLL_SECONDS", 0.01)
    server = (target := target_named("browser")).server
    address, token = server.socket.getsockname(), server.token

    def status(path, body=None, page="a"):
        connection = HTTPConnection(*address)
        connection.request("POST" if body else "GET", path, body, {"X-Page": page})
        return connection.getresponse().status

    assert address[0] == "127.0.0.1" and status(f"/{token}/") == 200
    assert {status(path) for path in ("/", "/wrong/", f"/{token}/../browser.py")} == {404}
    assert status("/wrong/work", "null") == 404
    assert [status(f"/{token}/work", body) for body in ("{", "{}", "null")] == [400, 400, 200]
    assert status(f"/{token}/work", "null", page="b") == 409
    target.close()
    with pytest.raises(ConnectionError):
        status(f"/{token}/")


def test_without_npm_the_fix_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(web_runtime, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(InputError, match=r"Install Node\.js"):
        web_runtime.web_runtime()
