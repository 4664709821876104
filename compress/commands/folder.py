"""The output folder of `run` and `teach`: locking it, caching work in it, and writing it."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata, resources
from pathlib import Path

from filelock import FileLock, Timeout

from compress.commands.ownership import BUNDLE, RUN, own, remove_results, write_results
from compress.commands.preflight import check_output
from compress.config.recipe import Job
from compress.data.splits import Data
from compress.errors import InputError
from compress.runtime import progress, step_cache
from compress.runtime.parallel import torch_threads_within_quota

LOCK = ".edge-compress.lock"
SOURCE_FOLDERS = [Path(str(resources.files(name))) for name in ("compress", "compress.models")]
# A new version of any of these may change what a step computes.
LIBRARIES = "numpy onnx onnxruntime onnxscript pillow timm torch torch-pruning torchvision"


@contextmanager
def claim(job: Job, *sources: str | Path | None) -> Iterator[Path]:
    """Lock the job's folder, and keep to its share of the CPU.

    `sources` are the models and weights that the job reads.
    """
    check_output(job, *sources)
    own(job.out, job.overwrite)
    try:
        lock = FileLock(job.out / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another command is writing to {job.out}. Choose another --out."
        ) from None
    with lock, torch_threads_within_quota():
        try:
            job.scratch.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise InputError(
                f"{job.out / '.work'} is neither a folder nor a link to one. Remove it."
            ) from None
        yield job.out


def resuming(job: Job, data: Data, also: Path | None = None) -> AbstractContextManager[None]:
    """Cache the job's steps, for as long as the images, our code and its libraries are the same.

    Steps are `also` read from the cache of another run.
    """
    versions = [metadata.version(name) for name in LIBRARIES.split()]
    files = [file.read_bytes() for root in SOURCE_FOLDERS for file in sorted(root.rglob("*.py"))]
    code = step_cache.digest(versions, *files)
    return step_cache.caching(job.scratch, data.identity, job.time, code, also)


def write_run(folder: Path, files: Mapping[str, bytes], report: str) -> None:
    """Replace the folder's result, and remove a bundle that holds another model."""
    bundled = folder / "bundle" / "model.onnx"
    is_current = bundled.is_file() and bundled.read_bytes() == files["model.onnx"]
    if not is_current and remove_results(bundled.parent, BUNDLE):
        progress.say("Removed the earlier model's bundle. `edge-compress export` writes a new one.")
    write_results(folder, {**files, RUN.record: report.encode()})
