import os
from pathlib import Path

import pytest
import yaml

from compress import InputError
from compress.cli.options import with_settings
from compress.config.loader import NAMED, load_recipe, replayable

NEEDED = {"teacher": "timm:resnet18", "data": "photos"}


def test_the_named_recipes_are_valid():
    names = sorted(file.stem for file in NAMED.glob("*.yaml"))
    assert names == ["auto", "bckd", "kd", "prune", "quantize", "sp"]
    assert [bool(load_recipe(name, NEEDED).distill) for name in names].count(False) == 1


def test_every_error_is_listed_at_once(tmp_path):
    (file := tmp_path / "r.yaml").write_text(
        "techer: x\ntime: 3 weeks\nshrink: {width: 2}\ndistill: {loss: {kdd: 1}, batch: 1}"
    )
    with pytest.raises(InputError) as caught:
        load_recipe(file, {"precision": "int4"})
    for expected in (
        "techer: no such option. Did you mean 'teacher'?",
        "distill.loss.kdd: no such option. Did you mean 'kd'?",
        "teacher: missing",
        "data: missing",
        "time: write a number",
        "shrink.width: Input should be less than or equal to 1 (got 2)",
        "distill.batch:",
        "'int4'",
    ):
        assert expected in str(caught.value)


def test_options_override_the_file_key_by_key():
    distill = load_recipe("bckd", NEEDED | {"distill": {"loss": {"kd": 2}}}).distill
    assert (distill.loss.kd, distill.loss.feature_maps, distill.temperature) == (2, 1, 4)


def test_units_and_lists_are_read_as_people_type_them():
    given = {"time": "1.5 M", "latency": "500us", "size": "800KB", "mean": "0.5, 0.4,0.3", "std": 2}
    recipe = load_recipe("kd", NEEDED | given | {"classes": [1, 2, 10]})
    assert (recipe.time, recipe.latency, recipe.size) == (90, 0.5, 0.8)
    assert (recipe.mean, recipe.std, recipe.classes) == ([0.5, 0.4, 0.3], [2], ["1", "2", "10"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    text = "teacher: x\r\ndata: blüten\r\ndistill:\r\n  learning_rate: 1e-4\r\n"
    (file := tmp_path / "r.yaml").write_bytes(text.encode(encoding))
    recipe = load_recipe(file, {})
    assert (recipe.data.name, recipe.distill.learning_rate) == ("blüten", 1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "seed is given twice"),
        ("- seed", "key: value"),
        ("seed: [", "not valid YAML"),
        ("#" * 1_000_001, "over 1 MB"),
        ("seed: &a [*a, *a]", "100,000 values"),
        ("[" * 5000, "not valid YAML"),
        ("a: &a " + "x" * 50_000 + "\nseed: [" + "*a," * 20_000 + "]", "1,000,000 characters"),
        ("data: !!timestamp 2024-02-30", "not valid YAML"),
        ('data: "\\UFFFFFFFF"', "not valid YAML"),
        ('weights: "a\\0"', "no file or model can have this name"),
        ("max_drop: no", "valid number"),
        ("seed: " + "x" * 500_000, "valid integer"),
        ("mean: [" + "x," * 5000 + "]", "and 4,980 more"),
        ("batch: 1000000000", "less than or equal to 1024"),
        ("threads: 1000000000", "less than or equal to 1024"),
        ("distill: {batch: 1000000000}", "less than or equal to 65536"),
        ("distill: {epochs: 1e300}", "less than or equal to"),
        ("format: 2", "format"),
        ("time: 1m\ndistill: {steps: 5}", "time and distill.steps"),
        ("distill: {loss: {kd: 0}}", "at least one term"),
    ],
    ids=lambda text: text[:20],
)
def test_unclear_files_are_refused(tmp_path, text, message):
    (file := tmp_path / "r.yaml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        load_recipe(file, NEEDED)
    assert len(str(caught.value)) < 3000


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("classes", "[007, 010, 1.10, 1_000]", ["007", "010", "1.10", "1_000"]),
        ("classes", "[no, yes, null, ~, 12:30, =]", ["no", "yes", "null", "~", "12:30", "="]),
        ("out", "2024", Path("2024")),
        ("out", "2024-02-30", Path("2024-02-30")),
        ("out", "'null'", Path("null")),
        ("out", "~no-such-user", Path("~no-such-user")),
        ("seed", "010", 10),
        ("labels", "no", False),
        ("latency", "1.0e-05", 1e-5),
        ("max_drop", "null", None),
        ("format", "1", 1),
    ],
)
def test_a_value_is_converted_by_its_option_and_not_by_yaml(tmp_path, key, typed, value):
    (file := tmp_path / "r.yaml").write_text(f"{key}: {typed}")
    assert getattr(load_recipe(file, NEEDED), key) == value
    assert getattr(load_recipe("kd", with_settings(NEEDED, [f"{key}={typed}"])), key) == value


def test_a_setting_may_hold_yamls_punctuation():
    assert with_settings({}, ["data=*batch #2: cats"]) == {"data": "*batch #2: cats"}


def test_anchors_and_merge_keys_still_work(tmp_path):
    text = "distill: {}\nrounds:\n- &a {steps: 5, freeze: 0.5}\n- {<<: *a, steps: 7}"
    (file := tmp_path / "r.yaml").write_text(text)
    rounds = load_recipe(file, NEEDED).rounds
    assert [(each.steps, each.freeze) for each in rounds] == [(5, 0.5), (7, 0.5)]


def test_latin_1_names_survive_a_written_recipe(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    recipe = load_recipe("kd", {"teacher": [f"{name}.py:net"], "data": name, "student": name})
    (file := tmp_path / "r.yaml").write_text(yaml.safe_dump(replayable(recipe), allow_unicode=True))
    assert load_recipe(file, {}) == recipe


def test_a_new_length_replaces_the_files(tmp_path):
    (file := tmp_path / "r.yaml").write_text("distill: {steps: 5}")
    assert load_recipe(file, NEEDED | {"time": "1m"}).distill.steps is None
    assert load_recipe(file, NEEDED | {"distill": {"epochs": 2}}).distill.steps is None


@pytest.mark.parametrize(
    ("name", "options", "searches"),
    [
        (None, {}, True),
        (None, {"latency": "2ms"}, True),
        (None, {"shrink": {"width": 0.5}}, False),
        ("prune", {}, False),
        ("prune", {"max_drop": 2}, True),
        ("kd", {"max_drop": 2}, False),
    ],
)
def test_a_budget_starts_the_search_unless_the_cut_is_given(name, options, searches):
    recipe = load_recipe(name, NEEDED | options)
    assert recipe.searches == searches


def test_a_written_recipe_finds_the_datas_other_files_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (names := Path("names.txt")).touch()
    values = replayable(load_recipe("kd", NEEDED | {"class_names": names, "image_folder": "."}))
    assert (values["class_names"], values["image_folder"]) == (
        str(names.resolve()),
        str(Path.cwd()),
    )
