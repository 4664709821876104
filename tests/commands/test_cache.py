import shutil

import numpy as np
import pytest

from compress import InputError
from compress.commands import folder
from compress.config.loader import load_recipe
from compress.data.views import Views
from compress.distill import teacher_outputs
from compress.distill.device import CPU
from compress.distill.features import forward
from compress.distill.teacher_outputs import TeacherOutputs
from compress.runtime import clock, step_cache

DAMAGES = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(40) + file.read_bytes()[40:]),
    "altered": lambda file: file.write_bytes(bytes(byte & 254 for byte in file.read_bytes())),
}


def steps_done(home, **sizes):
    """Run a step for each name, whose result has that many bytes. Return those that really ran."""
    done = []
    with step_cache.caching(home, "images", None):
        for name, size in sizes.items():
            clock.now()
            made = step_cache.cached(
                name, list, lambda _, n=name, s=size: done.append(n) or "x" * s
            )
            assert made == "x" * size
    return done


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_step_is_done_again(tmp_path, damage):
    steps_done(tmp_path, first=9, second=9)
    for pattern in ("*/first-*", "*/log"):
        DAMAGES[damage](next(tmp_path.glob(pattern)))
    assert steps_done(tmp_path, first=9, second=9) == ["first"]


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_teacher_outputs_are_computed_again(
    teacher, views, tmp_path, monkeypatch, damage, interrupted
):
    def logits(home):
        with step_cache.caching(home, "images", None):
            (source := TeacherOutputs(teacher, views, [], True)).cache(48, clock.Clock())
            return source.for_batch(np.arange(48), CPU).logits

    whole = logits(tmp_path / "whole")
    if interrupted:
        write = step_cache.Cache.write

        def interrupt(*given):
            write(*given)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(step_cache, "SAVING_SECONDS", 0)
            patch.setattr(step_cache.Cache, "write", interrupt)
            logits(tmp_path / "run")
    else:
        logits(tmp_path / "run")
    DAMAGES[damage](next(tmp_path.glob("run/*/*.data")))
    assert logits(tmp_path / "run").equal(whole)


def test_teacher_outputs_cut_short_during_training_stop_it(teacher, views, tmp_path):
    with step_cache.caching(tmp_path, "images", None):
        (source := TeacherOutputs(teacher, views, [], True)).cache(16, clock.Clock())
        DAMAGES["emptied"](next(tmp_path.glob("*/*.data")))
        with pytest.raises(InputError, match="same command resumes"):
            source.for_batch(np.arange(16), CPU)


def test_new_images_reuse_the_teachers_outputs_for_the_old_ones(
    teacher, views, tmp_path, monkeypatch
):
    counts = []
    monkeypatch.setattr(
        teacher_outputs, "forward", lambda *given: counts.append(len(given[1])) or forward(*given)
    )

    def logits(home, count):
        counts.clear()
        some = Views(views.split.take(range(count)), views.framing, views.augment, views.seed)
        with step_cache.caching(home, f"{count} images", None):
            (source := TeacherOutputs(teacher, some, [], True)).cache(3 * count, clock.Clock())
            return source.for_batch(np.arange(3 * count), CPU).logits

    logits(tmp_path / "run", 20)
    reused, computed = logits(tmp_path / "run", 25), sum(counts)
    assert computed == 1 + 3 * 5  # One view gives the shapes.
    assert reused.allclose(logits(tmp_path / "fresh", 25), atol=1e-4)


def test_the_cache_may_be_deleted_during_a_run(tmp_path):
    with step_cache.caching(home := tmp_path / "work", "images", None):
        assert step_cache.cached("step", list, lambda _: shutil.rmtree(home) or 7) == 7


def test_only_our_own_files_are_cleaned_away(tmp_path):
    with step_cache.caching(tmp_path, "earlier images", None):
        step_cache.cached("step", list, lambda _: 1)
    (earlier,) = tmp_path.iterdir()
    mine = {tmp_path / "holiday/log", tmp_path / ("a" * 24) / "1.jpg", earlier / "notes.txt"}
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.touch()
    steps_done(tmp_path)
    assert all(file.exists() for file in mine) and len([*earlier.iterdir()]) == 1


def test_a_finished_run_keeps_its_last_training_and_little_else(tmp_path, monkeypatch):
    monkeypatch.setattr(step_cache, "FINISHED_BYTES", 20_000)
    sizes = {"export": 50_000, "answers": 100, "training": 50_000}
    steps_done(tmp_path, **sizes)
    assert sum(file.stat().st_size for file in tmp_path.glob("*/*")) < 70_000
    assert steps_done(tmp_path, **sizes) == ["export"]


def test_a_change_to_our_own_code_is_seen(tmp_path, monkeypatch, data):
    assert any((root / "runtime/step_cache.py").exists() for root in folder.SOURCE_FOLDERS)
    monkeypatch.setattr(folder, "SOURCE_FOLDERS", [tmp_path])
    job = load_recipe("kd", {"teacher": "timm:resnet18", "data": "photos", "out": tmp_path / "run"})

    def result(code, fresh):
        (tmp_path / "loss.py").write_text(code)
        with folder.resuming(job, data):
            return step_cache.cached("step", list, lambda _: fresh)

    assert [result("x = 1", 1), result("x = 1", 2), result("x = 2", 3)] == [1, 1, 3]
