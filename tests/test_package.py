import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_everything_and_only_inside_compress(tmp_path):
    # Built from a copy, since setuptools would pack the leftovers of an earlier build.
    source = tmp_path / "source"
    shutil.copytree(
        ROOT,
        source,
        ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "demo", "run", "*.egg-info"),
    )
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {
            entry.filename: entry.file_size
            for entry in wheel.infolist()
            if ".dist-info" not in entry.filename
        }
    places = {"compress": "", "models": "compress/", "pipelines": "compress/"}
    assert packed.keys() == {
        prefix + file.relative_to(source).as_posix()
        for folder, prefix in places.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    assert sum(size for name, size in packed.items() if "fashion_mnist" in name) <= 10e6
