import os
import shutil
import sys
from collections import Counter

import pytest
from support import write_images

from compress import InputError
from compress.data import checks
from compress.data.read import read_data
from compress.data.splits import Split
from compress.runtime import progress
from compress.tasks.classification import Classification


@pytest.fixture
def notes():
    with progress.taking_notes() as taken:
        yield taken


def test_classes_are_matched_by_name_when_val_lacks_one(tmp_path):
    write_images(tmp_path / "train", 2, ["1", "2", "10"])
    write_images(tmp_path / "Valid", 2, ["1", "2"], seed=1)
    write_images(tmp_path / "TEST", 2, ["1", "2", "10"], seed=2)
    data = read_data(tmp_path)
    assert data.classes == ["1", "10", "2"]
    assert Classification(tuple(data.classes)).targets(data.val).tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("folders", "sizes"), [(["."], (18, 2, 4)), (["train", "test"], (24, 8, 16))]
)
def test_missing_splits_are_made_without_overlap(tmp_path, folders, sizes, notes):
    for seed, folder in enumerate(folders):
        write_images(tmp_path / folder, 24, seed=seed)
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
    assert "Skipped 1 " in notes[-1] and "broken.JPG" in notes[-1]


def test_many_broken_images_stop_the_run(tmp_path):
    for file in list(write_images(tmp_path, 4).glob("*/*"))[:3]:
        file.write_text("")
        file.rename(file.with_suffix(".HEIC"))
    with pytest.raises(InputError, match="images cannot be read"):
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
    write_images(tmp_path / "Testing", 3, ["Cat", "DOG"], seed=1)
    assert read_data(tmp_path).classes == ["cat", "dog"]
    for seed, name in enumerate(("seg_train", "seg_test", "seg_val")):
        write_images(tmp_path / "other" / name / name, 3, seed=seed)
    data = read_data(tmp_path / "other")
    assert len(data.classes) == 3 and all("seg_test" in file.parts for file in data.test.files)


def test_a_copy_of_a_training_image_is_not_tested_on(tmp_path, notes):
    for seed, split in enumerate(("train", "val", "test")):
        write_images(tmp_path / split, 3, seed=seed)
    shutil.copy(tmp_path / "train/rows/0.png", tmp_path / "test/rows/again.png")
    shutil.copy(tmp_path / "val/rows/0.png", tmp_path / "test/rows/twice.png")
    assert len(read_data(tmp_path).test) == 9 and "2 test images that are copies" in notes[0]


@pytest.mark.parametrize("folders", [["."], ["train", "Val"]])
def test_bare_pictures_are_data_with_no_labels(tmp_path, folders):
    for seed, folder in enumerate(folders):
        write_images(tmp_path / folder, 24, ["."], seed)
    data = read_data(tmp_path)
    assert data.classes == [] and len(data.train) + len(data.val) + len(data.test) == 24 * len(
        folders
    )


def test_a_class_of_one_image_trains_and_the_rest_still_divide(tmp_path):
    write_images(tmp_path, 200, ["common"])
    write_images(tmp_path, 1, ["rare"], seed=1)
    data = read_data(tmp_path)
    assert "rare" in data.train.names and (len(data.val), len(data.test)) == (17, 33)


def test_a_short_time_takes_a_sample_that_a_recipe_can_take_again(tmp_path, monkeypatch, notes):
    monkeypatch.setattr(checks, "MIN_SAMPLE_SIZE", 24)
    data = read_data(write_images(tmp_path, 30), seconds=1e-3)
    assert (len(data.train), data.sampled, len(data.classes)) == (24, 24, 3)
    assert read_data(tmp_path, train_images=24).train == data.train
    assert any("24 of the 69 train images" in note for note in notes)


def test_a_small_sample_is_not_the_first_classes_and_a_draw_lacks_none():
    names = [f"{number:03}" for number in range(200) for _ in range(50)] + ["rare"]
    split = Split(list(range(len(names))), names)
    for some in (split.sample(40), split.evenly(40)):
        assert len(some.classes) == 40 and some.classes[-2] > "150"
    assert len(split.stratified(400, every_class=True).classes) == 201


def test_one_file_more_or_less_leaves_the_division_as_it_was(tmp_path):
    before = read_data(write_images(tmp_path, 40))
    before.train.files[0].unlink()
    write_images(tmp_path, 8, ["a new class"], seed=1)
    after = read_data(tmp_path)
    assert len(set(before.train.files) & {*after.val.files, *after.test.files}) <= 1


def test_many_tiny_classes_fill_val_and_test(tmp_path):
    data = read_data(write_images(tmp_path, 5, [f"kind{number}" for number in range(30)]))
    assert (len(data.train), len(data.val), len(data.test)) == (120, 10, 20)


def test_a_placeholder_folder_is_no_class(tmp_path):
    write_images(tmp_path / "train", 6)
    write_images(tmp_path / "val", 6, seed=1)
    write_images(tmp_path / "test", 6, ["unknown"], seed=2)
    data = read_data(tmp_path)
    assert len(data.classes) == 3 and len(data.val) + len(data.test) == 18


def test_folders_need_not_be_taken_for_classes(tmp_path):
    labelled, bare = read_data(write_images(tmp_path, 12)), read_data(tmp_path, labels=False)
    assert bare.classes == [] and bare.test.files == labelled.test.files


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_unicode_is_spelt_out(tmp_path):
    data = read_data(write_images(tmp_path, 12, ["tea", os.fsdecode(b"caf\xe9")]))
    assert data.classes == ["caf\\udce9", "tea"]


def test_only_changed_images_are_checked_again(tmp_path, monkeypatch):
    for seed, split in enumerate(("train", "val", "test")):
        write_images(tmp_path / "photos" / split, 3, seed=seed)
    first, decoded = read_data(tmp_path / "photos", tmp_path), []
    monkeypatch.setattr(checks, "decode", lambda file, **_: decoded.append(file))
    assert read_data(tmp_path / "photos", tmp_path) == first and not decoded
    stat = (file := first.val.files[0]).stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert read_data(tmp_path / "photos", tmp_path).identity != first.identity
    assert decoded == first.val.files


def test_sampled_test_images_keep_the_classes_shares_unless_all_count_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MIN_SAMPLE_SIZE", 24)
    rare = [f"rare{number}" for number in range(10)]
    for seed, split in enumerate(("train", "val", "test")):
        write_images(tmp_path / split, 50, ["common"], seed)
        write_images(tmp_path / split, 1, rare, seed + 3)
    assert read_data(tmp_path, seconds=1e-3).test.names.count("common") >= 10
    assert len(read_data(tmp_path, seconds=1e-3, balanced=True).test.classes) == 11
