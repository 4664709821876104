"""Images a second in distillation, against a plain PyTorch loop and the student's bare passes.

    python benchmarks/throughput.py DATA

ResNet-18 teaches MobileNetV3-Small on flowers, both at 224 pixels. The loops take turns, and all
get channels-last tensors and the allocator's settings. The exit status is 1 if a target is missed.
"""

import argparse
import sys
from collections.abc import Callable
from itertools import chain, pairwise, repeat
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from tasks import TASKS
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from compress.config.recipe import Recipe
from compress.config.stages import Distill
from compress.data.read import read_data
from compress.data.views import Views
from compress.distill.stage import distill, prepare_teacher
from compress.networks.fold import folded
from compress.networks.network import Network
from compress.networks.students import load_student
from compress.networks.teachers import load_teacher
from compress.runtime import progress
from compress.runtime.allocator import keeping_freed_memory
from compress.runtime.clock import Clock

STUDENT = "timm:mobilenetv3_small_100.lamb_in1k"
OPTIONS = Distill(steps=12, views=3)
ROUNDS, IMAGES = 3, 160
TARGETS = {"plain KD loop": 3, "bare forward and backward": 0.9}
Tick = Callable[[], None]


def module_of(network: Network) -> torch.nn.Module:
    return network.copy().module.to(memory_format=torch.channels_last)


def plain_loop(teacher: Network, student: Network, folder: Path, tick: Tick) -> None:
    preprocess, temperature = teacher.preprocess, OPTIONS.temperature
    steps = [
        transforms.RandomResizedCrop(preprocess.size, (0.4, 1)),
        transforms.RandomHorizontalFlip(),
    ]
    steps += [transforms.ToTensor(), transforms.Normalize(preprocess.mean, preprocess.std)]
    images = ImageFolder(folder, transforms.Compose(steps))
    loader = DataLoader(images, OPTIONS.batch, shuffle=True, drop_last=True)
    large, small = module_of(teacher), module_of(student).train()
    optimiser = torch.optim.AdamW(small.parameters(), fused=True)
    for _, (x, y) in zip(range(OPTIONS.steps), chain.from_iterable(repeat(loader)), strict=False):
        x = x.contiguous(memory_format=torch.channels_last)
        with torch.no_grad():
            soft = (large(x) / temperature).softmax(1)
        logits = small(x)
        kd = F.kl_div((logits / temperature).log_softmax(1), soft, reduction="batchmean")
        (0.9 * temperature**2 * kd + 0.1 * F.cross_entropy(logits, y)).backward()
        optimiser.step()
        optimiser.zero_grad()
        tick()


def bare_passes(student: Network, views: Views, tick: Tick) -> None:
    module, x = module_of(student).train(), student.render(views, range(OPTIONS.batch))
    for _ in range(OPTIONS.steps):
        module(x).square().mean().backward()
        module.zero_grad()
        tick()


def step_seconds(loop: Callable[[Tick], None]) -> list[float]:
    """Return the seconds of each step of the loop but the first two, which warm up."""
    ends: list[float] = []
    loop(lambda: ends.append(perf_counter()))
    return [end - start for start, end in pairwise(ends[1:])]


@keeping_freed_memory()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root, task = parser.parse_args().data, TASKS["flowers"]
    recipe = Recipe(teacher=task.teacher, weights=root / task.weights, data=root / "flowers")
    data = read_data(recipe.data, train_images=IMAGES)
    teacher = load_teacher(recipe, data)
    student = load_student(STUDENT, teacher)
    views = Views(data.train, teacher.preprocess, OPTIONS.augment, seed=0)
    cached = prepare_teacher(teacher, views, OPTIONS, Clock())

    def ours(network: Network, tick: Tick) -> None:
        with progress.losses_to(lambda _: tick()):
            distill(cached, network, views, OPTIONS, Clock())

    loops: dict[str, Callable[[Tick], None]] = {
        "edge-compress": lambda tick: ours(student, tick),
        "edge-compress, norms folded": lambda tick: ours(folded(student), tick),
        "plain KD loop": lambda tick: plain_loop(teacher, student, recipe.data / "train", tick),
        "bare forward and backward": lambda tick: bare_passes(student, views, tick),
    }
    seconds: dict[str, list[float]] = {name: [] for name in loops}
    for name in ROUNDS * list(loops):
        seconds[name] += step_seconds(loops[name])
    speed = {name: OPTIONS.batch / median(each) for name, each in seconds.items()}
    for name, each in speed.items():
        print(f"| {name} | {each:.0f} | {speed['edge-compress'] / each:.2f} |")
    sys.exit(any(speed["edge-compress"] < share * speed[name] for name, share in TARGETS.items()))


if __name__ == "__main__":
    main()
