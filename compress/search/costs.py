"""Predicting how long the work on a network will take, from its size and its inference time.

The figures were fitted to runs on two x86 cores. The history corrects them as a search goes on.
"""

from time import perf_counter

from compress.networks.network import Network
from compress.quantize.converter import check_images
from compress.runtime import step_cache
from compress.search.history import Costs

SHRINK_IMAGES = 256
TIMED_IMAGES = 8
CALIBRATION_MACS, FEWEST_CALIBRATION_IMAGES = 8e10, 16
CHECKING_MACS = 3e11  # for one pass over the val images on which precisions are compared
DECODING = 0.0005  # seconds for an image


def seconds_per_image(network: Network) -> float:
    """Time the network's inference in PyTorch. The result is cached."""

    def work(_: step_cache.Step) -> float:
        images = network.laid_out(network.example().repeat(TIMED_IMAGES // 2, 1, 1, 1))

        def once() -> float:
            begun = perf_counter()
            network.logits(images)
            return perf_counter() - begun

        return min(once() for _ in range(3)) / TIMED_IMAGES

    return step_cache.cached("inference", lambda: [network.identity], work)


def calibration_images(network: Network, most: int) -> int:
    """Return how many images to quantize the network with. A slow one cannot afford `most`."""
    affordable = int(CALIBRATION_MACS / max(1, network.structure.macs))
    return min(most, max(FEWEST_CALIBRATION_IMAGES, affordable))


def checked_images(network: Network, val: int, calibration: int) -> int:
    """Return how many of the `val` images to compare the network's precisions on."""
    affordable = int(CHECKING_MACS / max(1, network.structure.macs))
    return min(val, max(check_images(calibration), affordable))


def predicted_costs(
    network: Network, image: float, val: int, test: int, batch: int, calibration: int
) -> Costs:
    """Return the costs of a network that takes `image` seconds for one inference.

    `val`, `test`, `batch` and `calibration` are numbers of images.
    """
    structure = network.structure
    calibration = calibration_images(network, calibration)
    calibrating = 25 * min(64, calibration)
    checking = 2 * checked_images(network, val, calibration) + 2 * check_images(calibration)
    millions = structure.parameters / 1e6
    return Costs(
        prune=1.5 + 0.4 * millions + image * SHRINK_IMAGES * (4 + len(structure.blocks) / 4),
        step=0.01 + 2.8 * batch * image,
        score=0.1 + val * (0.7 * image + DECODING),
        measure=7 + 0.7 * millions + image * calibrating + checking * (image + DECODING),
        test=1.7 * test * (image + DECODING),
    )
