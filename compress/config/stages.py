"""The options of the stages that make a student: the sections of a recipe."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from compress.config.fields import Count, Listed, Name, Options, Positive, Share, Weight, option

MOST_STEPS = 10**8
MOST_SAMPLED = 10**5  # images that are held in memory for a fit


class Shrink(Options):
    resolution: Positive = option(
        1, "Input size: pixels, or up to 1 a share of the present size.", le=2048
    )
    end: str | None = option(None, "Remove all that lies between this module and the head.")
    depth: Annotated[float, Field(ge=0, le=1)] = option(
        1, "Share of the residual blocks to keep. Those that matter least go."
    )
    width: Share = option(1, "Share of the channels to keep, alike in every group.")
    macs: Share = option(1, "Prune the least useful channels until this share of MACs is left.")
    parameters: Share = option(1, "The same, for the share of parameters.")
    drop: list[str] = option([], "Blocks to remove, by name, besides those that `depth` picks.")
    widths: dict[str, Count] = option({}, "Exact widths, by group name as `inspect` lists them.")
    fold_norms: bool = option(
        False, "Fold BatchNorms into their layers first. Steps get up to 40% faster."
    )
    align: Count = option(8, "Widths are multiples of this; odd widths save no time.", le=4096)
    refit: bool = option(True, "Refit each layer by least squares after the cut.")
    images: int = option(
        384, "Training images used to rank channels and to refit.", ge=2, le=MOST_SAMPLED
    )

    @field_validator("resolution")
    @classmethod
    def _share_or_pixels(cls, value: float) -> float:
        if 1 < value < 8:
            raise ValueError("write a share of up to 1, or at least 8 pixels")
        return value


class Augment(Options):
    flip: bool = option(True, "Mirror images. Turn it off where left and right differ in meaning.")
    crop: Share = option(0.4, "The smallest share of the picture that a random crop shows.")


class Training(Options):
    steps: Count | None = option(
        None, "Optimiser steps. Default: as many as `time` allows.", le=MOST_STEPS
    )
    epochs: Positive | None = option(
        None, "Passes over the training images, in place of `steps`.", le=10**5
    )
    batch: int = option(32, "Images a step.", ge=2, le=2**16)
    learning_rate: Positive = option(1e-3, "AdamW's peak learning rate.", le=10**4)
    weight_decay: Weight = option(0.05, "AdamW's weight decay.", le=100)
    freeze: Annotated[float, Field(ge=0, lt=1)] = option(
        0,
        "Leave untrained the first layers, up to this share of the activations. Steps get faster.",
    )
    augment: Augment = option(Augment(), "How views of an image differ.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        return self

    @property
    def timed(self) -> bool:
        """Whether it is the clock that sets the length."""
        return not (self.steps or self.epochs)


class Loss(Options):
    labels: Weight = option(0, "Cross-entropy with the labels.")
    kd: Weight = option(0, "T² KL(teacher ‖ student) on outputs softened by `temperature`.")
    logits: Weight = option(0, "½ ‖z − v‖² on zero-mean logits.")
    sp: Weight = option(0, "Difference of the batch's similarity matrices.")
    feature_maps: Weight = option(0, "MSE on whole feature maps.")
    pooled_features: Weight = option(0, "MSE on pooled features, over the teacher's variance.")

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("give at least one term a weight above 0")
        return self


class Distill(Training):
    loss: Loss = option(
        Loss(labels=0.1, kd=0.9), "The weight of each term. Default: 0.1 labels and 0.9 kd."
    )
    temperature: Positive = option(4, "T of the `kd` term.", le=1000)
    stages: Count = option(1, "How many stages, from the last, the feature terms compare.", le=100)
    layers: dict[str, str] = option({}, "Teacher layer: student layer, in place of `stages`.")
    views: Weight | None = option(
        None,
        "Views an image whose teacher outputs are cached; 0 runs the teacher at every step. "
        "Default: what up to a third of the time allows.",
        le=10**5,
    )


class Round(Options):
    """One turn of cutting and training, as the search writes it."""

    shrink: Shrink = option(Shrink(), "The cut, with the keys of `shrink`.")
    steps: int = option(..., "Training steps after it.", ge=0, le=MOST_STEPS)
    learning_rate: Positive = option(1e-3, "As `distill.learning_rate`.", le=10**4)
    freeze: Annotated[float, Field(ge=0, lt=1)] = option(0, "As `distill.freeze`.")
    blend: Share = option(1, "The share of that training's change to the weights that is kept.")


class Search(Options):
    candidates: Annotated[list[Name], Listed] = option(
        [], "Pretrained networks to start from, besides the teacher."
    )
    more_candidates: Annotated[list[Name], Listed] = option([], "Your additions to that list.")
    margin: Weight = option(
        1, "Standard errors by which the drop on val must clear `max_drop`.", le=100
    )
