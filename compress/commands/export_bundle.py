"""`export`: the bundle that an app ships."""

from pathlib import Path

from compress.commands.ownership import BUNDLE, own, require_replaceable, write_results
from compress.data.decode import decode
from compress.export.bundle import Bundle, make_bundle
from compress.export.classifier import Classifier
from compress.graph.session import model_file


def export_bundle(
    run: str | Path,
    out: str | Path | None = None,
    image: str | Path | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Write the files that an app needs to run a model, and return their description.

    `run` is a run folder or an ONNX file. `image` is the reference picture, by default a generated
    pattern. `out` defaults to `bundle`, beside the model.
    """
    classifier = Classifier(file := model_file(run))
    folder = Path(out).expanduser() if out else file.with_name("bundle")
    picture = decode(Path(image).expanduser()) if image else None
    own(folder, overwrite, BUNDLE)
    files, bundle = make_bundle(file.read_bytes(), classifier, picture, folder)
    require_replaceable(folder, BUNDLE, files, even_if_changed=overwrite)
    files[BUNDLE.record] = bundle.model_dump_json(indent=2, exclude={"out"}).encode()
    write_results(folder, files, BUNDLE)
    return bundle
