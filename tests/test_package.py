import re
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from compress.targets.agent import __file__ as AGENT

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


@pytest.mark.parametrize(
    "entry", ["import compress.export.classifier", f"runpy.run_path({AGENT!r})"]
)
def test_telemetry_is_off_before_the_runtime_loads(entry):
    script = f"""
import os, runpy, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
def stop(event, details):
    if event == "import" and details[0] == "onnxruntime":
        os._exit(7 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else 1)
sys.addaudithook(stop)
{entry}
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 7


def test_nothing_builds_on_pytorchs_deprecated_quantization():
    sources = [file.read_text(encoding="utf-8") for file in Path(AGENT).parents[1].rglob("*.py")]
    assert len(sources) > 50 and not any(re.search(r"torch\.(ao|quantiz)", s) for s in sources)
