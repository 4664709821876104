"""The files that an app needs to run a model, and to check that it runs it correctly."""

import json
from io import BytesIO
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime as ort
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image
from pydantic import BaseModel

from compress.data.preprocess import Preprocess
from compress.errors import as_text
from compress.export import mobile
from compress.export.classifier import Classifier
from compress.graph.session import computes_in_integers

# These fractions of the largest logit allow for pixel rounding and for another CPU's arithmetic.
FLOAT_TOLERANCE, INTEGER_TOLERANCE = 0.02, 0.1


class Reference(BaseModel):
    """The model's output for reference.png, whose input tensor is reference.bin."""

    shape: tuple[int, ...]
    type: str
    label: str
    logits: list[float]
    tolerance: float  # for each logit


class Bundle(BaseModel):
    """The contents of bundle.json: the bundle's files, and what they need from a runtime."""

    format: Literal[2] = 2
    out: str  # left out of bundle.json, which ships
    files: list[str]
    preprocess: Preprocess
    oldest_runtime: str
    ort_format_runtime: str
    providers: dict[str, mobile.ProviderFit]


def make_bundle(
    model: bytes, classifier: Classifier, picture: Image.Image | None, out: Path
) -> tuple[dict[str, bytes], Bundle]:
    """Return the bundle's files by name, and its description.

    `picture` becomes the reference picture. A synthetic pattern is used if it is None.
    """
    fixed = mobile.with_fixed_batch(model)
    files = {"model.onnx": model, "model.batch1.onnx": fixed, **mobile.in_ort_format(model)}
    files["labels.json"] = json.dumps(classifier.labels, indent=0).encode()
    tolerance = INTEGER_TOLERANCE if computes_in_integers(model) else FLOAT_TOLERANCE
    files |= _reference(classifier, picture or _test_pattern(classifier.preprocess), tolerance)
    bundle = Bundle(
        out=as_text(out),
        files=[],
        preprocess=classifier.preprocess,
        oldest_runtime=mobile.oldest_runtime(model),
        ort_format_runtime=ort.__version__,
        providers=mobile.provider_fits(fixed),
    )
    files |= _snippets(classifier, bundle)
    return files, bundle.model_copy(update={"files": list(files)})


def _reference(classifier: Classifier, picture: Image.Image, tolerance: float) -> dict[str, bytes]:
    """Return the reference picture, its input tensor and the expected output, as files.

    Only the picture's pixels are saved, because a photo's metadata can tell where it was taken.
    """
    pixels = classifier.preprocess.pixels(picture)[None]
    (tensor,), logits = classifier.feed(pixels).values(), classifier.run(pixels)[0]
    reference = Reference(
        shape=tensor.shape,
        type=tensor.dtype.name,
        label=classifier.task.names(logits[None])[0],
        logits=logits.tolist(),
        tolerance=tolerance * float(np.abs(logits).max()),
    )
    Image.fromarray(np.asarray(picture)).save(png := BytesIO(), "PNG")
    return {
        "reference.png": png.getvalue(),
        "reference.bin": tensor.tobytes(),
        "reference.json": reference.model_dump_json().encode(),
    }


def _test_pattern(preprocess: Preprocess) -> Image.Image:
    """Return a picture that exposes aliasing, a wrong crop and swapped colour channels."""
    height = 5 * preprocess.short_side // 2
    y, x = np.mgrid[:height, : 4 * height // 3] / height
    rings = np.sin(height * (x**2 + y**2)) * 60
    planes = [70 + 90 * x + rings, 180 - 110 * y + rings, 128 + 60 * np.sin(9 * x * y) - rings]
    return Image.fromarray(np.stack(planes, 2).clip(0, 255).astype(np.uint8))


def _snippets(classifier: Classifier, bundle: Bundle) -> dict[str, bytes]:
    """Return the example code in each language, and the README, filled in for this model."""
    environment = Environment(
        loader=PackageLoader("compress.export", "snippets"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    values = {**dict(classifier.preprocess), "pixels": classifier.takes_pixels, "bundle": bundle}
    values["channels"] = classifier.preprocess.channels
    return {
        name.removesuffix(".jinja"): environment.get_template(name).render(values).encode()
        for name in environment.list_templates()
        if not name.startswith("_")
    }
