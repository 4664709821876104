"""`inspect`: where a network's time goes, and what of it can be pruned."""

from typing import Any

from pydantic import BaseModel

from compress.commands.objects import Objects
from compress.config.checking import validate
from compress.config.model import ModelOptions
from compress.data.preprocess import Preprocess
from compress.errors import as_text
from compress.export.convert import export
from compress.networks.contract.parts import Contract
from compress.networks.loading.load import load
from compress.networks.loading.user_code import registered_modules
from compress.runtime import progress
from compress.runtime.parallel import torch_threads_within_quota
from compress.shrink.depth import removable_blocks
from compress.shrink.groups import find_groups
from compress.targets.cpu import Cpu
from compress.targets.target import Conditions
from compress.targets.timing import Latency


class GroupSummary(BaseModel):
    """A set of channels that must be pruned together."""

    name: str
    width: int
    macs: int  # of the layers that write or read these channels
    left_whole: str | None  # why, if it cannot be pruned


class Inspection(BaseModel):
    """A network's size, latency and prunable parts, as `inspect` reports them."""

    architecture: str
    preprocess: Preprocess
    contract: str  # as the flags that state it
    outputs: int
    parameters: int
    macs: int
    latency: Latency
    conditions: Conditions
    operator_ms: dict[str, float]
    groups: list[GroupSummary]
    blocks: dict[str, int]  # the MACs of each removable block
    ends: list[str]  # where the head could move up to
    stages: list[str]


@torch_threads_within_quota()
def inspect(teacher: Any, pretrained: bool = True, **options: Any) -> Inspection:
    """Profile a network on this machine, and list the channels and blocks that can be pruned.

    `options` are those of `ModelOptions`, such as `weights` and `input_size`.
    """
    objects = Objects()
    name = objects.named({"teacher": teacher})["teacher"]
    with registered_modules(objects.modules):
        network = load(name, validate(ModelOptions, options), pretrained)
    structure, cpu = network.structure, Cpu()
    with progress.task("Finding what can be pruned"):
        groups, blocks = find_groups(network), removable_blocks(network)
    with progress.task("Exporting"):
        model = export(network).SerializeToString()
    macs = structure.by_layer(lambda layer: layer.macs)
    return Inspection(
        architecture=as_text(network.architecture),
        preprocess=network.preprocess,
        contract=Contract.of(network).flags(),
        outputs=network.outputs,
        parameters=structure.parameters,
        macs=structure.macs,
        latency=cpu.measure([model])[0],
        conditions=cpu.conditions(),
        operator_ms=cpu.operator_ms(model),
        groups=[
            GroupSummary(
                name=group.name,
                width=group.width,
                macs=round(sum(macs[name] for name in {*group.inputs, *group.outputs})),
                left_whole=group.fixed,
            )
            for group in groups
        ],
        blocks={block: structure.macs_within(block) for block in blocks},
        ends=list(structure.exits),
        stages=structure.stages,
    )
