"""Files that released versions wrote. They are never made again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

import compress
from compress.config.loader import load_recipe
from compress.config.model import ModelOptions
from compress.networks.loading.load import load

FORMAT_1 = Path(__file__).with_name("format-1")
# Version 0.1.0 wrote these two folders, from the pictures of the `photos` fixture.
RUN, TAUGHT = (Path(__file__).with_name("0.1.0") / name for name in ("run", "teacher"))


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def test_a_pruned_student_gives_the_answers_that_it_gave():
    network = load(str(FORMAT_1), ModelOptions())
    logits = network.logits(torch.linspace(-2, 2, 3 * 32 * 32).view(1, 3, 32, 32))[0]
    expected = json.loads((FORMAT_1 / "logits.json").read_bytes())
    assert logits.tolist() == pytest.approx(expected, abs=1e-4)


def test_a_searchs_recipe_opens_whole_and_still_trains_its_norms():
    recipe = load_recipe(file := FORMAT_1 / "recipe.yaml", {})
    assert contains(recipe.model_dump(mode="json"), yaml.safe_load(file.read_bytes()))
    assert not any(turn.shrink.fold_norms for turn in recipe.rounds)


def recorded_top1(folder):
    report = json.loads((folder / "report.json").read_bytes())
    return report["stages"][-1]["top1"] if "stages" in report else report["val_top1"]


@pytest.mark.parametrize(("folder", "split"), [(RUN, "test"), (TAUGHT, "val")])
def test_a_released_folder_predicts_scores_and_exports(folder, split, photos, tmp_path):
    assert compress.predict(folder, photos / "test/rows/0.png")[0].label == "rows"
    assert compress.evaluate(folder, photos, split).top1 == pytest.approx(recorded_top1(folder))
    compress.export_bundle(folder, tmp_path)
    assert (tmp_path / "model.onnx").read_bytes() == (folder / "model.onnx").read_bytes()


@pytest.mark.parametrize(("teacher", "student"), [(RUN, TAUGHT), (TAUGHT, RUN)])
def test_a_released_folder_is_a_teacher_and_a_student(teacher, student, photos, tmp_path):
    given = {"teacher": teacher, "student": student, "data": photos, "out": tmp_path}
    report = compress.run("quantize", precision="float32", **given)
    stages = json.loads((RUN / "report.json").read_bytes())["stages"]
    recorded = {TAUGHT: stages[0], RUN: stages[-2]}
    for stage, folder in zip(report.stages, (teacher, student), strict=False):
        assert (stage.top1, stage.macs) == (recorded[folder]["top1"], recorded[folder]["macs"])


def test_a_released_recipe_replays_into_its_own_folder(photos, tmp_path):
    out = shutil.copytree(RUN, tmp_path / "run")
    given = {"teacher": TAUGHT, "data": photos, "out": out, "overwrite": True}
    final = compress.run(RUN / "recipe.yaml", **given).stages[-1]
    recorded = json.loads((RUN / "report.json").read_bytes())["stages"][-1]
    assert (final.macs, final.precision) == (recorded["macs"], recorded["precision"])
    assert final.top1 == pytest.approx(recorded["top1"], abs=4)
    assert not list(out.glob("*.bak"))
