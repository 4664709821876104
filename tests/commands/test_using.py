"""`eval` and `predict`, and how a model settles doubts about the data."""

import json
import runpy
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from support import CLASSES, write_images

import compress
from compress import InputError
from compress.commands.job import do_job
from compress.commands.objects import Objects
from compress.config.loader import load_recipe
from compress.data.checks import fingerprint
from compress.data.decode import decode
from compress.data.read import read_data
from compress.export.classifier import MADE_FROM


@pytest.fixture
def model(teacher_folder):
    return onnx.load(teacher_folder / "model.onnx")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_eval_scores_only_what_the_model_has_not_seen(model, photos, tmp_path, is_recorded):
    data = read_data(own := write_images(tmp_path / "own", 12, seed=5))
    metadata = {each.key: each.value for each in model.metadata_props if each.key != MADE_FROM}
    record = {MADE_FROM: json.dumps(fingerprint(data.val.files))} if is_recorded else {}
    onnx.helper.set_model_props(model, metadata | record)
    onnx.save(model, tmp_path / "model.onnx")

    def scored(folder):
        result = compress.evaluate(tmp_path, folder)
        return result.split, result.images

    assert scored(own) == ("test", len(data.test))
    assert scored(photos / "test") == ("all", 60)
    fresh = write_images(tmp_path / "fresh", 12, seed=6)
    assert scored(fresh) == (("all", 36) if is_recorded else ("test", 6))


def test_predict_gives_one_result_for_each_input(teacher_folder, photos, tmp_path):
    good = photos / "test/rows/0.png"
    (cut := tmp_path / "cut.png").write_bytes(good.read_bytes()[:200])
    with Image.open(cut) as broken, Image.open(good) as whole:
        results = compress.predict(teacher_folder, [cut, good, broken, whole])
    assert [each.label for each in results] == [None, "rows", None, "rows"]
    assert "cut.png" in results[0].error and results[1].error is None


def test_outputs_that_are_nan_are_an_error(model, photos, tmp_path):
    bias = next(each for each in model.graph.initializer if list(each.dims) == [len(CLASSES)])
    bias.CopyFrom(onnx.numpy_helper.from_array(np.float32([0, np.nan, 0]), bias.name))
    onnx.save(model, tmp_path / "model.onnx")
    for verb in (compress.evaluate, compress.predict):
        with pytest.raises(InputError, match="NaN"):
            verb(tmp_path, photos / "test")


def test_the_teacher_chooses_the_depth_of_the_classes(teacher_folder, tmp_path):
    write_images(tmp_path / "data/stripes", 8, CLASSES[1:])
    write_images(tmp_path / "data/other", 8, CLASSES[:1], seed=1)
    given = {"teacher": str(teacher_folder), "data": tmp_path / "data", "out": tmp_path / "run"}
    recipe = load_recipe("quantize", given)
    assert do_job(recipe, Objects(), lambda data, _: data.classes, steps=1) == CLASSES
    assert list(compress.evaluate(teacher_folder, given["data"], "all").recalls) == CLASSES


def test_the_python_snippet_shows_pictures_as_training_does(teacher_folder, tmp_path):
    compress.export_bundle(run := shutil.copytree(teacher_folder, tmp_path / "run"))
    as_shown = runpy.run_path(str(run / "bundle/classify.py"))["as_shown"]
    ramp = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
    arrays = [np.dstack([ramp * 0 + ink] * 3 + [ramp]) for ink in (0, 255)]
    arrays += [ramp / np.float32(255), ramp.astype(np.int32) - 9, ramp.astype(np.uint16) * 200]
    cases = [(array, "tiff", 1) for array in arrays] + [(ramp, "png", turn) for turn in range(2, 9)]
    for array, suffix, orientation in cases:
        (exif := Image.Exif())[0x0112] = orientation
        Image.fromarray(array).save(file := tmp_path / f"picture.{suffix}", exif=exif)
        with Image.open(file) as stored:
            assert np.array_equal(as_shown(stored), decode(file))
