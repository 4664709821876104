"""Keeping only part of what training changed.

A network that was nearly right gains from short training, and also takes on its noise. Half way
back it keeps most of the gain and sheds most of the noise.
"""

from compress.networks.network import Network


def blended(before: Network, after: Network, share: float) -> Network:
    """The network that lies this share of the way from `before` to `after`."""
    if share == 1:
        return after
    between, start = after.copy(), before.module.state_dict()
    between.module.load_state_dict(
        {
            name: start[name].lerp(end, share) if end.is_floating_point() else end
            for name, end in after.module.state_dict().items()
        }
    )
    return between
