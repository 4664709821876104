"""Layouts that data sets are published in. Listing opens no picture, so empty files will do."""

import json
from collections import Counter
from functools import partial

import pyarrow as pa
import pytest
from pyarrow import parquet

from compress import InputError
from compress.config.data import DataOptions
from compress.data.hints import Fit, Hints, fit_to_names
from compress.data.listing import list_data
from compress.runtime import progress

PETS = ["cat", "dog"] * 6
GROCERIES = ["Fruit/Apple/Gala", "Fruit/Apple/Pink-Lady", "Fruit/Banana", "Veg/Leek"]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def write(root):
    def write(name, *lines, encoding="utf-8"):
        (file := root / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("\n".join(lines), encoding)
        return file

    return write


@pytest.fixture
def fill(write):
    def fill(*folders, count=12):
        for folder in folders:
            for number in range(count):
                write(f"{folder}/{number}.jpg")

    return fill


@pytest.fixture
def notes():
    with progress.taking_notes() as taken:
        yield taken


def listed(source, model=(), **options):
    """List the data for a model that has these labels, or this many outputs with no names."""

    def by_count(classes):
        return Fit.COUNT if len(classes) == model else Fit.NONE

    fit = by_count if isinstance(model, int) else partial(fit_to_names, model)
    return list_data(source, Hints(DataOptions(**options), fit))


def sizes(listing):
    return {name: len(split) for name, split in listing.splits.items()}


def pairs(split, root):
    return [
        (file.relative_to(root).as_posix(), name)
        for file, name in zip(split.files, split.names, strict=True)
    ]


def test_one_line_says_what_was_found_and_the_model_is_not_asked(root, fill):
    class Listener(progress.Watcher):
        say = (said := []).append

    fill("train/cat", "train/dog", "val/cat")
    with progress.watched_by(Listener()):
        list_data(root, Hints(fit=pytest.fail))
    assert Listener.said == [
        "Found 24 train, 12 val images of 2 classes (cat, dog), labelled by the class folders."
    ]


@pytest.mark.parametrize(
    ("model", "options", "classes"),
    [
        (4, {}, ["Banana", "Gala", "Leek", "Pink-Lady"]),
        (2, {}, ["Fruit", "Veg"]),
        (["apple", "banana", "leek", "plum"], {}, ["Apple", "Banana", "Leek"]),
        (2, {"class_depth": 2}, ["Apple", "Banana", "Leek"]),
    ],
)
def test_nested_classes_are_read_at_the_depth_that_fits(root, fill, model, options, classes):
    fill(*(f"{split}/{folder}" for split in ("train", "test") for folder in GROCERIES), count=2)
    listing = listed(root, model, **options)
    assert (listing.classes, sizes(listing)) == (classes, {"train": 8, "test": 8})


def test_an_unclear_depth_is_asked_for(root, fill):
    fill("apple/fresh", "apple/rotten", "pear/fresh", "pear/rotten")
    for model in ((), 2):
        with pytest.raises(InputError, match="--class-depth 1,2 gives 4"):
            listed(root, model)
    assert listed(root, 4).classes == listed(root, class_depth="1,2").classes
    assert listed(root, class_depth=2).classes == ["fresh", "rotten"]


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["cat/images", "dog/images"], {"": 24}),
        (["all/cat", "all/dog"], {"": 24}),
        (["cat", "cat/more", "dog"], {"": 36}),
        (["v2/train/cat", "v2/train/dog", "v2/test/cat"], {"train": 24, "test": 12}),
        (["cat/train", "cat/test", "dog/train"], {"train": 24, "test": 12}),
        (["train/cat", "train/dog", "dev/cat", "eval/dog"], {"train": 24, "val": 12, "test": 12}),
    ],
)
def test_nesting_that_leaves_no_doubt_needs_no_flag(root, fill, folders, splits):
    fill(*folders)
    assert (listed(root).classes, sizes(listed(root))) == (["cat", "dog"], splits)


def test_a_class_called_train_may_have_folders_of_its_own(root, fill):
    fill("car/day", "car/night", "train/day", "train/night")
    assert listed(root, ["car", "train"]).classes == ["car", "train"]
    with pytest.raises(InputError, match="--class-depth 1 gives 2: car, train"):
        listed(root)


def test_whatever_is_not_used_is_named(root, fill, write, notes):
    fill("train/cat", "train/dog", "val/cat", "extra/cat", "train_masks/cat")
    for name in ("cover.jpg", "labels.xlsx", "more.zip", "README.md"):
        write(name)
    assert sizes(listed(root)) == {"train": 24, "val": 12}
    assert "25 pictures" in notes[0] and "12 in extra/, 12 in train_masks/" in notes[0]
    assert notes[1].startswith("Did not use labels.xlsx, more.zip.")


@pytest.mark.parametrize("folders", [("train_images", "test_images"), ("train", "test")])
@pytest.mark.parametrize(
    ("name", "names"),
    [
        ("label_num_to_disease_map.json", ['{"1": "blight", "0": "rust"}']),
        ("classes.txt", ["rust", "blight"]),
        ("class_names.csv", ["id,name", "0,rust", "1,blight"]),
    ],
)
def test_a_kaggle_folder_needs_no_flag(root, fill, write, notes, folders, name, names):
    fill(*folders)
    write("train.csv", "id_code,diagnosis", *(f"{n},{n % 2}" for n in range(12)))
    write("test.csv", "id_code", *map(str, range(12)))
    write("sample_submission.csv", "id_code,diagnosis", *(f"{n},{n % 2}" for n in range(12)))
    write(name, *names)
    expected = [(f"{folders[0]}/{n}.jpg", ["rust", "blight"][n % 2]) for n in range(12)]
    for source in (root, root / "train.csv"):
        listing = listed(source)
        assert [pairs(split, root) for split in listing.splits.values()] == [expected]
        assert listing.order == ["rust", "blight"]
    assert f"12 in {folders[1]}/" in notes[0] and "sample_submission.csv, test.csv." in notes[1]
    assert listed(root, ["0", "1"]).classes == ["0", "1"]


def test_ids_that_match_two_pictures_need_the_folder(root, fill, write):
    fill("small", "large")
    table = write("labels.csv", "id,label", "99,cat", *(f"{n},{p}" for n, p in enumerate(PETS)))
    with pytest.raises(InputError, match="--image-folder"):
        listed(table)
    split = listed(root, image_folder=root / "large").splits[""]
    assert pairs(split, root)[:2] == [("large/99", "cat"), ("large/0.jpg", "cat")]


def test_several_label_columns_are_settled_by_the_model_or_a_flag(root, fill, write):
    fill("photos")
    rows = (f"{n},{pet},{n % 3},a caption {n}" for n, pet in enumerate(PETS))
    write("train.csv", "id,species,age,text", *rows)
    with pytest.raises(InputError, match="--label-column 'species' gives 2"):
        listed(root)
    assert listed(root, 2).classes == listed(root, label_column="Species").classes == PETS[:2]
    with pytest.raises(InputError, match="Did you mean 'species'"):
        listed(root, label_column="specie")


def test_folders_that_are_only_parts_do_not_become_classes(root, write):
    for number in range(12):
        write(f"part_{number // 6}/p{number}.jpg")
    write("lesions.csv", "image,dx", *(f"p{n},{pet}" for n, pet in enumerate(PETS)))
    with pytest.raises(InputError, match="or a column of lesions"):
        listed(root)
    assert listed(root, PETS).classes == listed(root, label_column="dx").classes == PETS[:2]
    assert listed(root, class_depth=1).classes == ["part_0", "part_1"]


def test_lists_beside_class_folders_give_the_splits(root, fill, write):
    fill("images/cat", "images/dog", count=3)
    write("meta/train.txt", "cat/0 0", "cat/1 0", "dog/0 1", "dog/1 1")
    write("meta/test.txt", "cat/2 0", "dog/2 1")
    test = listed(root).splits["test"]
    assert pairs(test, root) == [("images/cat/2.jpg", "cat"), ("images/dog/2.jpg", "dog")]


def test_a_table_labels_the_one_split_that_has_no_class_folders(root, fill, write):
    fill("train/cat", "train/dog", "test")
    write("test.csv", "path,label", *(f"test/{n}.jpg,{pet}" for n, pet in enumerate(PETS)))
    listing = listed(root)
    assert (sizes(listing), listing.splits["test"].names) == ({"train": 24, "test": 12}, PETS)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("_classes.csv", ["filename, cat, dog"], lambda n: f"{n}.jpg, {1 - n % 2}, {n % 2}"),
        ("metadata.csv", ["file_name,label"], lambda n: f"{n}.jpg,{PETS[n]}"),
        ("metadata.jsonl", [], lambda n: json.dumps({"file_name": f"{n}.jpg", "label": PETS[n]})),
    ],
)
def test_a_table_in_each_split_is_read(root, fill, write, notes, name, header, line):
    for split in ("train", "valid"):
        fill(split)
        write(f"{split}/{name}", *header, *map(line, range(12)))
    splits = listed(root).splits
    assert {key: split.names for key, split in splits.items()} == {"train": PETS, "val": PETS}
    assert splits["val"].files[0] == root / "valid/0.jpg" and not notes


def test_a_list_with_spaces_takes_names_from_a_second_file(root, fill, write):
    fill("my photos", count=2)
    table = write("list.txt", "my photos/0.jpg 2", "my photos/1.jpg 1")
    names = write("words.txt", "tabby cat", "hot dog")
    assert listed(table).splits[""].names == ["2", "1"]
    assert listed(table, class_names=names).splits[""].names == ["hot dog", "tabby cat"]
    table = write("list.txt", "my photos/0.jpg hot dog", "my photos/1.jpg 7")
    assert listed(table).splits[""].names == ["hot dog", "7"]
    with pytest.raises(InputError, match="does not name all"):
        listed(table, class_names=names)


@pytest.mark.parametrize(
    ("labels", "model", "classes"),
    [
        (["Polish", "polish", "b", "B"], ["Polish", "polish", "b"], ["Polish", "b", "polish"]),
        (["Polish", "polish", "b"], 3, ["Polish", "b", "polish"]),
        (["A", "a", "b"], 2, ["A", "b"]),
        (["A", "a", "Cat", "cat"], (), ["A", "Cat", "a"]),
        (["1", "1,000", "5.0"], (), ["1", "1,000", "5"]),
    ],
)
def test_labels_that_look_alike_stay_apart_if_they_differ(fill, write, labels, model, classes):
    fill(".")
    table = write("l.csv", "path,label", *(f'{n}.jpg,"{label}"' for n, label in enumerate(labels)))
    assert listed(table, model).classes == classes


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1251", "кот"), ("cp1250", "kočka"), ("cp932", "ねこ")]
)
def test_another_code_page_is_refused(root, fill, write, encoding, label):
    fill(".")
    table = write("labels.csv", "path,label", f"0.jpg,{label}", "1.jpg,dog", encoding=encoding)
    for source in (table, root):
        with pytest.raises(InputError, match="save as CSV UTF-8"):
            listed(source)


def test_unusual_words_and_exported_numbers_are_read_as_meant(fill, write):
    fill(".")
    rows = [f"{n}.0,{['裂黎盯检', '2.000000e+00'][n % 2]}" for n in range(12)]
    assert listed(write("labels.csv", "id,label", *rows)).classes == ["2", "裂黎盯检"]


def write_parquet(file, names=None, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    features = {head: {"names": each} for head, each in (names or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(pa.table({"image": [b""] * 12, **columns}, metadata=metadata), file)


def test_one_configuration_of_a_repository_is_read(root, write, notes):
    for config, labels in (("pets", PETS), ("digits", [0, 1, 2] * 4)):
        for split in ("train", "dev", "extra"):
            write_parquet(root / config / f"{split}-00000-of-00001.parquet", label=labels)
    with pytest.raises(InputError, match=r"digits, pets\. Choose one with --data-config"):
        listed(root)
    listing = listed(root, data_config="pets")
    assert (listing.classes, sizes(listing)) == (PETS[:2], {"train": 12, "val": 12})
    assert "pets/extra-00000-of-00001.parquet" in notes[0]
    card = [
        {"config_name": "pets", "data_dir": "pets"},
        {
            "config_name": "more",
            "default": True,
            "data_files": [{"split": "train", "path": "digits/e*"}],
        },
    ]
    write("README.md", "---", json.dumps({"configs": card}), "---")
    assert Counter(listed(root).splits["train"].names) == {"0": 4, "1": 4, "2": 4}


def test_a_class_label_is_not_always_the_label(root):
    cameras = {"camera": ["front", "back", "side"]}
    write_parquet(file := root / "all.parquet", cameras, camera=[0, 1, 2] * 4, species=PETS)
    with pytest.raises(InputError, match="--label-column"):
        listed(file)
    assert listed(file, 2).classes == PETS[:2]
    assert listed(file, label_column="camera").order == cameras["camera"]


@pytest.mark.parametrize(("link", "target"), [("cat/up", ".."), ("cat/top", "../.."), ("me", "me")])
def test_a_loop_of_links_is_named(root, fill, link, target):
    fill("cat", "dog")
    (root / "kitten").symlink_to("cat")
    assert listed(root).classes == ["cat", "dog", "kitten"]
    (root / link).symlink_to(target)
    for source in (root, root / link):
        with pytest.raises(InputError, match="in a loop"):
            listed(source)
