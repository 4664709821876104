"""Loading the teacher for the data, and checking that it is used as it was trained."""

from collections import Counter

from compress.config.recipe import Recipe
from compress.data.splits import Data
from compress.errors import InputError
from compress.networks.classes import named, require_classes
from compress.networks.contract.parts import Contract
from compress.networks.contract.settle import TRUST, settled
from compress.networks.ensemble import ensemble_of
from compress.networks.loading.load import load
from compress.networks.network import Network
from compress.runtime import progress

MIN_IDENTICAL_PREDICTIONS = 64
SUSPICIOUS_GAP = 10  # points of accuracy


class WeakTeacher(InputError):
    """An error raised when a student is so far ahead that the teacher is probably run wrongly."""


def load_teacher(recipe: Recipe, data: Data) -> Network:
    """Return the teacher, with its preprocessing checked and its outputs matched to the data."""
    members = []
    for name, weights in recipe.teachers:
        network = load(name, recipe.model_copy(update={"weights": weights}))
        if not network.can_predict:
            raise InputError(
                f"{name} has no trained classifier of its own. Pass --weights, or train it with "
                "`edge-compress teach`."
            )
        keep_all = recipe.keep_classes or bool(network.graph)
        classes = data.classes
        network = require_classes(network, classes, keep_all) if classes else named(network)
        if recipe.trust_teacher:
            progress.note(f"The teacher was run unchecked, with {Contract.of(network).flags()}.")
        members.append(network if recipe.trust_teacher else settled(network, data))
    return members[0] if len(members) == 1 else ensemble_of(members)


def check_student_gap(
    teacher: Network, teacher_top1: float, student_top1: float, noise_points: float
) -> None:
    """Raise WeakTeacher if a student is far more accurate than the teacher.

    A budget on the drop would then allow the student to be made as weak as the teacher.
    `noise_points` is the gap, in points, that sampling noise could explain. A teacher whose files
    state its whole contract is trusted.
    """
    members = teacher.members or (teacher,)
    is_known = all(m.stated.get(part) == "files" for m in members for part in Contract.of(m).parts)
    if student_top1 - teacher_top1 >= max(SUSPICIOUS_GAP, noise_points) and not is_known:
        raise WeakTeacher(
            f"A barely trained student is right on {student_top1:.0f}% of the val images, and the "
            f"teacher on only {teacher_top1:.0f}%. Check that it was trained with "
            f"{Contract.of(teacher).flags()}. If it is just weak, `edge-compress teach` makes a "
            f"better one. {TRUST}"
        )


def check_prediction_variety(names: list[str]) -> None:
    """Raise InputError if the teacher predicts one class for every image of a large sample.

    Add a note if it predicts one class for more than 90% of them.
    """
    ((name, count),) = Counter(names).most_common(1)
    problem = f"The teacher answers {name} for {count} of {len(names)} images"
    if count == len(names) >= MIN_IDENTICAL_PREDICTIONS:
        raise InputError(
            f"{problem}, so a student could learn nothing else. Check its --weights, and state its "
            "--input-size, --mean and --std."
        )
    if count > 0.9 * len(names):
        progress.note(f"{problem}, so agreement with it says little. Try --metric balanced.")
