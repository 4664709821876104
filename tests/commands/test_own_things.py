"""Users' own models and data, through whole commands."""

import shutil
from unicodedata import normalize

import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image
from support import TINY, write_images
from torch import nn
from torchvision.datasets import ImageFolder

import compress
from compress import InputError
from compress.config.model import ModelOptions
from compress.config.recipe import Recipe
from compress.distill.device import CPU
from compress.distill.teacher_outputs import TeacherOutputs
from compress.export.classifier import Classifier
from compress.networks.loading.load import load
from compress.networks.teachers import load_teacher

QUICK = {"distill": {"steps": 40}, "precision": "float32"}


def test_a_messy_copy_scores_as_the_clean_one(teacher_folder, photos, tmp_path):
    def on_its_side(image, file):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
        image.transpose(Image.Transpose.ROTATE_90).save(file.with_suffix(".png"), exif=exif)

    savers = [
        on_its_side,
        lambda image, file: image.save(file.with_suffix(".WEBP"), lossless=True),
        lambda image, file: image.save(file.with_suffix(".bmp")),
        lambda image, file: image.convert("CMYK").save(file.with_suffix(".TIF")),
        lambda image, file: image.convert("RGBA").save(file.with_suffix(".jpg"), "PNG"),
        lambda image, file: image.save(file, "PNG"),
    ]
    for at, file in enumerate(sorted(photos.glob("test/*/*"))):
        folder = tmp_path / "Test" / file.parent.name.upper()
        (folder / ".ipynb_checkpoints").mkdir(parents=True, exist_ok=True)
        savers[at % 6](Image.open(file), folder / normalize("NFD", f"фото é {at}"))
        for litter in (".DS_Store", "._1.png", "Thumbs.db", ".ipynb_checkpoints/1.png"):
            (folder / litter).write_bytes(file.read_bytes())
    shutil.copytree(photos / "train", tmp_path / "TRAIN")
    shutil.copy(photos / "train/rows/0.png", folder)
    (folder / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    clean, messy = (compress.evaluate(teacher_folder, data) for data in (photos, tmp_path))
    assert (messy.images, messy.recalls) == (clean.images, clean.recalls)


def test_with_no_labels_the_budget_is_agreement(teacher_folder, photos, tmp_path):
    (bare := tmp_path / "bare").mkdir()
    for at, file in enumerate(sorted(photos.glob("*/*/*"))):
        shutil.copy(file, bare / f"{at}.png")
    given = {"teacher": str(teacher_folder), "data": bare, "out": tmp_path / "run"}
    with pytest.raises(InputError, match="--min-agreement"):
        compress.run("kd", max_drop=1, **given)
    report = compress.run("kd", shrink={"end": "1"}, min_agreement=80, **QUICK, **given)
    assert (report.stages[0].top1, report.budget[0].name) == (100, "min_agreement")
    assert report.within_budget and "the teacher's answer on" in report.verdict
    assert compress.evaluate(given["out"], photos).top1 > 80


def test_a_module_and_datasets_from_python(teacher, photos, tmp_path):
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = teacher.module

        def forward(self, x):
            return {"logits": self.net(x)}

    module = nn.DataParallel(Wrapped()).train().cpu()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    data = {split: ImageFolder(photos / split) for split in ("train", "val", "test")}
    report = compress.run(
        "kd", teacher=module, data=data, input_size=32, out=tmp_path, protect="net.1", **QUICK
    )
    assert report.stages[-1].top1 > 85 and set(report.recipe["shrink"]["widths"]) == {
        "net.2.0",
        "net.3.conv1",
    }
    assert module.training and all(v.equal(before[k]) for k, v in module.state_dict().items())
    with pytest.raises(InputError, match="given in Python"):
        load(str(tmp_path), ModelOptions())


def test_an_ensemble_teaches_the_mean_of_its_members_soft_targets(
    teacher, teacher_folder, photos, data, views, tmp_path
):
    other = tmp_path / "other"
    compress.teach(
        model=TINY,
        data=photos,
        out=other,
        input_size=32,
        mean=[0.5] * 3,
        std=[0.3] * 3,
        train={"steps": 20},
    )
    names = [str(teacher_folder), str(other)]
    ensemble = load_teacher(Recipe(teacher=names, data=photos), data)
    targets = (
        TeacherOutputs(ensemble, views, [], True, temperature=4).for_batch(np.arange(8), CPU).logits
    )
    each = [
        ensemble.task.probabilities(m.logits(m.render(views, range(8))).numpy() / 4)
        for m in ensemble.members
    ]
    assert np.allclose(
        ensemble.task.probabilities(targets.numpy() / 4), np.mean(each, 0), atol=1e-4
    )

    report = compress.run("bckd", teacher=names, data=photos, out=tmp_path / "run", **QUICK)
    assert report.stages[0].macs == 2 * teacher.structure.macs and report.stages[-1].top1 > 80


def test_a_transformers_folder_is_a_teacher_and_loses_heads(tmp_path):
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 64}
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, num_hidden_layers=2, id2label=dict(enumerate("cab")), **sizes
    )
    module = transformers.ViTForImageClassification(config).eval()
    module.save_pretrained(folder := tmp_path / "hf")
    (processor := transformers.ViTImageProcessor(size={"height": 32, "width": 32})).save_pretrained(
        folder
    )
    photos = write_images(tmp_path / "photos", 40, ["."])
    options = {"distill": {"steps": 2}, "precision": "float32"}
    report = compress.run(
        "kd", teacher=f"hf:{folder}", data=photos, out=tmp_path / "run", **options
    )
    assert sorted(report.recipe["shrink"]["widths"].values()) == [2, 2, 32, 32]

    exported = Classifier(tmp_path / "run" / "teacher.onnx")
    with torch.no_grad():
        expected = module(**processor(Image.open(photos / "0.png"), return_tensors="pt")).logits
    assert exported.labels == list("cab")
    assert np.allclose(exported.logits([photos / "0.png"]), expected, atol=2e-3)
    assert load(str(tmp_path / "run"), ModelOptions()).structure.macs == report.stages[-1].macs


def test_predict_takes_pil_images_and_names_what_is_missing(teacher_folder, photos):
    file = photos / "test/rows/0.png"
    first, second = compress.predict(teacher_folder, [file, Image.open(file)])
    assert first.probabilities == second.probabilities
    with pytest.raises(InputError, match="There is no file"):
        compress.predict(teacher_folder, photos / "absent.png")
