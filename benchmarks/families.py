"""A full-size network of each family through prune, distill, quantize and export.

    python benchmarks/families.py --out results/ [--only MODEL ...]

The weights are random and the images unlabelled, since this shows only that every stage works and
that the file gets faster. It writes families.md. The exit status is 1 if one does not.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from tasks import COMMAND, report_of, run_once

from compress.config.model import ModelOptions
from compress.networks.loading.load import load

MODELS = [
    *("timm:resnet18", "timm:resnext50_32x4d", "builtin:wrn28_2", "builtin:resnet56"),
    *("torchvision:vgg11_bn", "torchvision:densenet121", "timm:regnety_004"),
    *("timm:mobilenetv2_100", "timm:mobilenetv3_large_100", "timm:efficientnet_b0"),
    *("timm:convnext_tiny", "torchvision:shufflenet_v2_x1_0", "torchvision:googlenet"),
    "timm:vit_tiny_patch16_224",
]
SETTINGS = "shrink.width=0.5", "shrink.depth=0.7", "shrink.images=16", "distill.steps=2"
SETTINGS += "distill.batch=4", "distill.views=0", "calibration_images=8"


def save_random_weights(name: str, weights: Path) -> None:
    """Save random weights, with norms that fit them and no branch that starts at zero."""
    network = load(name, ModelOptions(), pretrained=False)
    for part in network.module.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(part.weight, 0.5, 1)
            part.train().momentum = 1
    network.logits(network.example())
    torch.save(network.module.state_dict(), weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    (images := args.out / "images").mkdir(parents=True, exist_ok=True)
    for at, pixels in enumerate(np.random.default_rng(0).integers(256, size=(36, 64, 64, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(images / f"{at}.png")

    lines = [
        "| Model | Groups cut | Blocks removed | ms before | ms after | Parity |",
        "|---" * 6 + "|",
    ]
    all_faster = True
    for name in args.only:
        torch.manual_seed(0)
        out = args.out / name.partition(":")[2]
        save_random_weights(name, weights := out.with_suffix(".pt"))
        command = [*COMMAND, "run", "kd", "--teacher", name, "--weights", str(weights)]
        command += ["--data", str(images), "--precision", "int8", "--integer-share", "1"]
        run_once([*command, "--qat-steps", "0", *(f"--set={each}" for each in SETTINGS)], out)
        weights.unlink()
        report = report_of(out)
        pruning, (teacher, *_, final) = report["recipe"]["shrink"], report["stages"]
        before, after = (stage["latency"]["p50"] for stage in (teacher, final))
        figures = f"{len(pruning['widths'])} | {len(pruning['drop'])} | {before:.1f} | {after:.1f}"
        lines.append(f"| `{name}` | {figures} | {final['parity']:.0e} |")
        all_faster &= after < before
    (args.out / "families.md").write_text(text := "\n".join([*lines, ""]))
    print(text)
    sys.exit(0 if all_faster else 1)


if __name__ == "__main__":
    main()
