"""Finding a cheaper network that can teach in the teacher's place."""

from compress.search.backbones import Backbone
from compress.search.latency import LatencyModel
from compress.search.validation import Validation

MAX_COST = 1 / 4  # of the teacher's latency
MAX_DROP = 0.5  # points


def find_assistant(
    backbones: list[Backbone],
    teacher_ms: float,
    val: Validation,
    latency: LatencyModel,
    max_drop: float | None,
) -> Backbone | None:
    """Return a cheap backbone that is already about as accurate as the teacher, or None.

    Such a network labels many more views in the same time, and its features match those of the
    students that are pruned from it.
    """
    affordable = MAX_COST * teacher_ms
    allowed = MAX_DROP if max_drop is None else min(MAX_DROP, max_drop / 2)
    for backbone in backbones:
        network = backbone.network
        cheap = latency(network.structure.layers) <= affordable
        if backbone.is_ready and cheap and val.score(network).drop <= allowed:
            return backbone
    return None
