import json
import os

import pytest
import torch

from compress import InputError
from compress.commands.demo import unpack_sample
from compress.commands.folder import claim, write_run
from compress.commands.ownership import BUNDLE, MARKER, own, write_results
from compress.config.loader import load_recipe
from compress.runtime import parallel


def job(out, **options):
    return load_recipe("kd", {"teacher": "timm:resnet18", "data": "photos", "out": out, **options})


def finish(out, model=b"new", others=(), **options):
    with claim(job(out, **options)):
        write_run(out, {"model.onnx": model, **dict.fromkeys(others, b"ours")}, "{}")


def visible(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["recipe.yaml", "report.json", "disagreements.html"])
def test_files_put_in_a_failed_runs_folder_are_never_replaced(tmp_path, name, overwrite):
    with claim(job(tmp_path)):
        pass
    (tmp_path / name).write_text('{"format": 1}')
    with pytest.raises(InputError, match=f"holds {name}"):
        finish(tmp_path, overwrite=overwrite)
    assert visible(tmp_path) == {name: b'{"format": 1}'}


def test_overwrite_removes_our_files_and_keeps_edited_and_foreign_ones(tmp_path):
    finish(tmp_path, b"old", ["recipe.yaml", "disagreements.html"])
    (tmp_path / "recipe.yaml").write_text("edited")
    (tmp_path / "notes.txt").write_text("mine")
    finish(tmp_path, others=["recipe.yaml"], overwrite=True)
    assert visible(tmp_path) == {
        "model.onnx": b"new",
        "report.json": b"{}",
        "recipe.yaml": b"ours",
        "recipe.yaml.1.bak": b"edited",
        "notes.txt": b"mine",
    }


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with claim(job(tmp_path)):
        (tmp_path / "model.onnx").write_text("mine")
        write_run(tmp_path, {"model.onnx": b"new"}, "{}")
    assert visible(tmp_path)["model.onnx.1.bak"] == b"mine"


def test_a_folder_and_bundle_of_version_0_1_are_replaced_with_overwrite(tmp_path):
    records = {
        tmp_path / "report.json": {"format": 1, "stages": [], "notes": [], "seconds": 1},
        tmp_path / "bundle/bundle.json": {
            "format": 1,
            "files": ["model.onnx"],
            "oldest_runtime": "",
        },
    }
    for file, record in records.items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(record))
        file.with_name(MARKER).touch()
        file.with_name("model.onnx").write_text("old")
    (tmp_path / "teacher.onnx").write_text("old")
    with pytest.raises(InputError, match="--overwrite"):
        finish(tmp_path)
    finish(tmp_path, overwrite=True)
    assert visible(tmp_path) == {"model.onnx": b"new", "report.json": b"{}"}
    assert not (tmp_path / "bundle").exists()


def test_a_bundle_goes_with_its_model_but_the_users_edits_stay(tmp_path):
    finish(tmp_path, b"old")
    own(bundle := tmp_path / "bundle", False, BUNDLE)
    write_results(
        bundle, dict.fromkeys(["model.onnx", "classify.py", "bundle.json"], b"old"), BUNDLE
    )
    (bundle / "classify.py").write_text("edited")
    finish(tmp_path, b"old", overwrite=True)
    assert len(visible(bundle)) == 3
    with (
        pytest.raises(InputError, match="which this command reads"),
        claim(job(tmp_path, overwrite=True), bundle / "model.onnx"),
    ):
        pass
    finish(tmp_path, b"new", overwrite=True)
    assert visible(bundle) == {"classify.py": b"edited"}


def test_runs_that_link_to_one_disk_keep_their_caches_apart(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    for out in (tmp_path / "a", tmp_path / "b"):
        own(out, False)
        (out / ".work").symlink_to(disk)
        finish(out)
    assert len([*disk.iterdir()]) == 2
    disk.rename(tmp_path / "unplugged")
    with pytest.raises(InputError, match="neither a folder nor a link to one"):
        finish(out, overwrite=True)


def test_the_demo_replaces_no_picture(tmp_path, monkeypatch):
    monkeypatch.setattr("compress.runtime.progress.track", lambda items, _: items[:3])
    unpack_sample(tmp_path)
    (picture := next(tmp_path.rglob("0.png"))).write_text("mine")
    unpack_sample(tmp_path)
    assert picture.read_text() == "mine" and len(visible(tmp_path)) == 3


@pytest.mark.parametrize(
    "quota",
    [
        {"cpu.max": "200000 100000"},
        {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"},
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, quota):
    (cgroup := tmp_path / "cgroup").joinpath("cpu").mkdir(parents=True)
    for name, content in quota.items():
        (cgroup / name).write_text(content)

    def redirected(real):
        return lambda path, *rest, **named: real(
            path.replace("/sys/fs/cgroup", str(cgroup)) if isinstance(path, str) else path,
            *rest,
            **named,
        )

    monkeypatch.setattr("builtins.open", redirected(open))
    monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(8)
    try:
        with claim(job(tmp_path / "run")):
            assert (parallel.cores(), torch.get_num_threads()) == (2, 2)
        assert torch.get_num_threads() == 8
    finally:
        torch.set_num_threads(before)
