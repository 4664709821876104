"""A model's contract: all that must be known, besides its weights, to run it as it was trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import BaseModel

from compress.config.fields import Interpolation
from compress.config.model import Activation, ChannelOrder
from compress.data.preprocess import Preprocess
from compress.errors import InputError
from compress.graph.editing import Graph, Node
from compress.networks.custom_head import HeadActivation
from compress.networks.interpreter import Interpreter
from compress.networks.network import Network, StatedBy
from compress.networks.plan import RESIZER, Plan

# The input sizes that models are trained at, the likeliest first.
COMMON_RESOLUTIONS = 224, 32, 28, 64, 128, 96, 48, 256, 160, 299
RESOLUTIONS = (
    *COMMON_RESOLUTIONS,
    *(36, 40, 50, 56, 72, 80, 100, 112, 120, 144, 150, 176, 180, 192, 200, 227),
    *(240, 288, 300, 320, 384, 448, 512, 24, 16),
)
REVERSED = "/bgr"


class Contract(BaseModel, frozen=True):
    """How a model takes pictures. Each field is named after the flag that states it."""

    input_size: tuple[int, int]
    resize: tuple[int, ...]  # the short side, or height and width
    interpolation: Interpolation
    channel_order: ChannelOrder
    mean: tuple[float, ...]  # in the model's channel order
    std: tuple[float, ...]
    head_activation: Activation | None  # None unless the head was rebuilt from a checkpoint

    @classmethod
    def of(cls, network: Network) -> Self:
        """Return the contract under which the network runs at present."""
        preprocess = network.preprocess
        graph = network.graph
        is_bgr = (
            REVERSED in graph.producers() if graph else getattr(network.module, "reads_bgr", False)
        )
        step = -1 if is_bgr else 1
        kinds = (part.kind for part in network.module.modules() if isinstance(part, HeadActivation))
        return cls(
            input_size=preprocess.size,
            resize=np.ravel(preprocess.resize).tolist(),
            interpolation=preprocess.interpolation,
            channel_order="bgr" if is_bgr else "rgb",
            mean=preprocess.mean[::step],
            std=preprocess.std[::step],
            head_activation=next(kinds, None),
        )

    @property
    def preprocess(self) -> Preprocess:
        """The preprocessing of RGB pictures. A BGR network reverses the channels itself."""
        step = -1 if self.channel_order == "bgr" else 1
        return Preprocess(
            resize=self.resize[0] if len(self.resize) == 1 else (self.resize[0], self.resize[1]),
            size=self.input_size,
            interpolation=self.interpolation,
            mean=self.mean[::step],
            std=self.std[::step],
        )

    def updated(self, values: Mapping[str, Any]) -> Self:
        """Return the contract with these parts changed. A new size keeps the framing."""
        changes = dict(values)
        if sides := changes.get("input_size"):
            scaled = self.preprocess.at(min(sides))
            keeps_shape = len(sides) == 1 or tuple(sides) == scaled.size
            changes["input_size"] = scaled.size if keeps_shape else sides
            changes.setdefault("resize", np.ravel(scaled.resize).tolist() if keeps_shape else sides)
        return self.model_validate(dict(self) | changes)

    @property
    def crop_fits(self) -> bool:
        """Whether the resized picture is always large enough to crop the input from."""
        return all(np.greater_equal(self.preprocess.resized(1, 1), self.input_size))

    def applied_to(self, network: Network) -> Network:
        """Return the network as this contract runs it. Raise InputError if the parts conflict."""
        if len(self.mean) != len(self.std) or len(self.mean) not in (1, 3):
            raise InputError("--mean and --std each take three values, or one for a grey model.")
        if not self.crop_fits:
            raise InputError(f"--resize must be at least the input size, {self.input_size}.")
        before = Contract.of(network)
        keys = "channel_order", "head_activation"
        if changes := {k: getattr(self, k) for k in keys if getattr(self, k) != getattr(before, k)}:
            if network.graph:
                reversing = Interpreter(_with_channels_reversed(network.graph)).eval()
                network = replace(network, module=reversing)
            else:
                network = network.with_plan(Plan(**changes))
        return replace(network, preprocess=self.preprocess)

    @property
    def parts(self) -> list[str]:
        """The names of the parts that apply to this model."""
        absent = {"channel_order": len(self.mean) == 1, "head_activation": not self.head_activation}
        return [part for part in type(self).model_fields if not absent.get(part)]

    def differences(self, other: Self) -> list[str]:
        return [part for part in self.parts if getattr(self, part) != getattr(other, part)]

    def flags(self, parts: list[str] | None = None) -> str:
        """Return the command-line flags that state these parts, or else all of them."""

        def text(part: str) -> str:
            value = getattr(self, part)
            if isinstance(value, str):
                return value
            return ",".join(
                f"{x:g}" for x in (dict.fromkeys(value) if part == "input_size" else value)
            )

        return " ".join(f"{flag(part)} {text(part)}" for part in parts or self.parts)


def flag(part: str) -> str:
    return f"--{part.replace('_', '-')}"


def everything(by: StatedBy) -> dict[str, StatedBy]:
    """Return a value for `Network.stated` in which every part has this one source."""
    return dict.fromkeys(Contract.model_fields, by)


def as_stated(network: Network, values: Mapping[str, Any], by: StatedBy) -> Network:
    """Return the network with these parts of its contract. A file never overrules a flag."""
    values = {k: v for k, v in values.items() if by == "flags" or network.stated.get(k) != "flags"}
    if "classes" in values:
        network = replace(network, labels=tuple(values["classes"]))
    parts = {key: value for key, value in values.items() if key in Contract.model_fields}
    if max(parts.get("mean", [0])) > 1.5 and "std" in parts:  # They are for pixels in 0..255.
        parts |= {key: [round(x / 255, 6) for x in parts[key]] for key in ("mean", "std")}
    if network.preprocess.channels == 3 and by == "files":  # One value may serve every channel.
        parts |= {k: 3 * parts[k] for k in ("mean", "std") if len(parts.get(k, ())) == 1}
    if "input_size" in parts and network.stated.get("resize") == "flags":
        parts.setdefault("resize", Contract.of(network).resize)

    contract = Contract.of(network).updated(parts)
    if not (
        contract.crop_fits or "input_size" in parts or network.stated.get("input_size") == "flags"
    ):
        contract = contract.updated({"input_size": contract.resize, "resize": contract.resize})
    if contract.input_size != network.preprocess.size and hasattr(network.module, RESIZER):
        network = network.with_plan(Plan(size=contract.input_size))
    stated = {**network.stated, **dict.fromkeys(values, by)}
    return replace(contract.applied_to(network), stated=stated)


def _with_channels_reversed(source: Graph) -> Graph:
    """Return the graph with a reversal of its input's channels added, or taken away."""
    graph = source.copy()
    if reversal := graph.producers().get(REVERSED):
        graph.nodes.remove(reversal)
    old, new = (REVERSED, graph.input) if reversal else (graph.input, REVERSED)
    for node in graph.nodes:
        node.inputs = [new if name == old else name for name in node.inputs]
    if not reversal:
        order = graph.store("/bgr_order", [2, 1, 0], np.int64)
        graph.nodes.insert(0, Node("Gather", [graph.input, order], [REVERSED], {"axis": 1}))
    return graph
