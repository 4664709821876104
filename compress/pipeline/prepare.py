"""Getting the networks of a job ready for its data."""

from dataclasses import replace

from compress.data.splits import Data, Split
from compress.data.views import Views
from compress.distill.warm_start import fit_head
from compress.errors import InputError
from compress.export.runtime import Classifier
from compress.export.stage import Exported
from compress.networks.classes import check_answers, match_classes, require_classes
from compress.networks.head import with_new_head
from compress.networks.load import load
from compress.networks.network import Network, runs
from compress.recipe import ModelOptions, Recipe


def load_teacher(recipe: Recipe, data: Data) -> Network:
    teacher = load(recipe.teacher, recipe)
    if not teacher.trained:
        raise InputError(
            f"{recipe.teacher} has no weights of its own. Pass --weights, or train it with "
            "`edge-compress teach`."
        )
    return require_classes(teacher, data.classes, recipe.keep_classes)


def check_teacher(teacher: Exported, val: Split) -> None:
    count = min(300, max(96, 12 * len(set(val.names))))  # Twelve a class expose a swapped pair.
    sample, labels = val.evenly(count), teacher.network.labels
    guesses = Classifier(teacher.model).logits(sample.files, "Checking the teacher").argmax(1)
    check_answers(labels, sample.targets(labels), guesses)


def load_student(name: str, recipe: Recipe, teacher: Network) -> Network:
    """A network of its own. A new one sees pictures framed as the teacher's are, and no larger."""
    student = load(name, ModelOptions(weights=recipe.student_weights), recipe.pretrained)
    if student.labels or recipe.student_weights:
        return student
    side = min(*student.preprocess.size, *teacher.preprocess.size)
    framing = teacher.preprocess.at(side).model_dump(include={"resize", "size"})
    reframed = replace(student, preprocess=student.preprocess.model_copy(update=framing))
    return reframed if runs(reframed) else student  # Some take one size only.


def with_labels(network: Network, labels: list[str], views: Views) -> Network:
    """The network with exactly these outputs: its own if it has them, or else a new head."""
    if (
        network.trained
        and (matched := match_classes(network, labels))
        and list(matched.labels) == labels
    ):
        return matched
    if network.outputs != len(labels):
        network = with_new_head(network, len(labels))
    network = replace(network, labels=tuple(labels))
    return fit_head(network, views) if network.trained else network
