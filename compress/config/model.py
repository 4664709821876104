"""The options that say how a model was trained to be used."""

from typing import Annotated

from pydantic import Field

from compress.config.fields import Count, Interpolation, Listed, Location, Options, Positive, option


class ModelOptions(Options):
    """What the user can say of a model, beyond its name."""

    weights: Location | None = option(None, "The model's checkpoint: safetensors or a state dict.")
    input_size: Count | None = option(None, "The size in pixels that the model takes.", le=2048)
    resize: Annotated[list[Count] | None, Field(min_length=1, max_length=2), Listed] = option(
        None, "The short side before the centre crop, or height,width to squash the picture to."
    )
    interpolation: Interpolation | None = option(None, "nearest, bilinear, bicubic or lanczos.")
    mean: Annotated[list[float] | None, Listed] = option(
        None, "The model's normalisation mean, one value a channel, for pixels in 0..1."
    )
    std: Annotated[list[Positive] | None, Listed] = option(None, "Its standard deviation.")
    classes: Annotated[list[str] | None, Listed] = option(
        None, "The model's class names in output order. Default: the data's, sorted."
    )
