"""The backbones that students are made from: the teacher and some pretrained networks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from compress.config.recipe import Recipe
from compress.errors import DownloadError, shortened
from compress.networks.fold import folded
from compress.networks.network import Network
from compress.networks.students import load_student, named_student, protected, trainable
from compress.runtime import progress
from compress.search.history import TEACHER
from compress.search.latency import LatencyModel

RESOLUTIONS = (*range(16, 40, 4), *range(40, 80, 8), *range(80, 256, 16), *range(256, 2048, 32))


@dataclass(frozen=True, eq=False)
class Backbone:
    """A network with folded norms, and the latency model of the precision that suits it."""

    name: str | None  # as a recipe's `student`; None is the teacher
    network: Network
    latency: LatencyModel

    @property
    def is_ready(self) -> bool:
        """Whether this network is not the teacher, and can classify the data with no training."""
        return bool(self.name) and self.network.can_predict

    @property
    def resolutions(self) -> list[int]:
        """The input sizes that are worth trying, in rising order."""
        own = min(self.network.preprocess.size)
        # A network pretrained on photos needs small pictures enlarged; any other only ever shrinks.
        low, high = (64, max(own, 128)) if self.name and self.network.credit else (own * 0.4, own)
        sizes = {size for size in RESOLUTIONS if low <= size <= high}
        return sorted(sizes | {own} if self.network.can_predict or low <= own else sizes)

    def ms(self, network: Network) -> float:
        """Return the modelled latency of a network that was made from this backbone."""
        return self.latency(network.structure.layers)

    def __str__(self) -> str:
        return self.name or TEACHER


def load_backbones(
    recipe: Recipe, teacher: Network, models: Sequence[LatencyModel]
) -> Iterator[Backbone]:
    """Yield the recipe's student if it names one, or else its candidates and the teacher."""
    assert recipe.search
    listed = dict.fromkeys([*recipe.search.candidates, *recipe.search.more_candidates])
    if recipe.student:
        yield load_backbone(recipe.student, recipe, teacher, models)
        return
    for name in listed if recipe.pretrained else ():
        try:
            yield load_backbone(name, recipe, teacher, models)
        except DownloadError as error:
            cause = shortened(error.__cause__, 100)
            progress.note(f"{name} could not be downloaded ({cause}), so the search left it out.")
    if teacher.first_member.structure.layers:  # An ONNX teacher has no layers to prune.
        yield load_backbone(None, recipe, teacher, models)


def load_backbone(
    name: str | None, recipe: Recipe, teacher: Network, models: Sequence[LatencyModel]
) -> Backbone:
    """Load one backbone, and give it the latency model under which it is fastest."""
    if name is None:
        network = protected(teacher.first_member, recipe.protect)
    elif name == recipe.student:
        network = named_student(recipe, name, teacher)
    else:
        network = trainable(load_student(name, teacher, seed=recipe.seed))
    network = folded(network)
    return Backbone(name, network, min(models, key=lambda model: model(network.structure.layers)))
