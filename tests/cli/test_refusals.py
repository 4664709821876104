import subprocess
import sys

import pytest
import timm
import torchvision
from compress.models import ARCHITECTURES

import compress
from compress import InputError
from compress.commands import preflight
from compress.errors import as_text

REFUSALS = {
    "run --teacher timm:resnet81 --data d": "timm has no model 'resnet81'. Did you mean 'resnet",
    "run --teacher timm:resnet18.a1_in1 --data d": "Did you mean 'resnet18.a1_in1k'",
    "run --teacher resnet18 --data d": "Did you mean 'timm:resnet18'",
    "run --teacher tim:resnet18 --data d": "Did you mean 'timm:resnet18'",
    "run --teacher net.py:make --student builtin:resnet21 --data d": "no builtin:resnet21",
    "run --teacher net.py:mak --data d": "Did you mean 'make'",
    "run --teacher nett.py:make --data d": "Did you mean 'net.py'",
    "run --teacher absent.onnx --data d": "no folder or file absent.onnx",
    "run --teacher net.py:make --data d --weights absent.pt": "no folder or file absent.pt",
    "run --teacher net.py:make --data d --target gpu": "no target",
    "run --teacher net.py:make --data \x1b[31m": r"no folder or file \x1b[31m",
    "run --teacher net.py:make --data loop": "symbolic links",
    "run --teacher net.py:make --data d --out loop/run": "symbolic links",
    "run --teacher net.py:make --data d --weights loop": "symbolic links",
    "run --teacher loop --data d": "symbolic links",
    "run --teacher loop/net.py:make --data d": "symbolic links",
    "teach --model torchvision:resnet81 --data d": "torchvision has no classifier",
    "teach --model net.py:make --data d --device gpu": "device:",
    "inspect --teacher timm:resnet81": "timm has no model",
    "inspect --teacher net.py:make --input-size big": "input_size:",
}
SCRIPT = """
import sys
from compress.cli import main
for command in sys.argv[1:]:
    sys.argv = ["edge-compress", *command.split()]
    try:
        main()
    except SystemExit as stop:
        print(f"status {stop.code}, torch {'torch' in sys.modules}", end="\\0", file=sys.stderr)
"""


def test_typos_are_refused_before_torch_loads_and_leave_nothing_behind(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "net.py").write_text("def make(): ...")
    (tmp_path / "loop").symlink_to("loop")
    command = [sys.executable, "-c", SCRIPT, *REFUSALS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    for message, answer in zip(REFUSALS.values(), done.stderr.split("\0")[:-1], strict=True):
        assert message in answer and answer.endswith("status 2, torch False")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["d", "loop", "net.py"]


def test_the_early_check_knows_every_real_model():
    former = timm.models.get_deprecated_models()
    real = {*timm.list_models(), *timm.list_pretrained(), *former}
    assert len(real) > 2000
    preflight.check_inputs(
        *(f"timm:{name}" for name in real),
        *(f"torchvision:{name}" for name in torchvision.models.list_models(torchvision.models)),
        "hf:some/repository",
        "support:tiny",
    )
    assert tuple(ARCHITECTURES) == preflight.BUILTIN


@pytest.mark.parametrize("key", ["out", "data", "weights", "teacher"])
def test_a_symlink_loop_is_an_input_error_in_python_too(tmp_path, photos, key):
    (loop := tmp_path / "loop").symlink_to("loop")
    given = {"teacher": "builtin:resnet20", "data": photos, "out": tmp_path / "run"}
    with pytest.raises(InputError, match="symbolic links"):
        compress.run("quantize", **given | {key: loop})


def test_a_name_cannot_steer_the_terminal():
    assert as_text("z\x1b[31m\r\n\x9b\u202e\udce9") == r"z\x1b[31m\r\n\x9b\u202e\udce9"
    assert as_text("Blüte 花 👩\u200d🔬") == "Blüte 花 👩\u200d🔬"
