import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from support import TINY
from torch import nn

import compress
from compress.commands.demo import SHIPPED
from compress.config.model import ModelOptions
from compress.config.stages import Augment
from compress.data.preprocess import Preprocess
from compress.data.splits import Split
from compress.distill.augmentation import checked_augment
from compress.distill.probe import fit_probe
from compress.networks.loading.load import load
from compress.networks.network import Network
from compress.runtime import progress, step_cache

FRAMING = Preprocess(resize=32, size=(32, 32))
Y, X = np.mgrid[:32, :32] - 15.5
LEFT_OR_RIGHT = """
import torch
from torch import nn

def make():
    net = nn.Sequential(nn.AvgPool2d((32, 16)), nn.Flatten(), nn.Linear(6, 2, bias=False))
    net[2].weight.data = torch.tensor([[1.0, -1.0] * 3, [-1.0, 1.0] * 3])
    net.pretrained_cfg = {"input_size": (3, 32, 32), "crop_pct": 1}
    return net
"""


def written(folder, pictures):
    """From each class's pictures, as arrays."""
    files = []
    for name, arrays in pictures.items():
        (folder / name).mkdir(parents=True)
        for number, pixels in enumerate(arrays):
            files.append(folder / name / f"{number}.png")
            Image.fromarray(np.clip(pixels, 0, 255).astype(np.uint8)).save(files[-1])
    return Split(files, [file.parent.name for file in files])


def noisy(pattern, count):
    return 50 + 150 * pattern + np.random.default_rng(0).normal(0, 8, (count, 32, 32))


def fashion(folder):
    with np.load(SHIPPED / "sample.npz") as sample:
        images, folders = sample["images"], sample["folders"]
    names = [name for name in np.unique(folders) if name.startswith("train")]
    return written(folder, {str(at): images[folders == n][:40] for at, n in enumerate(names)})


@pytest.mark.parametrize("labelled", [True, False])
def test_two_classes_of_forty_that_swap_turn_the_flip_off(tmp_path, labelled):
    halves = np.random.default_rng(0).random((38, 32, 16)) < 0.5
    patterns = np.array([X < 0, X > 0, *np.concatenate([halves, halves[..., ::-1]], 2)])
    train = written(tmp_path, {f"{at:02}": noisy(each, 8) for at, each in enumerate(patterns)})
    templates = nn.Linear(3 * 32 * 32, 40, bias=False)
    templates.weight.data = torch.tensor(patterns - 0.5).float().flatten(1).repeat(1, 3)
    teacher = Network(nn.Sequential(nn.Flatten(), templates), FRAMING, "test", (*train.classes,))
    with progress.taking_notes() as notes:
        images = train if labelled else train.unlabelled()
        assert checked_augment(teacher, images, Augment(crop=0.5), 0) == Augment(
            flip=False, crop=0.5
        )
    assert len(notes) == 1 and "00" in notes[0] and "01" in notes[0]
    assert checked_augment(teacher, train, Augment(flip=True), 0).flip


def test_sizes_turn_the_crop_off_and_a_resumed_run_remembers(tmp_path):
    train = written(tmp_path, {str(r): noisy(np.hypot(X, Y) < r, 20) for r in (6, 7.5, 9)})
    probe = fit_probe(train, FRAMING, 0)
    for images in (train, Split([], [])):  # The second time, no image is read.
        with (
            step_cache.caching(tmp_path / ".work", "images", None),
            progress.taking_notes() as notes,
        ):
            assert checked_augment(probe, images, Augment(), 0) == Augment(flip=True, crop=1)
        assert "augment.crop was turned off" in notes[0]


def test_clothes_keep_the_defaults_though_every_shoe_faces_left(tmp_path):
    train, teacher = fashion(tmp_path), load(str(SHIPPED), ModelOptions())
    assert checked_augment(teacher, train, Augment(), 0) == Augment()
    probe = fit_probe(train, teacher.preprocess, 0)
    assert checked_augment(probe, train, Augment(), 0, is_probe=True) == Augment()


def test_teach_learns_slopes_that_a_mirror_would_confuse(tmp_path):
    random = np.random.default_rng(0)

    def slopes(sign):
        periods, phases = random.uniform(1.3, 2, (60, 1, 1)), random.uniform(0, 6, (60, 1, 1))
        return 128 + 80 * np.sin((X + sign * Y) / periods + phases)

    written(data := tmp_path / "data", {"left": slopes(1), "right": slopes(-1)})
    (data / "left" / "patient 7.png").write_bytes(b"cut short")
    out = tmp_path / "out"
    taught = compress.teach(model=TINY, data=data, out=out, input_size=32, train={"steps": 60})
    assert (taught.augment, taught.val_top1) == (Augment(flip=False), 100)
    assert "patient 7" in " ".join(taught.notes)
    report = (out / "report.json").read_text()
    assert "Skipped 1" in report and "patient" not in report and tmp_path.name not in report


def test_a_run_records_that_a_flip_changes_the_class(tmp_path):
    for split in ("train", "val", "test"):
        sides = {"left": X < 0, "right": X > 0}
        pictures = {name: noisy(side, 20) + len(split) * 3 for name, side in sides.items()}
        written(tmp_path / "data" / split, pictures)
    (tmp_path / "net.py").write_text(LEFT_OR_RIGHT)
    compress.run(
        "kd",
        teacher=f"{tmp_path}/net.py:make",
        data=tmp_path / "data",
        out=tmp_path / "run",
        student=TINY,
        precision="float32",
        distill={"steps": 2},
    )
    recipe = yaml.safe_load((tmp_path / "run/recipe.yaml").read_text())
    assert recipe["distill"]["augment"]["flip"] is False
