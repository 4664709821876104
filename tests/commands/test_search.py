"""Whole searches, with time and latency counted in work done, so that no result is luck."""

import json
import shutil
from itertools import count

import pytest
import timm
import yaml
from support import measure_by_macs

import compress
from compress.errors import InputError, StageError
from compress.runtime import clock
from compress.search import training
from compress.targets.cpu import Cpu


@pytest.fixture
def search(teacher_folder, photos, tmp_path, monkeypatch):
    ticks = count()
    monkeypatch.setattr(clock, "monotonic", lambda: next(ticks) * 0.2)

    monkeypatch.setattr(Cpu, "measure", measure_by_macs)

    def run(*recipe, **options):
        given = {"teacher": str(teacher_folder), "data": photos, "out": tmp_path / "run"}
        return compress.run(*recipe, device="cpu", **given, **options)

    return run


def test_offline_it_says_so_shrinks_the_teacher_and_replays(search, tmp_path, monkeypatch):
    def unreachable(*args, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", unreachable)
    report = search(max_drop=15)
    assert sum("could not be downloaded" in note for note in report.notes) == 4
    assert report.within_budget and report.stages[-1].macs < report.stages[0].macs / 3
    (chosen,) = (each for each in report.candidates if each.chosen)
    assert chosen.measured and len(report.candidates) > 1
    assert "your own network" in report.student_origin
    assert "frontier" in (tmp_path / "run" / "report.html").read_text()

    recipe = yaml.safe_load((tmp_path / "run" / "recipe.yaml").read_text())
    assert len(recipe["rounds"]) > 1 and not recipe.keys() & {"search", "time"}
    compress.run(tmp_path / "run" / "recipe.yaml", out=tmp_path / "again")
    first, again = ((tmp_path / name / "model.onnx").read_bytes() for name in ("run", "again"))
    assert first == again


def test_a_blended_round_replays(search, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "best_blend", lambda *_: 0.75)
    report = search("prune", latency="0.01ms", precision="float32", time="4m")
    assert 0.75 in [turn["blend"] for turn in report.recipe["rounds"]]
    compress.run(tmp_path / "run" / "recipe.yaml", out=tmp_path / "again")
    first, again = ((tmp_path / name / "model.onnx").read_bytes() for name in ("run", "again"))
    assert first == again


def test_a_size_is_met(search):
    report = search("prune", size="20KB", time="3m")
    assert report.within_budget and report.stages[-1].size_mb <= 0.02
    assert report.stages[-1].top1 > 90


def test_a_latency_is_met_and_most_of_it_is_spent(search):
    report = search("prune", latency="0.03ms", time="3m")
    teacher, final = report.stages[0], report.stages[-1]
    assert report.within_budget and 0.015 < final.latency.p50 <= 0.03 < teacher.latency.p50
    assert final.top1 > 90


def test_a_cheap_candidate_that_knows_the_classes_teaches_and_replays(
    search, teacher_folder, photos, tmp_path
):
    student = {"shrink": {"width": 0.25, "resolution": 1, "macs": 1}, "distill": {"steps": 300}}
    given = {"teacher": str(teacher_folder), "data": photos, "precision": "float32"}
    compress.run("kd", out=(small := tmp_path / "small"), **student, **given)
    report = search(search={"candidates": [str(small)]}, max_drop=15)
    assert str(small) in {each.origin for each in report.candidates}
    assert report.recipe["assistant"] == str(small)
    starts = json.loads((tmp_path / "run" / "trials.json").read_bytes())["history"]["starts"]
    assert [each["knows_classes"] for each in starts if each["backbone"] == str(small)] == [True]
    assert ("run prune" in report.student_origin) == ("student" in report.recipe)
    assert "taught the student in the teacher's place" in " ".join(report.notes)
    compress.run(tmp_path / "run" / "recipe.yaml", out=tmp_path / "again")
    first, again = ((tmp_path / name / "model.onnx").read_bytes() for name in ("run", "again"))
    assert first == again


def test_an_impossible_size_gives_the_closest_model(search, tmp_path):
    report = search("prune", size="1KB", time="4m")
    assert not report.within_budget and report.stages[-1].size_mb < 0.015
    assert (tmp_path / "run" / "model.onnx").exists()
    assert len(report.candidates) < 6  # It stops once pruning has run out.


def test_if_no_student_is_good_enough_the_teacher_ships(search):
    report = search("prune", max_drop=1, student="support:hopeless", time="2m")
    assert report.drop.points <= 1 and report.stages[-1].macs == report.stages[0].macs
    assert (report.outcome, report.within_budget) == ("no evidence", False)  # on 60 images
    assert "so the teacher ships" in " ".join(report.notes)
    assert "student" not in report.recipe


@pytest.mark.download
def test_a_users_candidate_that_is_slower_than_the_teacher_is_left_out_aloud(search, capsys):
    with compress.progress.shown():
        report = search(
            search={"more_candidates": "timm:resnet18.a1_in1k", "candidates": []}, max_drop=15
        )
    assert "Skipping timm:resnet18.a1_in1k" in capsys.readouterr().err
    assert {each.origin for each in report.candidates} == {"the teacher"}


def test_a_teacher_that_fits_the_limit_beats_a_worse_student(search):
    given = {"student": "support:hopeless", "precision": "int8-weights", "time": "2m"}
    report = search("prune", size="1MB", **given)
    assert report.stages[-1].macs == report.stages[0].macs and report.stages[-1].top1 > 90


def test_with_no_time_for_a_trial_the_teacher_ships_as_it_is(search):
    report = search("prune", max_drop=15, time="8s")
    assert not report.candidates and report.stages[-1].precision == "float32"


def test_a_failed_training_is_noted_and_a_model_still_ships(search, monkeypatch):
    def diverge(*args):
        raise StageError("Training diverged.")

    monkeypatch.setattr("compress.distill.stage.train", diverge)
    report = search("prune", max_drop=1, precision="float32")
    assert "could not be made from the teacher: Training diverged" in " ".join(report.notes)
    assert report.stages[-1].top1 > 90


def test_a_student_named_by_a_relative_path_is_picked_from_another_folder(
    search, teacher_folder, tmp_path, monkeypatch
):
    monkeypatch.chdir(teacher_folder.parent)
    given = {"student": teacher_folder.name, "protect": ["0.0"], "precision": "float32"}
    search("prune", max_drop=15, time="40s", **given)
    monkeypatch.chdir(tmp_path)
    picked = compress.pick("run", 1, "picked")
    assert picked.recipe["protect"] == ["0.0"] and picked.recipe["student"] == str(teacher_folder)


def model_of(folder):
    return (folder / "model.onnx").read_bytes()


def test_any_trial_is_picked_without_training_and_the_search_goes_on(
    search, teacher_folder, photos, tmp_path, monkeypatch
):
    first, run = search("prune", max_drop=15, time="4m"), tmp_path / "run"
    (chosen,) = (each for each in first.candidates if each.chosen)
    other = next(each for each in first.candidates if each.macs != chosen.macs)
    with monkeypatch.context() as patch:
        patch.setattr("compress.distill.stage.train", None)
        shutil.rmtree(run / ".work")
        compress.pick(run, chosen.trial, tmp_path / "same", precision=first.recipe["precision"])
        moved = shutil.copytree(photos, tmp_path / "moved")
        picked = compress.pick(run, other.trial, tmp_path / "other", data=moved)
    assert model_of(tmp_path / "same") == model_of(run)
    assert picked.stages[-1].macs == other.macs
    assert [each.trial for each in picked.candidates if each.chosen] == [other.trial]
    compress.run(tmp_path / "other" / "recipe.yaml", out=tmp_path / "again")
    assert model_of(tmp_path / "again") == model_of(tmp_path / "other")

    next(moved.glob("val/*/*.png")).unlink()
    refused = {
        "have changed since": lambda: compress.pick(run, 1, tmp_path / "x", data=moved),
        "has no trial 99": lambda: compress.pick(run, 99, tmp_path / "x"),
        "would replace the trials": lambda: compress.pick(run, 1, run, overwrite=True),
        "no finished search": lambda: compress.pick(teacher_folder, 1, tmp_path / "x"),
        "these differ: seed": lambda: search("prune", max_drop=15, seed=1, continue_=True),
        "a minute longer": lambda: search("prune", max_drop=15, time="1m", continue_=True),
    }
    for message, command in refused.items():
        with pytest.raises(InputError, match=message):
            command()

    longer = search("prune", time="9m", continue_=True)
    assert longer.recipe["max_drop"] == 15
    assert [each.macs for each in longer.candidates][: len(first.candidates)] == [
        each.macs for each in first.candidates
    ]
    assert longer.stages[-1].latency.p50 <= first.stages[-1].latency.p50
    compress.run(run / "recipe.yaml", out=tmp_path / "longer")
    assert model_of(tmp_path / "longer") == model_of(run)
    assert json.loads((run / "trials.json").read_bytes())["format"] == 1
