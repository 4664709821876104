"""The options that describe a model's weights, preprocessing and classes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_serializer

from compress.config.fields import Interpolation, Listed, Location, Options, Positive, Sides, option

ChannelOrder = Literal["rgb", "bgr"]
Activation = Literal["relu", "gelu", "silu", "hardswish", "leaky_relu", "tanh", "sigmoid", "none"]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
InputSide = Annotated[int, Field(gt=0, le=2048)]
InputSides = Annotated[list[InputSide], Field(min_length=1, max_length=2)]
Level = Annotated[float, Field(ge=-255, le=255)]


class ModelOptions(Options):
    """The options that describe a model, beyond its name."""

    weights: Location | None = option(None, "The model's checkpoint: safetensors or a state dict.")
    input_size: Annotated[InputSides | None, Listed] = option(
        None, "The model's input size in pixels: one number for a square, or height,width."
    )
    resize: Annotated[Sides | None, Listed] = option(
        None,
        "The size that images are resized to before the centre crop: short side or height,width.",
    )
    interpolation: Annotated[Interpolation | None, AnyCase] = option(
        None, "The resizing filter: nearest, bilinear, bicubic or lanczos."
    )
    channel_order: Annotated[ChannelOrder | None, AnyCase] = option(
        None, "The model's channel order: rgb, or bgr as in OpenCV. The exported file takes RGB."
    )
    mean: Annotated[list[Level] | None, Listed] = option(
        None, "The normalisation mean for pixels in 0..1, per channel in the model's order."
    )
    std: Annotated[list[Positive] | None, Listed] = option(
        None, "The normalisation standard deviation, per channel like `mean`."
    )
    head_activation: Annotated[Activation | None, AnyCase] = option(
        None,
        "The activation between the layers of a checkpoint's custom head, such as relu or gelu.",
    )
    classes: Annotated[list[str] | None, Listed] = option(
        None, "The model's class names in output order. Default: the data's, sorted."
    )

    @field_serializer("input_size")
    def _one_side_is_a_number(self, sides: list[int] | None) -> Any:
        """Write a square input size as a number instead of a list of one."""
        return sides[0] if sides and len(sides) == 1 else sides
