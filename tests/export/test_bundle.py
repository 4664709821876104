import json
import runpy
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image
from support import head, network_of, unit
from torch import nn

import compress
from compress import InputError
from compress.data.preprocess import Preprocess
from compress.export.classifier import Classifier
from compress.export.convert import export
from compress.export.mobile import oldest_runtime
from compress.graph.session import open_session
from compress.quantize.converter import Converter
from compress.targets.web_runtime import web_runtime

FRAMINGS = {
    "float": Preprocess(resize=37, size=(32, 32)),
    "uint8": Preprocess(resize=(35, 50), size=(32, 44), interpolation="bilinear"),
    "grey": Preprocess(resize=35, size=(32, 32), interpolation="lanczos", mean=[0.4], std=[0.3]),
}
NODE = """
import fs from "node:fs";
import { pathToFileURL as url } from "node:url";
const [runtime, width, height] = process.argv.slice(1);
const ort = await import(url(`${runtime}/ort.wasm.min.mjs`));
const { logits } = await import(url("classify.mjs"));
ort.env.wasm.numThreads = 1;
ort.env.wasm.wasmBinary = fs.readFileSync(`${runtime}/ort-wasm-simd-threaded.wasm`);
const real = await ort.InferenceSession.create(fs.readFileSync("model.onnx"));
let tensor;
const session = { run: (feed) => ((tensor = [...feed.images.data]), real.run(feed)) };
const image = { data: fs.readFileSync(0), width: +width, height: +height };
console.log(JSON.stringify([[...(await logits(ort, session, image))], tensor]));
"""
OLD = """
delete globalThis.fetch;  // With it, this release takes Node.js for a browser.
const fs = require("fs"), ort = require("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const values = new Float32Array(new Uint8Array(fs.readFileSync(0)).buffer);
ort.InferenceSession.create(fs.readFileSync("model.onnx"))
  .then((session) => session.run({ images: new ort.Tensor(values, [1, 3, 32, 32]) }))
  .then(({ logits }) => console.log(JSON.stringify([...logits.data])));
"""


@pytest.fixture(scope="module", params=FRAMINGS)
def bundle(request, tmp_path_factory):
    folder, preprocess = tmp_path_factory.mktemp("run"), FRAMINGS[request.param]
    network = network_of(nn.Sequential(unit(preprocess.channels, 8), nn.Softplus(), head(8)))
    form = "uint8" if request.param == "uint8" else "float"
    model = export(replace(network, preprocess=preprocess), form)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    result = compress.export_bundle(folder)
    folder = folder / "bundle"
    reference = json.loads((folder / "reference.json").read_bytes())
    tensor = np.fromfile(folder / "reference.bin", reference["type"]).reshape(reference["shape"])
    return folder, reference, tensor, result


def test_every_form_gives_the_reference(bundle):
    folder, reference, tensor, result = bundle
    for name in ("model.onnx", "model.batch1.onnx", "model.ort"):
        logits = open_session(folder / name).run(None, {"images": tensor})[0][0]
        assert logits == pytest.approx(reference["logits"], abs=1e-5)
    assert open_session(folder / "model.batch1.onnx").get_inputs()[0].shape[0] == 1
    assert result.oldest_runtime == "1.14" and "Softplus" in result.providers["NNAPI"].missing
    assert not any(b"/tmp" in (folder / name).read_bytes() for name in result.files)
    with pytest.raises(InputError, match="--overwrite"):
        compress.export_bundle(folder.parent)


def test_the_python_snippet(bundle):
    folder, reference, *_ = bundle
    snippet = runpy.run_path(folder / "classify.py")
    logits = snippet["logits"](Image.open(folder / "reference.png"))
    assert logits == pytest.approx(reference["logits"], abs=1e-5)
    assert snippet["LABELS"][logits.argmax()] == reference["label"]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_javascript_snippet(bundle):
    folder, reference, tensor, result = bundle
    picture = Image.open(folder / "reference.png").convert("RGBA")
    command = ["node", "--input-type=module", "-e", NODE, web_runtime(), *map(str, picture.size)]
    logits, made = json.loads(subprocess.check_output(command, cwd=folder, input=picture.tobytes()))
    level = 1 if tensor.dtype == np.uint8 else result.preprocess.affine()[0].max()
    assert np.abs(made - tensor.ravel()).max() <= 1.01 * level
    assert logits == pytest.approx(reference["logits"], abs=reference["tolerance"])
    assert np.argmax(logits) == np.argmax(reference["logits"])


def test_the_python_snippet_reads_pictures_as_training_does(bundle, tmp_path):
    folder, *_ = bundle
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.open(folder / "reference.png").save(tmp_path / "side.jpg", exif=tags)
    Image.fromarray(np.arange(0, 60000, 25, np.uint16).reshape(40, 60)).save(tmp_path / "deep.png")
    snippet, files = runpy.run_path(folder / "classify.py"), list(tmp_path.iterdir())
    expected = Classifier(folder / "model.onnx").logits(files)
    assert np.allclose([snippet["logits"](Image.open(file)) for file in files], expected, atol=1e-5)


@pytest.mark.download
@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js")
def test_the_oldest_runtime_runs_every_form(teacher, data, tmp_path):
    model, forms = export(teacher).SerializeToString(), ("float32", "int8-weights", "int8")
    package = f"onnxruntime-web@{oldest_runtime(model)}.0"
    subprocess.run(
        ["npm", "install", "--ignore-scripts", "--prefix", tmp_path, package], check=True
    )
    converter = Converter(model, data.train.files[:16], [], 0.5, 0)
    tensor = teacher.preprocess.normalise(teacher.preprocess.read(data.val.files[:1]))
    for form in forms:
        (tmp_path / "model.onnx").write_bytes(file := converter.convert(form).model)
        logits = subprocess.check_output(["node", "-e", OLD], cwd=tmp_path, input=tensor.tobytes())
        expected = open_session(file).run(None, {"images": tensor})[0][0]
        assert json.loads(logits) == pytest.approx(expected, abs=0.05 * float(abs(expected).max()))


def test_no_file_holds_an_absolute_path(bundle):
    folder = bundle[0]
    assert not any(folder.parent.name.encode() in file.read_bytes() for file in folder.iterdir())
    assert json.loads((folder / "bundle.json").read_bytes())["format"] == 2
