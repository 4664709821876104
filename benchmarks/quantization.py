"""`quantize` beside ONNX Runtime's quantizer and NNCF, on seven ImageNet networks.

    python benchmarks/quantization.py DATA --out results/ [--only MODEL ...]

All 1,000 outputs are kept. It writes quantization.md there, and repeats nothing that has finished.
The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import sys
from pathlib import Path

os.environ |= {"NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}

import onnx
from peer_quantizers import QUANTIZERS
from tasks import COMMAND, report_of, run_once

from compress.data.read import read_data
from compress.export.classifier import Classifier
from compress.targets.cpu import Cpu

MODELS = [
    *("resnet18", "resnet50", "mobilenetv2_100", "mobilenetv3_small_100"),
    *("mobilenetv3_large_100", "efficientnet_b0", "vit_tiny_patch16_224"),
]
GATED = ("mobilenetv3", "efficientnet")
FLOWERS = 250
Row = dict[str, float]


def our_runs(model: str, data: Path, results: Path) -> dict[str, Path]:
    """Return the folders of two runs: the default one, and one with integers forced."""
    command = [*COMMAND, "run", "quantize", "--teacher", f"timm:{model}", "--keep-classes"]
    command += ["--data", str(data / "imagenette")]
    run_once(command, default := results / f"{model}-default")
    if report_of(default)["recipe"]["precision"] == "int8":  # Forcing would write the same file.
        return {"default": default, "integers": default}
    # Post-training alone, as the peers are.
    forcing = ["--precision", "int8", "--qat-steps", "0"]
    run_once([*command, *forcing], forced := results / f"{model}-integers")
    return {"default": default, "integers": forced}


def peer_files(model: str, original: Path, images: list[Path], results: Path) -> dict[str, Path]:
    files = {name: results / f"{model}-{name}.onnx" for name in QUANTIZERS}
    preprocess = Classifier(original).preprocess
    for name, file in files.items():
        if not file.exists():
            given = onnx.load(original)
            metadata = {entry.key: entry.value for entry in given.metadata_props}
            made = QUANTIZERS[name](given, preprocess.normalise(preprocess.read(images)))
            onnx.helper.set_model_props(made, metadata)
            onnx.save(made, file)
    return files


def measure(model: str, data: Path, results: Path) -> dict[str, Row]:
    if (record := results / f"{model}.json").exists():
        return json.loads(record.read_bytes())
    runs, images = our_runs(model, data, results), read_data(data / "imagenette")
    original = runs["default"] / "teacher.onnx"
    files = {"float32": original} | {name: run / "model.onnx" for name, run in runs.items()}
    files |= peer_files(model, original, images.train.sample(128).files, results)
    rows: dict[str, Row] = {"float32": {"top1": report_of(runs["default"])["stages"][0]["top1"]}}
    for name, run in runs.items():
        report = report_of(run)
        chosen = next(each for each in report["forms"] if each["chosen"])
        cost = json.loads((run / "cost.json").read_bytes())
        rows[name] = {"top1": report["stages"][-1]["top1"], **chosen, **cost}

    flowers, distinct = read_data(data / "flowers").test.sample(FLOWERS), [*{*files.values()}]
    guesses = {file: Classifier(file).logits(flowers.files).argmax(1) for file in distinct}
    latencies = dict(zip(distinct, Cpu().measure(distinct), strict=True))
    for name, file in files.items():
        row = rows.get(name) or {"top1": 100 * Classifier(file).right(images.test).mean()}
        rows[name] = row | {
            "ms": latencies[file].p50,
            "smaller": original.stat().st_size / file.stat().st_size,
            "flowers": 100 * (guesses[file] == guesses[original]).mean(),
        }
    record.write_text(json.dumps(rows))
    return rows


def misses(model: str, rows: dict[str, Row]) -> list[str]:
    """Return a line for each target that this model's results miss."""
    drops = {name: round(rows["float32"]["top1"] - row["top1"], 6) for name, row in rows.items()}
    bar = min(rows[name]["ms"] for name in ("float32", *QUANTIZERS) if drops[name] <= 1)
    default, forced = rows["default"], rows["integers"]
    lead = rows["nncf-int8"]["ms"] / forced["ms"]
    met = {
        "default within 0.5 points": drops["default"] <= 0.5,
        "default 3.5x smaller": default["smaller"] >= 3.5,
        "default no slower than the best other": default["ms"] <= 1.03 * bar,
        "default within 3 minutes": default["seconds"] <= 180,
        "integers within 1 point": drops["integers"] <= 1 and forced["integer_share"] >= 0.8,
        "integers twice NNCF's speed": lead >= 2 or not model.startswith(GATED),
    }
    return [f"{model}: {target}" for target, held in met.items() if not held]


def table(measured: dict[str, dict[str, Row]]) -> str:
    lines = [
        "| Model | File | Top-1 | ms | Smaller | Integer MACs | Flowers agree | Seconds |",
        "|---|---|---|---|---|---|---|---|",
    ]
    for model, rows in measured.items():
        for name, row in rows.items():
            ours = "seconds" in row
            cells = [
                model * (name == "float32"),
                f"**{name}**: {row['precision']}" if ours else name,
                f"{row['top1']:.1f} | {row['ms']:.2f} | {row['smaller']:.1f}x",
                f"{row['integer_share']:.0%}" if ours else "",
                f"{row['flowers']:.1f}",
                f"{row['seconds']:.0f}" if ours else "",
            ]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()

    measured = {model: measure(model, args.data, args.out) for model in args.only}
    missed = [miss for model, rows in measured.items() for miss in misses(model, rows)]
    text = "\n".join([table(measured), "", *(f"Missed: {miss}" for miss in missed), ""])
    (args.out / "quantization.md").write_text(text)
    print(text)
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
