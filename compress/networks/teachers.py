"""Loading the teacher for the data, and checking that it is used as it was trained."""

from collections import Counter
from dataclasses import replace

import numpy as np

from compress import progress
from compress.data.preprocess import IMAGENET_MEAN, IMAGENET_STD
from compress.data.splits import Split
from compress.errors import InputError
from compress.export.runtime import Classifier
from compress.networks.classes import NearChance, check_answers, named, require_classes
from compress.networks.ensemble import ensemble_of
from compress.networks.load import load
from compress.networks.network import Network
from compress.recipe import Recipe

# Those that models are commonly trained with: ImageNet's, -1..1, 0..1 and 0..255.
NORMALISATIONS = [(IMAGENET_MEAN, IMAGENET_STD)]
NORMALISATIONS += [((mean,) * 3, (std,) * 3) for mean, std in ((0.5, 0.5), (0, 1), (0, 0.003922))]
TRIAL_IMAGES = 64
GENERAL_CURE = (
    "Check its --weights, its preprocessing (--input-size, --mean, --std) and its --classes."
)


def load_teacher(recipe: Recipe, classes: list[str]) -> Network:
    """With no `classes`, it keeps its own."""
    members = []
    for name, weights in recipe.teachers:
        network = load(name, recipe.model_copy(update={"weights": weights}))
        if not network.can_answer:
            raise InputError(
                f"{name} has no trained classifier of its own. Pass --weights, or train it with "
                "`edge-compress teach`."
            )
        keep_all = recipe.keep_classes or bool(network.graph)
        members.append(require_classes(network, classes, keep_all) if classes else named(network))
    return members[0] if len(members) == 1 else ensemble_of(members)


def check_teacher(model: bytes, images: Split) -> np.ndarray:
    """Its logits on `images`, unless they show that something is wrong."""
    classifier = Classifier(model)
    logits = classifier.logits(images.files, "Checking the teacher")
    try:
        check_answers(classifier.labels, images.targets(classifier.labels), logits.argmax(1))
    except NearChance as error:
        raise InputError(f"{error} {_likely_cause(classifier, images)}") from None
    return logits


def _likely_cause(classifier: Classifier, images: Split) -> str:
    if classifier.takes_pixels:
        return GENERAL_CURE
    images, own = images.evenly(TRIAL_IMAGES), classifier.preprocess
    targets, pixels = images.targets(classifier.labels), own.read(images.files)
    scores = {}
    for mean, std in NORMALISATIONS:
        other = own.model_copy(update={"mean": mean[: own.channels], "std": std[: own.channels]})
        # As the pixels that the file's own normalisation would turn into those values.
        (scale, shift), (own_scale, own_shift) = other.affine(), own.affine()
        logits = [classifier.run((x[None] * scale + shift - own_shift) / own_scale) for x in pixels]
        scores[other] = np.mean(np.concatenate(logits).argmax(1) == targets)
    best = max(scores, key=lambda each: scores[each])
    if scores[best] <= 0.5 + 0.5 / len(images.classes):
        return GENERAL_CURE
    mean_text, std_text = (",".join(map(str, part)) for part in (best.mean, best.std))
    return (
        f"With another normalisation it is right on {scores[best]:.0%}. If that is how it was "
        f"trained, pass --mean {mean_text} --std {std_text}"
    )


def check_guesses(names: list[str]) -> None:
    """With no labels, a teacher that is used wrongly shows only by answering all alike."""
    ((name, count),) = Counter(names).most_common(1)
    problem = f"The teacher answers {name} for {count} of {len(names)} images"
    if count == len(names) >= TRIAL_IMAGES:
        raise InputError(f"{problem}, so a student could learn nothing else. {GENERAL_CURE}")
    if count > 0.9 * len(names):
        progress.note(f"{problem}, so agreement with it says little. Try --metric balanced.")


def guessed(model: bytes, images: Split) -> Split:
    """The images, with the model's answers for their labels."""
    classifier = Classifier(model)
    guesses = classifier.logits(images.files, "Labelling with the teacher").argmax(1)
    return replace(images, names=[classifier.labels[guess] for guess in guesses])
