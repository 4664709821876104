"""The output folder: ours alone while we work, and never overwritten unasked."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from compress import journal
from compress.data.splits import Data
from compress.errors import InputError
from compress.networks.saved import DESCRIPTION, WEIGHTS
from compress.pipeline.ownership import REPORT, own, write_results
from compress.recipe import Job

LOCK = ".edge-compress.lock"
RESULTS = "model.onnx", "teacher.onnx", "report.html", "recipe.yaml", DESCRIPTION, WEIGHTS


@contextmanager
def claim(job: Job, *sources: str | Path | None) -> Iterator[Path]:
    """Lock the job's folder. `sources` are the models and weights that the job reads."""
    folder = job.out
    for source in filter(None, sources):
        if (
            folder.resolve() in (path := Path(source).expanduser().resolve(), path.parent)
            and path.exists()
        ):
            raise InputError(
                f"{folder} holds {source}, which this command reads. Choose another --out."
            )
    if job.data.resolve() in (folder.resolve(), *folder.resolve().parents):
        raise InputError(
            f"{folder} would be read as a class of {job.data}. Choose an --out outside it."
        )
    own(folder, job.overwrite)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is writing to {folder}. Choose another --out.") from None
    with lock:
        job.scratch.mkdir(exist_ok=True)
        yield folder


def resuming(job: Job, data: Data) -> AbstractContextManager[None]:
    """Keep the job's work in its folder, while the images and this program stay the same."""
    versions = [metadata.version(name) for name in ("edge-compress", "torch", "onnxruntime")]
    return journal.keeping(job.scratch, journal.digest(data.identity, versions), job.time)


def write_run(folder: Path, files: Mapping[str, bytes], report: str) -> None:
    write_results(folder, {**files, REPORT: report.encode()}, RESULTS)
