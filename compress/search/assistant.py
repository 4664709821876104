"""Finding a cheaper network that can teach in the teacher's place."""

from collections.abc import Iterable

from compress.search.backbones import Backbone
from compress.search.validation import Validation

MAX_COST = 1 / 4  # of the teacher's multiply-accumulates
MAX_DROP = 0.5  # points


def find_assistant(
    backbones: Iterable[Backbone], teacher_macs: int, val: Validation, max_drop: float | None
) -> Backbone | None:
    """Return a cheap backbone that is already about as accurate as the teacher, or None.

    Such a network labels many more views in the same time, and its features match those of the
    students that are pruned from it.
    """
    allowed = MAX_DROP if max_drop is None else min(MAX_DROP, max_drop / 2)
    for backbone in backbones:
        cheap = backbone.network.structure.macs <= MAX_COST * teacher_macs
        if backbone.is_ready and cheap and val.score(backbone.network).drop <= allowed:
            return backbone
    return None
