"""Weight interpolation between a network before and after training.

A network that was nearly right gains from short training, and also takes on its noise. Half way
back, it keeps most of the gain and loses most of the noise.
"""

from compress.networks.network import Network


def blended(before: Network, after: Network, share: float) -> Network:
    """Return the network whose weights lie `share` of the way from `before` to `after`."""
    if share == 1:
        return after
    between, start = after.copy(), before.module.state_dict()
    weights = after.module.state_dict()
    floats = {name: end for name, end in weights.items() if end.is_floating_point()}
    weights.update({name: start[name].lerp(end, share) for name, end in floats.items()})
    between.module.load_state_dict(dict(weights))
    return between
