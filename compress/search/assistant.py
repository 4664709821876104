"""Finding a cheaper network that can teach in the teacher's place."""

from compress.search.latency import LatencyModel
from compress.search.origins import Origin
from compress.search.validation import Validation

MOST_COST = 1 / 4  # of the teacher's latency
MOST_DROP = 0.5  # points


def find_assistant(
    origins: list[Origin],
    teacher_ms: float,
    val: Validation,
    latency: LatencyModel,
    max_drop: float | None,
) -> Origin | None:
    """A candidate that already knows the classes as well as the teacher does.

    It answers many more views in the same time, and its features are those of its own students.
    """
    affordable = MOST_COST * teacher_ms
    allowed = MOST_DROP if max_drop is None else min(MOST_DROP, max_drop / 2)
    for origin in origins:
        network = origin.network
        cheap = latency(network.structure.layers) <= affordable
        if origin.is_ready and cheap and val.judge(network).drop <= allowed:
            return origin
    return None
