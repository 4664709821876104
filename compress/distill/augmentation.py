"""Checking that a flip or a crop leaves an image in its class, before any training relies on it.

A classifier that is merely less accurate on augmented views makes hesitant, scattered mistakes. An
augmentation that changes a class makes it firmly give one other class for most of those images.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from compress.config.stages import Augment
from compress.data.splits import Split
from compress.data.views import Views
from compress.networks.network import Network
from compress.runtime import progress, step_cache
from compress.tasks.metrics import wilson_interval

# Screening takes a few images a class, and no more than a few seconds' worth of MACs.
IMAGES_PER_CLASS, FEWEST_IMAGES, SCREENING_MACS = 4, 48, 2e11
MOST_CLASSES = 96  # However slow the network, this many classes get one image each.
SUSPECTS, IMAGES_PER_SUSPECT, BATCH = 3, 32, 16
FEWEST_CHANGED = 4  # Among hundreds of classes, two or three images agree by chance.


class Criterion(NamedTuple):
    """The thresholds at which one kind of augmentation counts as changing a class."""

    firmness: float  # the new class's lead, over the lead that the old one usually has
    share: float  # of a class's images: significantly more than this must change so firmly
    off: bool | float  # the option's value that turns it off
    name: str


# Ordinary classifiers lose more to a crop than to a flip, so a crop gets more benefit of the doubt.
CRITERIA = {
    "flip": Criterion(0.25, 0.3, False, "Mirroring"),
    "crop": Criterion(0.5, 0.5, 1.0, "Cropping"),
}


def unchecked(augment: Augment) -> list[str]:
    """Return the kinds of augmentation that are on only by default."""
    return [kind for kind in CRITERIA if kind not in augment.model_fields_set]


def checked_augment(
    network: Network, train: Split, augment: Augment, seed: int, is_probe: bool = False
) -> Augment:
    """Return `augment` without the flip or crop that changes the network's answers systematically.

    A value that the user stated is left alone, and the images need no labels. A probe has never
    seen a mirrored image and may give any answer for one, so only classes that swap count for it.
    """
    if not (kinds := unchecked(augment)):
        return augment

    def work(_: step_cache.Step) -> dict[str, bool | float]:
        changes = {}
        with progress.task("Checking the augmentation"):
            answers = _Answers(network, train, augment.crop, seed)
            for kind in kinds:
                if pair := answers.changed_class(kind, must_swap=is_probe and kind == "flip"):
                    before, after = (network.labels[index] for index in pair)
                    progress.note(
                        f"{CRITERIA[kind].name} turns images of {before} into {after}, so "
                        f"augment.{kind} was turned off."
                    )
                    changes[kind] = CRITERIA[kind].off
        return changes

    changes = step_cache.cached(
        "augmentation", lambda: [network.identity, augment, kinds, seed], work
    )
    return augment.model_copy(update=changes)


class _Answers:
    """A network's logits on plain, mirrored and cropped views, each computed when first needed."""

    def __init__(self, network: Network, train: Split, crop: float, seed: int) -> None:
        self.network = network
        views = Views(train, network.preprocess, Augment(flip=True), seed)
        # Each kind's views, and the number of its first one. The tightest crop shows a change best.
        self.views = {
            "plain": (views, 0),
            "flip": (views, len(views)),
            "crop": (views.zoomed(crop), 0),
        }
        self.names = np.array(views.split.names)
        self.known: dict[tuple[str, int], np.ndarray] = {}

        affordable = int(SCREENING_MACS / max(1, network.structure.macs))
        count = min(
            max(FEWEST_IMAGES, IMAGES_PER_CLASS * network.outputs),
            max(FEWEST_IMAGES // 2, min(network.outputs, MOST_CLASSES), affordable),
        )
        self.screened = _one_class_after_another(views.split.names)[:count]
        self.answers = network.task.answers(self._logits("plain", self.screened))

    def changed_class(self, kind: str, must_swap: bool) -> tuple[int, int] | None:
        """Return a class and the one that this augmentation turns it into, if there is any.

        With `must_swap`, the augmentation must also turn the second class into the first.
        """
        limit = CRITERIA[kind].share
        suspects = []
        for answer in np.unique(self.answers).tolist():
            members = self.screened[self.answers == answer]
            if (share := self._changes(kind, answer, members).max()) > limit:
                suspects.append((wilson_interval(share, len(members)), answer))
        for _, answer in sorted(suspects, reverse=True)[:SUSPECTS]:
            shares = self._changes(kind, answer, members := self._images_of(answer))
            other = int(shares.argmax())
            least, _ = wilson_interval(shares[other], len(members))
            is_systematic = least > limit and len(members) >= FEWEST_CHANGED
            if is_systematic and (not must_swap or self._turns_into(kind, other, answer)):
                return answer, other
        return None

    def _turns_into(self, kind: str, answer: int, other: int) -> bool:
        """Return whether the augmentation turns a fair share of class `answer` into `other`."""
        if answer not in self.answers:
            return False
        shares = self._changes(kind, answer, self._images_of(answer))
        return shares[other] > CRITERIA[kind].share / 2

    def _changes(self, kind: str, answer: int, members: np.ndarray) -> np.ndarray:
        """Return, for each class, the share of these images that firmly turn into it."""
        plain, changed = self._logits("plain", members), self._logits(kind, members)
        usual_leads = np.median(plain[:, [answer]] - plain, axis=0)
        others = self.network.task.answers(changed)
        firm = changed.max(1) - changed[:, answer] > CRITERIA[kind].firmness * usual_leads[others]
        return np.bincount(others[firm], minlength=plain.shape[1]) / len(members)

    def _images_of(self, answer: int) -> np.ndarray:
        """Return the screened images that get this answer, and more that share their label."""
        found = self.screened[self.answers == answer]
        ((name, _),) = Counter(self.names[found]).most_common(1)
        candidates = np.setdiff1d(np.flatnonzero(self.names == name), self.screened)
        for start in range(0, min(len(candidates), 3 * len(self.screened)), BATCH):
            if len(found) >= IMAGES_PER_SUSPECT:
                break
            batch = candidates[start : start + BATCH]
            answers = self.network.task.answers(self._logits("plain", batch))
            found = np.append(found, batch[answers == answer])
        return found

    def _logits(self, kind: str, images: np.ndarray) -> np.ndarray:
        views, first = self.views[kind]
        missing = [image for image in images if (kind, image) not in self.known]
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            logits = self.network.logits(self.network.render(views, np.add(batch, first)))
            self.known.update(zip([(kind, image) for image in batch], logits.numpy(), strict=True))
        return np.stack([self.known[kind, image] for image in images])


def _one_class_after_another(names: Iterable[str]) -> np.ndarray:
    """Return the positions of each class's first image, then of each one's second, and so on."""
    seen: Counter[str] = Counter()
    ranks = []
    for name in names:
        ranks.append(seen[name])
        seen[name] += 1
    return np.argsort(ranks, kind="stable")
