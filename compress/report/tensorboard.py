"""Training curves for TensorBoard, written as the steps are taken."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from compress.errors import InputError
from compress.runtime import progress


@contextmanager
def logging_to(folder: Path | None) -> Iterator[None]:
    """Write training losses to TensorBoard in `folder`, if any, for the duration of the context."""
    if not folder:
        yield
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError(
            'For --tensorboard, run in the clone: pip install ".[tensorboard]"'
        ) from None
    steps = count()

    def write(terms: dict[str, float]) -> None:
        step = next(steps)
        for name, value in terms.items():
            writer.add_scalar(f"loss/{name}", value, step)

    # A resumed run writes its curves again from the start, replacing the interrupted ones.
    with SummaryWriter(str(folder), purge_step=0) as writer, progress.losses_to(write):
        yield
