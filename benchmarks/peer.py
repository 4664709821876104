"""One configuration of the peers, in plain PyTorch, as a skilled engineer would write it.

    python benchmarks/peer.py DATA TASK CONFIGURATION --out FOLDER

| Configuration | Model |
|---|---|
| mobilenetv3_large_100@96 | A timm network at this input size, distilled from the teacher |
| torch-pruning@0.5 | The teacher without this share of its channels, and then distilled |
| stock:mobilenetv3_large_100@96 | A timm network whose head knows the classes, not trained |
| teacher@160 | The teacher at this input size, not trained |

Each is written in float32, and in int8 by two quantizers. edge-compress only loads the teacher and
lists and frames the images, so that both sides start from the same things.
"""

import argparse
import json
import os
from copy import deepcopy
from itertools import count
from pathlib import Path
from time import monotonic

STARTED = monotonic()
os.environ |= {"NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}

import numpy as np
import onnx
import timm
import torch
import torch_pruning as tp
from peer_quantizers import QUANTIZERS
from tasks import TASKS, images_of, teacher_of
from timm.data import ImageNetInfo
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.io import decode_image
from torchvision.transforms import v2

from compress.config.model import ModelOptions
from compress.data.preprocess import Preprocess
from compress.data.read import read_data
from compress.data.splits import Split
from compress.networks.classes import require_classes
from compress.networks.loading.load import load
from compress.networks.network import Network
from compress.runtime.allocator import keeping_freed_memory

BATCH, TEMPERATURE, ALPHA = 32, 4, 0.9
TEACHER_SHARE = 1 / 3
FINISHING_SECONDS = 45  # for the export and both quantizers
CHECKPOINTS, CALIBRATION_IMAGES = 5, 128


def normalised(pixels: Tensor, preprocess: Preprocess) -> Tensor:
    batch = v2.functional.normalize(pixels / 255, list(preprocess.mean), list(preprocess.std))
    return batch.contiguous(memory_format=torch.channels_last)


@torch.no_grad()
def cache_teacher(
    teacher: Network, train: Split, resolution: int, deadline: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return augmented crops at the student's size, the teacher's logits for them, and their
    labels.
    """
    augment = v2.Compose(
        [v2.RandomResizedCrop(teacher.preprocess.size, (0.4, 1)), v2.RandomHorizontalFlip()]
    )
    images = [decode_image(file, "RGB") for file in train.files]
    labels = torch.from_numpy(teacher.task.targets(train))
    module = deepcopy(teacher.module).to(memory_format=torch.channels_last)
    rows = []
    for epoch in count():
        for chosen in torch.randperm(len(images)).split(16):
            if epoch and monotonic() > deadline:
                crops, logits, targets = map(torch.cat, zip(*rows, strict=True))
                return crops, logits, targets
            batch = torch.stack([augment(images[index]) for index in chosen])
            small = v2.functional.resize(
                batch, [resolution, resolution], v2.InterpolationMode.BICUBIC
            )
            rows.append((small, module(normalised(batch, teacher.preprocess)), labels[chosen]))
    raise AssertionError


def pretrained(name: str, classes: list[str]) -> tuple[nn.Module, float]:
    """Return a timm network and its learning rate. If it knows the classes, its head is reused."""
    module, known = timm.create_model(name, pretrained=True), ImageNetInfo().label_names()
    old = module.get_classifier()
    module.reset_classifier(len(classes))
    if not set(classes) <= set(known):
        return module, 1e-3
    rows = [known.index(name) for name in classes]
    module.get_classifier().load_state_dict({k: v[rows] for k, v in old.state_dict().items()})
    return module, 1e-4


def pruned(teacher: Network, ratio: float, images: Tensor, labels: Tensor) -> nn.Module:
    module = deepcopy(teacher.module)
    pruner = tp.pruner.BasePruner(
        module,
        images[:1],
        tp.importance.GroupTaylorImportance(),
        pruning_ratio=ratio,
        round_to=8,
        ignored_layers=[module.get_classifier()],
    )
    for batch, targets in zip(images.split(BATCH), labels.split(BATCH), strict=True):
        F.cross_entropy(module(batch), targets).backward()
    pruner.step()
    module.zero_grad()
    return module


def distill(
    module: nn.Module,
    rate: float,
    cache: tuple[Tensor, Tensor, Tensor],
    val: tuple[Tensor, Tensor],
    preprocess: Preprocess,
    deadline: float,
) -> nn.Module:
    """Train with KD on a cosine schedule until the deadline. Return the best checkpoint on val."""
    module.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=0.05, fused=True)
    checkpoints = []

    @torch.no_grad()
    def check() -> None:
        logits = torch.cat([module.eval()(batch) for batch in val[0].split(BATCH)])
        loss = min(F.cross_entropy(logits * scale, val[1]) for scale in np.geomspace(0.25, 4, 17))
        checkpoints.append((loss.item(), deepcopy(module)))
        module.train()

    check()
    begun, (crops, soft, labels) = monotonic(), cache
    batches = (batch for _ in count() for batch in torch.randperm(len(crops)).split(BATCH)[:-1])
    while (done := (monotonic() - begun) / (deadline - begun)) < 1:
        if done * CHECKPOINTS > len(checkpoints):
            check()
        batch = next(batches)
        logits = module(normalised(crops[batch], preprocess))
        log_q, log_p = ((each / TEMPERATURE).log_softmax(1) for each in (logits, soft[batch]))
        kd = TEMPERATURE**2 * F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
        optimiser.param_groups[0]["lr"] = rate * min(20 * done, (1 + np.cos(np.pi * done)) / 2)
        optimiser.zero_grad()
        (ALPHA * kd + (1 - ALPHA) * F.cross_entropy(logits, labels[batch])).backward()
        optimiser.step()
    check()
    return min(checkpoints, key=lambda checkpoint: checkpoint[0])[1]


@keeping_freed_memory()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("configuration")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=600, help="0 makes a model only to time")
    args = parser.parse_args()
    torch.manual_seed(0)

    data = read_data(images_of(args.task, args.data))
    model, weights = teacher_of(args.task, args.data, args.out.parent)
    teacher = load(model, ModelOptions(weights=weights))
    teacher = require_classes(teacher, data.classes, keep_all=False)
    name, _, setting = args.configuration.partition("@")
    is_pruned = name == "torch-pruning"
    preprocess = teacher.preprocess if is_pruned else teacher.preprocess.at(int(setting))

    def loaded(split: Split) -> tuple[Tensor, Tensor]:
        pixels = preprocess.normalise(preprocess.read(split.files))
        return torch.from_numpy(pixels), torch.from_numpy(teacher.task.targets(split))

    sample, labels = loaded(data.train.sample(2 * CALIBRATION_IMAGES if args.seconds else BATCH))
    if name == "teacher":
        module, rate = teacher.module, 0
    elif is_pruned:
        module, rate = pruned(teacher, float(setting), sample, labels), 1e-3
    else:
        module, rate = pretrained(name.removeprefix("stock:"), data.classes)
    if args.seconds and not name.startswith(("teacher", "stock:")):
        caching = STARTED + TEACHER_SHARE * args.seconds
        cache = cache_teacher(teacher, data.train, preprocess.size[0], caching)
        deadline = STARTED + args.seconds - FINISHING_SECONDS
        module = distill(module, rate, cache, loaded(data.val), preprocess, deadline)

    calibration = sample[torch.randperm(len(sample))[:CALIBRATION_IMAGES]]
    module.eval().to(memory_format=torch.contiguous_format)
    program = torch.onnx.export(module, (calibration[:2],), dynamic_shapes=({0: "batch"},))
    models = {"float32": program.model_proto}
    for quantizer, quantize in QUANTIZERS.items():
        models[quantizer] = quantize(program.model_proto, calibration.numpy())
    args.out.mkdir(parents=True, exist_ok=True)
    for precision, model in models.items():
        metadata = {"labels": json.dumps(data.classes), "preprocess": preprocess.model_dump_json()}
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, args.out / f"{precision}.onnx")


if __name__ == "__main__":
    main()
