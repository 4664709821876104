"""An input to time any model on."""

import numpy as np
import onnxruntime as ort

from compress.errors import InputError

TYPES = {"float": "float32", "double": "float64"}


def noise_for(
    session: ort.InferenceSession, name: str, batch: int, input_size: int | None = None
) -> dict[str, np.ndarray]:
    """Return a reproducible random array for each of the session's inputs.

    `input_size` is the size of dynamic axes other than the batch. Raise InputError, which calls the
    model `name`, if a size is unknown or the model cannot take this batch size.
    """
    feed = {}
    for given in session.get_inputs():
        first, *rest = given.shape or [None]
        sizes = [size if isinstance(size, int) else input_size or 0 for size in rest]
        if 0 in sizes or not given.type.startswith("tensor("):
            raise InputError(
                f"{name} takes {given.name} as {given.type} {given.shape}. Give its free sizes "
                "with --input-size, or export it with fixed sizes after the batch axis."
            )
        if isinstance(first, int) and first != batch and len(rest) > 0:
            raise InputError(f"{name} takes only batches of {first}. Pass --batch {first}.")
        shape = [first if isinstance(first, int) else batch, *sizes] if given.shape else []
        element = given.type.removeprefix("tensor(").removesuffix(")")
        values = np.random.default_rng(0).random(shape) * (255 if element == "uint8" else 1)
        feed[given.name] = np.asarray(values, TYPES.get(element, element))
    return feed
