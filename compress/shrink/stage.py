"""The shrink stage, which lowers the resolution, removes blocks and channels, and refits."""

from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor

from compress.config.stages import Shrink
from compress.data.views import Views
from compress.errors import InputError, did_you_mean
from compress.networks.fold import folded
from compress.networks.network import Network, runs
from compress.networks.packing import pack, unpack
from compress.networks.plan import Plan
from compress.networks.structure import Layer
from compress.runtime import progress, step_cache
from compress.shrink.depth import dropping, rank_blocks, removable_blocks, truncated_at
from compress.shrink.group import plan_for
from compress.shrink.groups import find_groups
from compress.shrink.head_fit import PROBE_IMAGES, fit_head
from compress.shrink.importance import channel_importance
from compress.shrink.refit import record_targets, refit
from compress.shrink.width import Limit, aligned, best_channels, layerwise_cost, narrow

MIN_RESOLUTION = 32
ACTIVATION_LIMIT = 2**26  # floats in one activation of the refit's single batch
BLOCK_IMAGES = 64
PRUNING_OPTIONS = {"depth", "width", "macs", "parameters", "drop", "widths"}


class Allowance(NamedTuple):
    """An upper limit, `most`, on the sum of `cost` over a network's layers."""

    cost: Callable[[Layer], float]
    most: float


def shrink(
    network: Network, views: Views, options: Shrink, allowances: Sequence[Allowance] = ()
) -> tuple[Network, Shrink]:
    """Return the smaller network, and explicit options that reproduce it exactly.

    Channels are pruned until both `options` and `allowances` are met. The result is cached.
    """

    def inputs() -> list[object]:
        layers = network.structure.layers
        limits = [(each.most, list(map(each.cost, layers))) for each in allowances]
        probe_labels = views.probed.names[:PROBE_IMAGES]
        return [network.identity, views.identity, probe_labels, options, limits]

    def work(_: step_cache.Step) -> tuple[dict[str, Any], str]:
        student, explicit = _shrink(network, views, options, allowances)
        return pack(student, network), explicit.model_dump_json()

    packed, explicit = step_cache.cached("shrink", inputs, work)
    return unpack(packed, network), Shrink.model_validate_json(explicit)


def _shrink(
    network: Network, views: Views, options: Shrink, allowances: Sequence[Allowance]
) -> tuple[Network, Shrink]:
    with progress.task("Pruning") as update:
        network = folded(network) if options.fold_norms else network
        original = _truncate(_resize(network, options.resolution), options.end)
        if original.unfitted_head:
            original = fit_head(original, views)
        largest = original.structure.largest_activation
        count = min(options.images, max(16, ACTIVATION_LIMIT // largest))
        prunes = options.model_dump(include=PRUNING_OPTIONS, exclude_defaults=True) or allowances
        images = original.render(views, range(count if prunes else 1))

        cost = allowances[0].cost if allowances else attrgetter("macs")
        drop = _choose_blocks(original, options, images[:BLOCK_IMAGES], cost)
        update(0.2)
        allowances = [*allowances, *_fractional_allowances(network, options)]
        shallow = dropping(original, drop)
        plan, widths = _choose_channels(original.with_plan(shallow), options, allowances, images)
        update(0.6)
        student = original.with_plan(plan.model_copy(update={"drop": shallow.drop}))
        if options.refit and (drop or widths):
            student = refit(student, record_targets(original, images), images)
    explicit = Shrink(
        resolution=min(student.preprocess.size),
        drop=drop,
        widths=widths,
        **options.model_dump(include={"fold_norms", "end", "align", "refit", "images"}),
    )
    return student, explicit


def _fractional_allowances(network: Network, options: Shrink) -> Iterator[Allowance]:
    """Yield the limits that `options.macs` and `options.parameters` set, as absolute costs."""
    for key in ("macs", "parameters"):
        if (share := getattr(options, key)) < 1:
            yield Allowance(attrgetter(key), share * getattr(network.structure, key))


def _truncate(network: Network, end: str | None) -> Network:
    """Return the network truncated after the module `end`. Raise InputError if it cannot be."""
    if end is None:
        return network
    if end not in network.structure.exits or not (truncated := truncated_at(network, end)):
        raise InputError(
            f"shrink.end: the head cannot move up to {end!r}."
            + did_you_mean(end, network.structure.exits)
        )
    return truncated


def _resize(network: Network, resolution: float) -> Network:
    """Return the network at a resolution given in pixels, or as a fraction of at most 1.

    If the network does not run at that size, a size in pixels raises InputError, and a fraction
    leaves the network as it is, with a note.
    """
    current = min(network.preprocess.size)
    if resolution > 1:
        if (wanted := round(resolution)) > current:
            progress.note(
                f"shrink.resolution enlarges the input from {current} to {wanted} pixels."
            )
    else:
        wanted = current if resolution == 1 else round(current * resolution / 16) * 16
        wanted = min(current, max(wanted, MIN_RESOLUTION))
    if runs(lowered := network.at(wanted)):
        return lowered
    problem = f"{network.architecture} does not run at {wanted} pixels."
    if resolution > 1:
        raise InputError(f"{problem} Set shrink.resolution to 1.")
    progress.note(f"{problem} It stays at {current}.")
    return network


def _require_known(option: str, name: str, known: Collection[str], kind: str) -> None:
    """Raise InputError if a name in the option is not among the `known` ones."""
    if name not in known:
        raise InputError(
            f"shrink.{option}: {name!r} is not a {kind}; `edge-compress inspect` lists "
            f"them.{did_you_mean(name, known)}"
        )


def _choose_blocks(
    network: Network, options: Shrink, images: Tensor, cost: Callable[[Layer], float]
) -> list[str]:
    """Return the blocks to remove: those in `options.drop`, and more to reach `options.depth`."""
    if options.depth == 1 and not options.drop:
        return []
    blocks = removable_blocks(network)
    for name in options.drop:
        _require_known("drop", name, blocks, "removable block")
    others = [b for b in network.structure.blocks if b in blocks and b not in options.drop]
    count = round(len(others) * (1 - options.depth))
    chosen = options.drop + (rank_blocks(network, others, images, cost)[:count] if count else [])
    return [block for block in blocks if block in chosen]


def _choose_channels(
    network: Network, options: Shrink, allowances: list[Allowance], images: Tensor
) -> tuple[Plan, dict[str, int]]:
    """Return the plan that prunes channels, and the new width of each group that it narrows."""
    layers = network.structure.layers
    allowances = [each for each in allowances if sum(map(each.cost, layers)) > each.most]
    if options.width == 1 and not options.widths and not allowances:
        return Plan(), {}
    groups = [group for group in find_groups(network, options.widths) if not group.fixed]
    by_name = {group.name: group for group in groups}
    for name, width in options.widths.items():
        _require_known("widths", name, by_name, "prunable group")
        if width > (group := by_name[name]).width or width % group.parts:
            raise InputError(
                f"shrink.widths: {name} takes a multiple of {group.parts}, up to {group.width}."
            )

    if not groups:
        progress.note("No channel can be pruned safely; `edge-compress inspect` says why.")
    limits = []
    for allowance in allowances:
        cost = layerwise_cost(groups, network.structure.by_layer(allowance.cost))
        most = allowance.most
        least, full = (cost({g.name: aligned(g, s, options.align) for g in groups}) for s in (0, 1))
        if most < least:
            progress.note(
                "Even the narrowest widths exceed shrink.macs or shrink.parameters, so the share "
                "applies to the prunable channels alone. Raise it, or lower shrink.resolution."
            )
            most = least + most / full * (full - least)
        limits.append(Limit(cost, most))

    scores = step_cache.part("importance", lambda: channel_importance(network, groups, images))
    widths = {g.name: aligned(g, options.width, options.align) for g in groups} | options.widths
    free = [group for group in groups if group.name not in options.widths]
    widths = narrow(free, scores, widths, limits, options.align)
    kept = {g.name: best_channels(g, scores[g.name], widths[g.name]) for g in groups}
    narrowed = {g.name: widths[g.name] for g in groups if widths[g.name] < g.width}
    return plan_for(groups, kept), narrowed
