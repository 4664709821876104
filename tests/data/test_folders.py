from collections import Counter

import pytest
from support import write_images

from compress import InputError, progress
from compress.data.folders import read_data


@pytest.fixture
def notes():
    with progress.taking_notes() as taken:
        yield taken


def test_classes_are_matched_by_name_when_val_lacks_one(tmp_path):
    write_images(tmp_path / "train", 2, ["1", "2", "10"])
    write_images(tmp_path / "Valid", 2, ["1", "2"])
    write_images(tmp_path / "TEST", 2, ["1", "2", "10"])
    data = read_data(tmp_path)
    assert data.classes == ["1", "10", "2"]
    assert data.val.targets(data.classes).tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("folders", "sizes"), [(["."], (18, 2, 4)), (["train", "test"], (24, 8, 16))]
)
def test_missing_splits_are_made_without_overlap(tmp_path, folders, sizes, notes):
    for folder in folders:
        write_images(tmp_path / folder, 24)
    data = read_data(tmp_path)
    splits = data.train, data.val, data.test
    assert [set(Counter(split.names).values()) for split in splits] == [{size} for size in sizes]
    assert len({file for split in splits for file in split.files}) == 3 * sum(sizes)
    assert "held-out" in notes[0]


def test_litter_is_not_data_and_a_broken_image_is_skipped(tmp_path, notes):
    write_images(tmp_path, 12)
    write_images(tmp_path, 2, [".ipynb_checkpoints", "__MACOSX"])
    for name in (".DS_Store", "._0.png", "Thumbs.db", "notes.txt", "broken.JPG"):
        (tmp_path / "rows" / name).write_text("no picture")
    data = read_data(tmp_path)
    assert data.classes == ["checks", "columns", "rows"]
    assert len(data.train) + len(data.val) + len(data.test) == 36
    assert "Skipped 1 " in notes[0] and "broken.JPG" in notes[0]


def test_many_broken_images_stop_the_run(tmp_path):
    for file in list(write_images(tmp_path, 4).glob("*/*"))[:3]:
        file.write_text("")
        file.rename(file.with_suffix(".HEIC"))
    with pytest.raises(InputError, match="3 of 12 images"):
        read_data(tmp_path)


@pytest.mark.parametrize(
    ("folder", "count", "classes", "message"),
    [
        (".", 9, ["one"], "at least two classes"),
        (".", 1, ["a", "b"], "too few images"),
        ("val", 9, ["a", "b"], "no train folder"),
        (".", 0, ["a", "b"], "no class folders"),
    ],
)
def test_unusable_folders_are_explained(tmp_path, folder, count, classes, message):
    write_images(tmp_path / folder, count, classes)
    with pytest.raises(InputError, match=message):
        read_data(tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    assert read_data(write_images(tmp_path, 12, ["bus", "train"])).classes == ["bus", "train"]


def test_splits_are_never_taken_for_classes(tmp_path):
    write_images(tmp_path / "Training", 3, ["cat", "dog"])
    write_images(tmp_path / "Testing", 3, ["Cat", "DOG"])
    assert read_data(tmp_path).classes == ["cat", "dog"]
    for name in ("seg_train", "seg_test"):
        write_images(tmp_path / "other" / name, 3)
    with pytest.raises(InputError, match="look like splits"):
        read_data(tmp_path / "other")
