import errno
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest
import torch
from support import TINY, measure_by_macs

import compress
from compress.export.convert import export
from compress.quantize import calibrated
from compress.quantize.converter import Converter
from compress.runtime import clock, step_cache
from compress.targets.cpu import Cpu

RECIPE = {
    "shrink": {"width": 0.5},
    "distill": {"steps": 12, "views": 2},
    "precision": "int8-weights",
}


@pytest.fixture(scope="module")
def unbroken(teacher_folder, photos, tmp_path_factory):
    given = {"teacher": str(teacher_folder), "data": photos, "device": "cpu", **RECIPE}
    compress.run("bckd", out=(out := tmp_path_factory.mktemp("unbroken")), **given)
    return given, out


@pytest.fixture
def work(monkeypatch):
    """Counts the long steps that really run."""
    done = Counter()

    def counting(name, inputs, compute, *timed):
        return cached(name, inputs, lambda step: done.update([name]) or compute(step), *timed)

    cached = step_cache.cached
    monkeypatch.setattr(step_cache, "cached", counting)
    return done


def fill_the_disk_after(monkeypatch, writes):
    """From then on, every so many saves one fails."""
    tally, write = count(1), step_cache.Cache.write

    def failing(self, name, value):
        if next(tally) % writes == 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, name, value)

    monkeypatch.setattr(step_cache.Cache, "write", failing)


def until_done(*recipe, **options):
    for tries in range(1, 40):
        try:
            return compress.run(*recipe, **options), tries
        except OSError as error:
            assert error.errno == errno.ENOSPC
    raise AssertionError("it makes no progress")


def test_a_run_broken_in_every_stage_equals_an_unbroken_one(unbroken, tmp_path, monkeypatch):
    given, whole = unbroken
    monkeypatch.setattr(step_cache, "SAVING_SECONDS", 0)
    fill_the_disk_after(monkeypatch, 7)
    _, tries = until_done("bckd", out=tmp_path, **given)
    assert (
        tries > 8 and (tmp_path / "model.onnx").read_bytes() == (whole / "model.onnx").read_bytes()
    )


def test_a_broken_search_decides_as_it_did_and_repeats_nothing(
    teacher_folder, photos, tmp_path, monkeypatch, work
):
    ticks = count()
    monkeypatch.setattr(clock, "monotonic", lambda: next(ticks) * 0.5)
    monkeypatch.setattr(Cpu, "measure", measure_by_macs)
    fill_the_disk_after(monkeypatch, 12)
    given = {
        "teacher": str(teacher_folder),
        "data": photos,
        "out": tmp_path,
        "calibration_images": 16,
    }
    report, tries = until_done("prune", max_drop=15, time=400, **given)
    assert len(list(tmp_path.glob(".work/*/quantized-*"))) > 1
    assert tries > 2 and work["training"] < len(report.candidates) + tries


def test_time_counts_across_tries_but_not_between_them(tmp_path, monkeypatch):
    machine = [100.0]
    monkeypatch.setattr(clock, "monotonic", lambda: machine[0])

    def step(name, seconds):
        return step_cache.cached(name, list, lambda _: machine.append(machine.pop() + seconds))

    for steps, elapsed in (("a", [30]), ("ab", [30, 60]), ("ac", [30, 60])):
        with step_cache.caching(tmp_path, "images", None):
            watch = clock.Clock()
            assert [step(name, 30) or watch.elapsed for name in steps] == elapsed
        machine[0] += 5000


def test_a_changed_option_redoes_only_what_it_affects(unbroken, teacher, tmp_path, work):
    given, out = unbroken
    given = given | {"out": tmp_path / "run", "overwrite": True}
    shutil.copytree(out, given["out"])
    compress.run("bckd", **given | {"precision": "float32"})
    assert work["shrink"] == work["training"] == 0
    compress.run("bckd", **given | {"distill": {"steps": 13, "views": 2}})
    assert (work["shrink"], work["teacher"], work["training"]) == (0, 0, 1)


def test_changed_weights_or_images_are_never_served_from_before(teacher, photos, tmp_path, work):
    data = shutil.copytree(photos, tmp_path / "photos")
    given = {"teacher": TINY, "weights": tmp_path / "w.pt", "input_size": 32, "data": data}
    given |= {"out": tmp_path / "run", "overwrite": True, "shrink": {"width": 0.5}}

    def cuts():
        torch.save(teacher.module.state_dict(), given["weights"])
        compress.run("quantize", precision="float32", **given)
        return work["shrink"]

    assert cuts() == 1
    teacher.module[0][0].weight.data[0, 0, 0, 0] += 1e-3
    assert cuts() == 2
    (data / "train/rows/0.png").write_bytes((data / "train/rows/1.png").read_bytes())
    assert cuts() == 3


def test_a_killed_command_resumes(unbroken, tmp_path):
    _, whole = unbroken
    command = [sys.executable, "-m", "compress", "run", whole / "recipe.yaml", "--out", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob(".work/*/teacher-*")) and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "model.onnx").exists()
    compress.run(whole / "recipe.yaml", out=tmp_path)
    assert (tmp_path / "model.onnx").read_bytes() == (whole / "model.onnx").read_bytes()


def test_a_broken_calibration_keeps_its_parts(teacher, data, tmp_path, monkeypatch):
    model = export(teacher).SerializeToString()

    def convert():
        return Converter(model, data.train.files[:16], data.val.files, 1e-4, 0.5).convert("mixed")

    whole = convert()
    fits, fit = [], calibrated.fit_grids
    monkeypatch.setattr(calibrated, "fit_grids", lambda *given: fits.append(1) or fit(*given))
    monkeypatch.setattr(step_cache, "SAVING_SECONDS", 0)
    results = []
    for writes in (12, 7, 1000):  # past the scoring of val, and then into the rounding
        with monkeypatch.context() as patch, suppress(OSError):
            fill_the_disk_after(patch, writes)
            with step_cache.caching(tmp_path, "images", None):
                results.append(convert())
    assert results == [whole] and len(fits) == 1
