import os

import pytest
import torch
from safetensors.torch import load_file, save

from compress.runtime.paths import utf8_path


@pytest.mark.parametrize("name", [b"caf\xe9/w.safetensors", b"plain/caf\xe9.safetensors"])
def test_a_native_library_opens_a_file_with_a_latin_1_name(tmp_path, name):
    (file := tmp_path / os.fsdecode(name)).parent.mkdir()
    file.write_bytes(save({"w": torch.ones(2)}))
    with utf8_path(file) as path:
        assert load_file(path)["w"].tolist() == [1, 1]
    assert file.exists()
