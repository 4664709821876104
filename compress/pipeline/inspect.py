"""`inspect`: where a network's time goes, and what of it can be pruned."""

from typing import Any

from pydantic import BaseModel

from compress import progress
from compress.data.preprocess import Preprocess
from compress.errors import as_text
from compress.export.graph import export
from compress.networks.contract import Contract
from compress.networks.load import load
from compress.networks.own import lending
from compress.parallel import torch_threads_within_quota
from compress.pipeline.objects import Objects
from compress.pipeline.validation import validate
from compress.recipe import ModelOptions
from compress.shrink.depth import removable_blocks
from compress.shrink.groups import find_groups
from compress.targets.cpu import Cpu
from compress.targets.target import Conditions
from compress.targets.timing import Latency


class GroupSummary(BaseModel):
    name: str
    width: int
    macs: int  # of the layers that write or read these channels
    left_whole: str | None  # why, if it cannot be pruned


class Inspection(BaseModel):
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
    """`options` are those of `ModelOptions`, such as `weights` and `input_size`."""
    objects = Objects()
    name = objects.named({"teacher": teacher})["teacher"]
    with lending(objects.modules):
        network = load(name, validate(ModelOptions, options), pretrained)
    structure, cpu = network.structure, Cpu()
    with progress.task("Trying cuts"):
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
