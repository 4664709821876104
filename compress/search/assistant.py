"""Finding a cheaper network that can teach in the teacher's place."""

from collections.abc import Callable

from compress.networks.network import Network
from compress.search.latency import LatencyModel
from compress.search.origins import Origin
from compress.search.referee import Verdict

MOST_COST = 1 / 4  # of the teacher's latency
MOST_DROP = 0.5  # points


def find_assistant(
    origins: list[Origin],
    teacher: Network,
    judge: Callable[[Network], Verdict],
    latency: LatencyModel,
) -> Origin | None:
    """A candidate that already knows the classes as well as the teacher does.

    It answers many more views in the same time, and its features are those of its own students.
    """
    affordable = MOST_COST * latency(teacher.structure.layers)
    for origin in origins:
        network = origin.network
        ready = network.trained and not network.blank_head
        cheap = latency(network.structure.layers) <= affordable
        if ready and cheap and judge(network).drop <= MOST_DROP:
            return origin
    return None
