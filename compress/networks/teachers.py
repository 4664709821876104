"""Loading the teacher for the data, and checking that it is used as it was trained."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from compress import progress
from compress.data.preprocess import IMAGENET_MEAN, IMAGENET_STD, Preprocess
from compress.data.splits import Split
from compress.errors import InputError
from compress.export.runtime import BATCH, Classifier
from compress.networks.classes import NearChance, check_answers, named, require_classes
from compress.networks.ensemble import ensemble_of
from compress.networks.load import load
from compress.networks.network import Network
from compress.parallel import each_chunk
from compress.recipe import Recipe
from compress.report.accuracy import compare

# Those that models are commonly trained with: ImageNet's, -1..1, 0..1 and 0..255.
NORMALISATIONS = [(IMAGENET_MEAN, IMAGENET_STD)]
NORMALISATIONS += [((mean,) * 3, (std,) * 3) for mean, std in ((0.5, 0.5), (0, 1), (0, 0.003922))]
TRIAL_IMAGES, LEAST_GAIN = 200, 1  # in points, beyond doubt
ALIKE_IMAGES = 64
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
        if network.assumed:
            progress.note(f"The teacher states no preprocessing, so it gets {network.preprocess}")
        keep_all = recipe.keep_classes or bool(network.graph)
        members.append(require_classes(network, classes, keep_all) if classes else named(network))
    return members[0] if len(members) == 1 else ensemble_of(members)


def check_teacher(model: bytes, images: Split, assumed: bool = False) -> np.ndarray:
    """Its logits on `images`, unless they show that something is wrong.

    If its preprocessing is `assumed`, no other normalisation may do clearly better.
    """
    classifier = Classifier(model)
    logits = classifier.logits(images.files, "Checking the teacher")
    targets, guesses = images.targets(classifier.labels), logits.argmax(1)
    try:
        check_answers(classifier.labels, targets, guesses)
    except NearChance as error:
        cure = _better_normalisation(classifier, images, guesses == targets)
        raise InputError(f"{error} {cure or GENERAL_CURE}") from None
    if assumed and (cure := _better_normalisation(classifier, images, guesses == targets)):
        raise InputError(
            f"The teacher is right on {np.mean(guesses == targets):.0%} of the images as they are "
            f"assumed to be prepared. {cure}\nIf not, pass the values that it was trained with."
        )
    return logits


def _better_normalisation(classifier: Classifier, images: Split, right: np.ndarray) -> str | None:
    """Among the common ones, and that of the images themselves."""
    images, right = images.take(range(min(len(images), TRIAL_IMAGES))), right[:TRIAL_IMAGES]
    if classifier.takes_pixels or compare(np.ones(len(right)), right).low <= 0:
        return None
    own = classifier.preprocess
    targets, pixels = images.targets(classifier.labels), own.read(images.files)
    rows = pixels[:, ::3, ::3].reshape(-1, own.channels) / 255
    measured = [tuple(x.round(3).tolist()) for x in (rows.mean(0), rows.std(0).clip(0.01))]

    def right_with(other: Preprocess) -> np.ndarray:
        # As the pixels that the file's own normalisation would turn into those values.
        (scale, shift), (own_scale, own_shift) = other.affine(), own.affine()

        def guesses(part: Sequence[int]) -> np.ndarray:
            return classifier.run(
                (pixels[list(part)] * scale + shift - own_shift) / own_scale
            ).argmax(1)

        found = each_chunk(guesses, range(len(pixels)), BATCH, "Trying another normalisation")
        return np.concatenate(list(found)) == targets

    others = [
        own.model_copy(update={"mean": mean[: own.channels], "std": std[: own.channels]})
        for mean, std in (*NORMALISATIONS, measured)
    ]
    best, score = max(((each, right_with(each)) for each in others), key=lambda x: x[1].sum())
    if compare(score, right).low <= LEAST_GAIN:
        return None
    return (
        f"With another normalisation it is right on {score.mean():.0%}. If that is how it was "
        f"trained, pass {best}"
    )


def check_guesses(names: list[str]) -> None:
    """With no labels, a teacher that is used wrongly shows only by answering all alike."""
    ((name, count),) = Counter(names).most_common(1)
    problem = f"The teacher answers {name} for {count} of {len(names)} images"
    if count == len(names) >= ALIKE_IMAGES:
        raise InputError(f"{problem}, so a student could learn nothing else. {GENERAL_CURE}")
    if count > 0.9 * len(names):
        progress.note(f"{problem}, so agreement with it says little. Try --metric balanced.")


def guessed(model: bytes, images: Split) -> Split:
    """The images, with the model's answers for their labels."""
    classifier = Classifier(model)
    guesses = classifier.logits(images.files, "Labelling with the teacher").argmax(1)
    return replace(images, names=[classifier.labels[guess] for guess in guesses])
