"""A small network fitted to the labels, which stands in for a teacher when there is none."""

import torch
from torch import nn

from compress.config.stages import Augment
from compress.data.preprocess import Preprocess
from compress.data.splits import Split
from compress.data.views import Views
from compress.networks.network import Network
from compress.runtime import progress, step_cache

RESOLUTION, WIDTHS = 32, (16, 32, 64)
IMAGES_PER_CLASS, FEWEST_IMAGES, MOST_IMAGES = 60, 600, 2400
EPOCHS, FEWEST_STEPS, BATCH, RATE = 24, 150, 32, 5e-3


def fit_probe(train: Split, full_size: Preprocess, seed: int) -> Network:
    """Return a small convolutional network, trained for a few seconds on plain views."""
    labels = train.classes
    count = min(MOST_IMAGES, max(FEWEST_IMAGES, IMAGES_PER_CLASS * len(labels)))
    labelled = train.take([at for at, name in enumerate(train.names) if name])
    preprocess = full_size.at(min(RESOLUTION, *full_size.size))
    with torch.random.fork_rng(devices=[]):  # The real training must not depend on this one.
        torch.manual_seed(seed)
        probe = Network(_module(preprocess, len(labels)), preprocess, "probe", tuple(labels))

        def work(_: step_cache.Step) -> dict[str, torch.Tensor]:
            _fit(probe, Views(labelled.evenly(count), preprocess, Augment(), seed))
            return dict(probe.module.state_dict())

        probe.module.load_state_dict(step_cache.cached("probe", lambda: [preprocess, seed], work))
    return probe


def _module(preprocess: Preprocess, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in zip((preprocess.channels, *WIDTHS), WIDTHS, strict=False):
        layers += [nn.Conv2d(inputs, width, 3, 2, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
    # A grid of 2 x 2 keeps where things are, which a flip or a crop may change.
    head = nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * WIDTHS[-1], outputs)
    return nn.Sequential(*layers, *head).eval()


def _fit(probe: Network, views: Views) -> None:
    images = probe.render(views, range(len(views)))  # The first round of views is plain.
    targets = torch.from_numpy(probe.task.targets(views.split))
    steps = max(FEWEST_STEPS, EPOCHS * len(views) // BATCH)
    optimiser = torch.optim.AdamW(probe.module.train().parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, steps)
    for _ in progress.track(range(steps), "Fitting a probe to the labels"):
        rows = torch.randint(len(images), (BATCH,))
        (probe.task.label_loss(probe.module(images[rows]), targets[rows]) / BATCH).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    probe.module.eval()
