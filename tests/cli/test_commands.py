import json
import subprocess
import sys
from importlib import metadata

import pytest

from compress.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*words):
        monkeypatch.setattr(sys, "argv", ["edge-compress", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_a_missed_budget_exits_3_and_still_writes_the_model(
    command, teacher_folder, photos, tmp_path
):
    given = "--teacher", teacher_folder, "--data", photos, "--out", tmp_path
    settings = "--set", "distill.steps=2", "--set", "shrink.widths.1.conv1=8"
    status, out, _ = command("run", "kd", *given, *settings, "--size", "1KB", "--json")
    report = json.loads(out)
    assert (status, report["within_budget"]) == (3, False)
    assert report["recipe"]["shrink"]["widths"] == {"1.conv1": 8}
    assert (tmp_path / "model.onnx").exists()


def test_the_demo_runs_from_what_ships(command, tmp_path):
    settings = "--set", "distill.steps=20", "--set", "distill.views=0.05"
    status, out, _ = command("demo", "--out", tmp_path, *settings)
    rows = {line.split()[0]: line.split() for line in out.splitlines() if line.strip()}
    assert status in (0, 3)
    assert float(rows["teacher"][2]) > 89 and float(rows["quantized"][2]) > 70


def test_eval_and_predict(command, teacher_folder, photos):
    model = teacher_folder / "model.onnx"
    result = json.loads(command("eval", model, "--data", photos, "--json")[1])
    assert result["images"] == 60 and result["top1"] > 90
    assert "on 42 images" in command("eval", model, "--data", photos, "--split", "val")[1]
    assert command("predict", model, file := photos / "test/rows/0.png")[1].startswith(
        f"{file}: rows "
    )
    assert len(json.loads(command("predict", model, photos / "val", "--json")[1])) == 42


def test_a_repeated_list_flag_keeps_every_value(command, teacher_folder, photos, tmp_path):
    batches = "--batch", "1,2", "--batch", "3"
    timed = json.loads(command("bench", teacher_folder, *batches, "--json")[1])
    assert [row["conditions"]["batch"] for row in timed["models"]] == [1, 2, 3]

    given = "--teacher", teacher_folder, "--data", photos, "--out", tmp_path, "--json"
    lists = "--protect", "0", "--protect", "1", *("--std", "0.5") * 3
    recipe = json.loads(command("run", "quantize", *given, *lists)[1])["recipe"]
    assert (recipe["protect"], recipe["std"]) == (["0", "1"], [0.5] * 3)


def test_inspect_says_what_can_be_cut_and_why_not(command):
    status, out, _ = command("inspect", "--teacher", "builtin:resnet20", "--json")
    found = json.loads(out)
    reasons = {group["name"]: group["left_whole"] for group in found["groups"]}
    assert (status, len(found["blocks"]), next(iter(found["operator_ms"]))) == (0, 7, "Conv")
    assert reasons["layer1.0.conv1"] is None and reasons["conv1"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "prun"], "Did you mean 'prune'"),
        (["run", "--seed", "x", "--set", "shrink.widht=1"], "Did you mean 'width'"),
        (["run", "--set", "epochs"], "KEY=VALUE"),
        (["run", "--teacher", "builtin:resnet20", "--data", "absent"], "no folder or file absent"),
        (["teach", "--data", "absent"], "--model"),
        (["predict", "absent.onnx", "cat.jpg"], "no file absent.onnx"),
        (["bench", __file__], "cannot load"),
        (["bench", "a.onnx", "--target", "gpu"], "no target"),
    ],
)
def test_bad_input_exits_2_with_a_message(command, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = command(*words)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize("verb", ["predict", "eval", "bench"])
def test_using_a_model_does_not_import_torch(teacher_folder, photos, verb):
    extra = {"predict": [photos / "val"], "eval": ["--data", photos], "bench": []}[verb]
    words = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "compress",
        verb,
        teacher_folder / "model.onnx",
    ]
    done = subprocess.run([*words, *extra], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported and "torch" not in imported


def test_eval_draws_a_missing_split_as_run_does(command, teacher_folder, photos):
    given = "eval", teacher_folder, "--data", photos / "train", "--json"
    assert json.loads(command(*given, "--split", "all")[1])["images"] == 120
    assert json.loads(command(*given, "--split", "test")[1])["images"] == 20


def test_predict_prints_every_result_and_then_fails(command, teacher_folder, photos, tmp_path):
    (broken := tmp_path / "cut.png").write_text("no picture")
    status, out, err = command(
        "predict", teacher_folder, broken, photos / "val/rows/0.png", "--json"
    )
    assert [(each["label"], bool(each["error"])) for each in json.loads(out)] == [
        (None, True),
        ("rows", False),
    ]
    assert status == 2 and "1 of 2 pictures cannot be read" in err


def test_eval_takes_the_flags_for_data(command, teacher_folder, photos, tmp_path):
    rows = [f"{file.stem},{at % 2},rows" for at, file in enumerate(photos.glob("val/rows/*"))]
    (table := tmp_path / "val.csv").write_text("\n".join(["id,batch,kind", *rows]))
    flags = "--image-folder", photos / "val/rows", "--label-column", "kind"
    status, out, err = command("eval", teacher_folder, "--data", table, *flags)
    assert status == 0 and "on 14 images: all of" in out
    assert "Found 14 images of 1 class (rows), labelled by the column 'kind' of val.csv." in err


def test_version(command):
    assert command("--version")[:2] == (0, f"{metadata.version('edge-compress')}\n")


def test_the_help_of_run_starts_with_the_budgets_and_ends_with_examples(command):
    _, out, _ = command("run", "--help")
    flags = [line.split()[0] for line in out.splitlines() if line.startswith("  --")]
    assert flags[:2] == ["--max-drop", "--min-agreement"] and flags[-1] == "--set"
    assert out.count("edge-compress run ") >= 2 and "Budgets:" in out
