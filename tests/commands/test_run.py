import json

import pytest
import torch
import yaml
from support import TINY, write_images

import compress
from compress import InputError
from compress.commands.folder import claim
from compress.config.loader import load_recipe
from compress.export.classifier import Classifier


@pytest.fixture
def given(teacher_folder, photos, tmp_path):
    return {"teacher": str(teacher_folder), "data": photos, "out": tmp_path / "run"}


@pytest.fixture(scope="module")
def pruned(teacher_folder, photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("pruned")
    options = {
        "shrink": {"macs": 0.3, "resolution": 24},
        "distill": {"steps": 40},
        "max_drop": 10,
        "device": "cpu",
    }
    return out, compress.run("prune", teacher=str(teacher_folder), data=photos, out=out, **options)


def test_the_report_tells_of_the_files_that_were_written(pruned, photos):
    out, report = pruned
    teacher, cut, distilled, final = report.stages
    assert [stage.name for stage in report.stages] == [
        "teacher",
        "pruned",
        "distilled",
        "quantized",
    ]
    assert final.top1 == compress.evaluate(out / "model.onnx", photos).top1 > 90
    assert teacher.top1 == compress.evaluate(out / "teacher.onnx", photos / "test").top1
    assert final.size_mb == (out / "model.onnx").stat().st_size / 1e6 < teacher.size_mb / 4
    assert cut.macs == distilled.macs <= 0.3 * teacher.macs
    assert report.drop.points == pytest.approx(teacher.top1 - final.top1, abs=1e-5)
    assert report.within_budget and report.verdict in (out / "report.html").read_text()
    written, whole = json.loads((out / "report.json").read_text()), report.model_dump(mode="json")
    assert written.keys() == whole.keys() and written["outcome"] in ("proven", "likely")
    assert all(
        written[key] == whole[key]
        for key in whole.keys() - {"out", "recipe", "notes", "disagreements"}
    )


def test_the_written_recipe_makes_the_same_file_again(pruned, tmp_path):
    out, _ = pruned
    recipe = yaml.safe_load((out / "recipe.yaml").read_text())
    assert recipe["distill"]["steps"] == 40 and recipe["precision"] != "auto"
    compress.run(out / "recipe.yaml", out=tmp_path)
    assert (tmp_path / "model.onnx").read_bytes() == (out / "model.onnx").read_bytes()


def test_a_run_folder_is_a_student_for_the_next_run(pruned, given):
    out, first = pruned
    report = compress.run(
        "sp", student=str(out), distill={"steps": 3}, precision="float32", **given
    )
    assert (report.stages[1].name, report.stages[1].top1) == ("student", first.stages[2].top1)
    assert report.stages[-1].macs == first.stages[-1].macs


def test_another_architecture_is_pruned_in_turn_and_takes_pixels(given):
    options = {"shrink": {"width": 0.5}, "distill": {"steps": 3}, "precision": "int8"}
    report = compress.run("bckd", student="builtin:wrn16_1", input="uint8", **options, **given)
    assert report.stages[-1].parameters < 50_000
    assert Classifier(given["out"] / "model.onnx").input.type == "tensor(uint8)"


@pytest.mark.download
def test_a_pretrained_student_is_useful_before_it_trains(given):
    options = {"student": "timm:resnet18.a1_in1k", "distill": {"steps": 1}, "precision": "float32"}
    report = compress.run("kd", **options, **given)
    assert report.stages[1].top1 > 80
    assert "timm/resnet18.a1_in1k (licence: apache-2.0)" in " ".join(report.notes)


def test_class_names_stay_text_in_the_page(teacher, tmp_path):
    names = ["<img src=x onerror=alert(1)>", "b & [red]", "ünï"]
    torch.save(teacher.module.state_dict(), weights := tmp_path / "w.pt")
    photos = write_images(tmp_path / "photos", 24, names)
    compress.run(
        "quantize", teacher=TINY, weights=weights, input_size=32, data=photos, out=tmp_path / "run"
    )
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page and "ünï" in page
    assert Classifier(tmp_path / "run" / "model.onnx").labels == names


def test_a_teacher_with_another_class_order_is_stopped_then_cured(teacher, tmp_path):
    torch.save(teacher.module.state_dict(), weights := tmp_path / "w.pt")
    photos = write_images(tmp_path / "photos", 150, ["1", "2", "10"])
    given = {"teacher": TINY, "weights": weights, "input_size": 32, "data": photos}
    given |= {"out": tmp_path / "run", "precision": "float32"}
    with pytest.raises(InputError, match="--classes 1,2,10"):
        compress.run("quantize", **given)
    assert compress.run("quantize", classes="1,2,10", **given).stages[0].top1 > 90


def test_nothing_is_overwritten_unasked(pruned, given, teacher_folder, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for options, message in (
        ({"out": pruned[0]}, "--overwrite"),
        ({"out": tmp_path, "overwrite": True}, "did not write"),
        ({"out": teacher_folder, "overwrite": True}, "which this command reads"),
        ({"out": given["data"] / "run"}, "read as a class"),
    ):
        with pytest.raises(InputError, match=message):
            compress.run("quantize", **given | options)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_two_runs_cannot_share_a_folder(given):
    with claim(load_recipe("kd", given)), pytest.raises(InputError, match="Another command"):
        compress.run("kd", **given)


def test_a_model_that_flattens_with_view_goes_all_the_way(photos, tmp_path):
    given = {"data": photos, "out": tmp_path / "teacher", "input_size": 32}
    compress.teach(model="support:Tutorial", train={"epochs": 60}, **given)
    given |= {"teacher": str(given["out"]), "out": tmp_path / "run", "input": "uint8"}
    report = compress.run("kd", distill={"steps": 3, "views": 0.6}, precision="float32", **given)
    assert "saw only 72 of the 120 training images" in " ".join(report.notes)


def test_an_assistant_must_know_the_classes(given):
    with pytest.raises(InputError, match="does not know the teacher's classes"):
        compress.run("kd", assistant="builtin:wrn16_1", distill={"steps": 1}, **given)
