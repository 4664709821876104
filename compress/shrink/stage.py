"""The shrink stage: lower the resolution, remove blocks, remove channels, refit."""

from collections.abc import Callable, Iterator, Sequence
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
from compress.shrink.depth import dropping, ended_at, rank_blocks, removable_blocks
from compress.shrink.group import plan_for
from compress.shrink.groups import find_groups
from compress.shrink.head_fit import PROBE_IMAGES, fit_head
from compress.shrink.importance import channel_importance
from compress.shrink.refit import record_targets, refit
from compress.shrink.width import Limit, aligned, best_channels, layerwise_cost, narrow

SMALLEST_SIDE = 32
ACTIVATION_LIMIT = 2**26  # floats in one activation of the refit's single batch
BLOCK_IMAGES = 64
CUTTING = {"depth", "width", "macs", "parameters", "drop", "widths"}


class Allowance(NamedTuple):
    """A ceiling on a cost that is summed over layers."""

    cost: Callable[[Layer], float]
    most: float


def shrink(
    network: Network, views: Views, options: Shrink, allowances: Sequence[Allowance] = ()
) -> tuple[Network, Shrink]:
    """The smaller network, and explicit options that make the same cut again."""

    def inputs() -> list[object]:
        layers = network.structure.layers
        limits = [(each.most, list(map(each.cost, layers))) for each in allowances]
        return [
            network.identity,
            views.identity,
            views.probed.names[:PROBE_IMAGES],
            options,
            limits,
        ]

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
        original = _end(_resize(network, options.resolution), options.end)
        if original.blank_head:
            original = fit_head(original, views)
        largest = original.structure.largest_activation
        count = min(options.images, max(16, ACTIVATION_LIMIT // largest))
        cuts = options.model_dump(include=CUTTING, exclude_defaults=True) or allowances
        images = original.render(views, range(count if cuts else 1))

        cost = allowances[0].cost if allowances else attrgetter("macs")
        drop = _choose_blocks(original, options, images[:BLOCK_IMAGES], cost)
        update(0.2)
        allowances = [*allowances, *_shares(network, options)]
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


def _shares(whole: Network, options: Shrink) -> Iterator[Allowance]:
    for key in ("macs", "parameters"):
        if (share := getattr(options, key)) < 1:
            yield Allowance(attrgetter(key), share * getattr(whole.structure, key))


def _end(network: Network, end: str | None) -> Network:
    if end is None:
        return network
    if end not in network.structure.exits or not (ended := ended_at(network, end)):
        raise InputError(
            f"shrink.end: the head cannot move up to {end!r}."
            + did_you_mean(end, network.structure.exits)
        )
    return ended


def _resize(network: Network, resolution: float) -> Network:
    side = min(network.preprocess.size)
    if resolution > 1:
        if (wanted := round(resolution)) > side:
            progress.note(f"shrink.resolution enlarges the input from {side} to {wanted} pixels.")
    else:
        wanted = side if resolution == 1 else round(side * resolution / 16) * 16
        wanted = min(side, max(wanted, SMALLEST_SIDE))
    if runs(lowered := network.at(wanted)):
        return lowered
    problem = f"{network.architecture} does not run at {wanted} pixels."
    if resolution > 1:
        raise InputError(f"{problem} Set shrink.resolution to 1.")
    progress.note(f"{problem} It stays at {side}.")
    return network


def _choose_blocks(
    network: Network, options: Shrink, images: Tensor, cost: Callable[[Layer], float]
) -> list[str]:
    if options.depth == 1 and not options.drop:
        return []
    blocks = removable_blocks(network)
    for name in options.drop:
        if name not in blocks:
            raise InputError(
                f"shrink.drop: {name!r} is not a removable block; `edge-compress inspect` lists "
                f"them.{did_you_mean(name, blocks)}"
            )
    others = [
        name for name in network.structure.blocks if name in blocks and name not in options.drop
    ]
    count = round(len(others) * (1 - options.depth))
    chosen = options.drop + (rank_blocks(network, others, images, cost)[:count] if count else [])
    return [block for block in blocks if block in chosen]


def _choose_channels(
    network: Network, options: Shrink, allowances: list[Allowance], images: Tensor
) -> tuple[Plan, dict[str, int]]:
    layers = network.structure.layers
    allowances = [each for each in allowances if sum(map(each.cost, layers)) > each.most]
    if options.width == 1 and not options.widths and not allowances:
        return Plan(), {}
    groups = [group for group in find_groups(network, options.widths) if not group.fixed]
    by_name = {group.name: group for group in groups}
    for name, width in options.widths.items():
        if name not in by_name:
            raise InputError(
                f"shrink.widths: {name!r} is not a prunable group; `edge-compress inspect` lists "
                f"them.{did_you_mean(name, by_name)}"
            )
        if width > (group := by_name[name]).width or width % group.parts:
            raise InputError(
                f"shrink.widths: {name} takes a multiple of {group.parts}, up to {group.width}."
            )

    if not groups:
        progress.note(
            "No channel of this network can be cut safely; `edge-compress inspect` says why."
        )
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
    return plan_for(groups, kept), {
        g.name: widths[g.name] for g in groups if widths[g.name] < g.width
    }
