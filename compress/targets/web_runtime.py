"""onnxruntime-web, fetched once through the npm client, which checks it against its registry."""

import shutil
import subprocess
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from compress.errors import InputError
from compress.runtime import progress

VERSION = "1.31.1"
FILES = "ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"


def web_runtime() -> Path:
    """Return the folder that holds onnxruntime-web's `FILES`, downloading them on first use."""
    package = f"onnxruntime-web@{VERSION}"
    folder = user_cache_path("edge-compress") / package
    if all((folder / name).exists() for name in FILES):
        return folder
    if not (npm := shutil.which("npm")):
        raise InputError(
            f"The browser target fetches {package} with npm, once. Install Node.js, which has it."
        )
    progress.say(f"Downloading {package} with npm; it is cached in {folder}.")
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        command = [npm, "pack", package, "--ignore-scripts", "--loglevel=error"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise InputError(f"npm cannot fetch {package}. Check the connection.\n{done.stderr}")
        with tarfile.open(next(Path(scratch).glob("*.tgz"))) as archive:
            for name in FILES:
                member = archive.extractfile(f"package/dist/{name}")
                assert member
                (whole := Path(scratch, name)).write_bytes(member.read())
                whole.replace(folder / name)
    return folder
