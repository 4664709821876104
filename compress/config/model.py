"""The options that say how a model was trained to be used."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from compress.config.fields import (
    Interpolation,
    Listed,
    Location,
    Options,
    Pixels,
    Positive,
    option,
)

ChannelOrder = Literal["rgb", "bgr"]
Activation = Literal["relu", "gelu", "silu", "hardswish", "leaky_relu", "tanh", "sigmoid", "none"]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Sides = Annotated[list[Pixels], Field(min_length=1, max_length=2)]
InputSides = Annotated[list[Annotated[Pixels, Field(le=2048)]], Field(min_length=1, max_length=2)]
Level = Annotated[float, Field(ge=-255, le=255)]


class ModelOptions(Options):
    """What the user can say of a model, beyond its name."""

    weights: Location | None = option(None, "The model's checkpoint: safetensors or a state dict.")
    input_size: Annotated[InputSides | None, Listed] = option(
        None, "The size in pixels that the model takes: one side, or height,width."
    )
    resize: Annotated[Sides | None, Listed] = option(
        None, "The short side before the centre crop, or height,width to squash the picture to."
    )
    interpolation: Annotated[Interpolation | None, AnyCase] = option(
        None, "nearest, bilinear, bicubic or lanczos."
    )
    channel_order: Annotated[ChannelOrder | None, AnyCase] = option(
        None, "rgb, or bgr for a model trained on OpenCV's pictures. The exported file takes RGB."
    )
    mean: Annotated[list[Level] | None, Listed] = option(
        None,
        "The normalisation mean for pixels in 0..1, one value a channel, in the model's order.",
    )
    std: Annotated[list[Positive] | None, Listed] = option(None, "Its standard deviation.")
    head_activation: Annotated[Activation | None, AnyCase] = option(
        None, "The activation in a checkpoint's own head of several layers, such as relu or gelu."
    )
    classes: Annotated[list[str] | None, Listed] = option(
        None, "The model's class names in output order. Default: the data's, sorted."
    )

    @field_serializer("input_size")
    def _one_side_is_a_number(self, sides: list[int] | None) -> Any:
        return sides[0] if sides and len(sides) == 1 else sides
