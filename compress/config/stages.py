"""The options of the stages that make a student: the sections of a recipe."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from compress.config.fields import Count, Listed, Name, Options, Positive, Share, Weight, option

MAX_STEPS = 10**8
MAX_SAMPLED = 10**5  # images that are held in memory for a fit
Steps = Annotated[int, Field(ge=0, le=MAX_STEPS)]


class Shrink(Options):
    """The options that make a network smaller: its resolution, depth and width."""

    resolution: Positive = option(
        1, "The new input size: pixels, or a fraction (up to 1) of the current size.", le=2048
    )
    end: str | None = option(None, "Remove every layer between this module and the head.")
    depth: Annotated[float, Field(ge=0, le=1)] = option(
        1, "The fraction of residual blocks to keep. The least important are removed."
    )
    width: Share = option(1, "The fraction of channels to keep, the same in every channel group.")
    macs: Share = option(1, "Prune the least useful channels down to this fraction of the MACs.")
    parameters: Share = option(1, "Prune channels down to this fraction of the parameters.")
    drop: list[str] = option([], "Blocks to remove, by name, besides those that `depth` picks.")
    widths: dict[str, Count] = option({}, "Exact widths, by group name as `inspect` lists them.")
    fold_norms: bool = option(
        False, "Fold BatchNorms into their layers first. Training steps get up to 40% faster."
    )
    align: Count = option(8, "Round widths to multiples of this, which run fastest.", le=4096)
    refit: bool = option(True, "Refit each layer by least squares after pruning.")
    images: int = option(
        384,
        "The number of training images used to rank channels and to refit.",
        ge=2,
        le=MAX_SAMPLED,
    )

    @field_validator("resolution")
    @classmethod
    def _share_or_pixels(cls, value: float) -> float:
        if 1 < value < 8:
            raise ValueError("write a share of up to 1, or at least 8 pixels")
        return value


class Augment(Options):
    """The options of data augmentation."""

    flip: bool = option(True, "Flip images horizontally. Turn it off if left and right matter.")
    crop: Share = option(0.4, "The smallest fraction of the image's area that a random crop shows.")


class Training(Options):
    """The options of the training loop."""

    steps: Count | None = option(
        None, "The number of optimiser steps. Default: as many as `time` allows.", le=MAX_STEPS
    )
    epochs: Positive | None = option(
        None, "The number of passes over the training images, instead of `steps`.", le=10**5
    )
    batch: int = option(32, "The number of images per training step.", ge=2, le=2**16)
    learning_rate: Positive = option(1e-3, "AdamW's peak learning rate.", le=10**4)
    weight_decay: Weight = option(0.05, "AdamW's weight decay.", le=100)
    freeze: Annotated[float, Field(ge=0, lt=1)] = option(
        0, "Freeze the first layers, up to this fraction of the activations, to train faster."
    )
    augment: Augment = option(Augment(), "How training images are augmented.")

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("give steps or epochs, not both")
        return self

    @property
    def timed(self) -> bool:
        """Whether the time limit sets the length of training, rather than steps or epochs."""
        return not (self.steps or self.epochs)


class Loss(Options):
    """The weight of each loss term. Each field names a file in distill/losses/ that defines it."""

    labels: Weight = option(0, "The weight of cross-entropy with the labels.")
    kd: Weight = option(0, "The weight of T² KL(teacher ‖ student) on outputs softened by T.")
    logits: Weight = option(0, "The weight of ½ ‖student − teacher‖² on zero-mean logits.")
    sp: Weight = option(0, "The weight of the similarity-preserving loss between a batch's images.")
    feature_maps: Weight = option(0, "The weight of MSE on whole feature maps.")
    pooled_features: Weight = option(
        0, "The weight of MSE on pooled features, divided by the teacher's variance."
    )

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("give at least one term a weight above 0")
        return self


class Distill(Training):
    """The options for training a student from a teacher."""

    loss: Loss = option(
        Loss(labels=0.1, kd=0.9), "The weight of each loss term. Default: 0.1 labels and 0.9 kd."
    )
    temperature: Positive = option(4, "The softmax temperature T of the `kd` term.", le=1000)
    stages: Count = option(1, "How many of the last stages the feature losses compare.", le=100)
    layers: dict[str, str] = option(
        {}, "The layers to compare, as `teacher layer: student layer`, instead of `stages`."
    )
    views: Weight | None = option(
        None,
        "How many augmented views per image have their teacher outputs cached. 0 runs the teacher "
        "at every step. Default: as many as fit in a third of the time, or in less of a search.",
        le=10**5,
    )
    extra_views: bool = option(
        False,
        "Also train on views that are not cached. Each takes the teacher's outputs for another "
        "view of its image or, if there is none, their mean for its class. This has no effect with "
        "a loss on feature maps.",
    )
    teacher_precision: Literal["auto", "float32", "bfloat16"] = option(
        "auto",
        "The precision in which a CPU runs the teacher on the training images: float32, bfloat16, "
        "or auto to time both.",
    )


class Round(Options):
    """One round of pruning and then training, as the search records it for a replay."""

    shrink: Shrink = option(Shrink(), "How to prune in this round, with the keys of `shrink`.")
    steps: Steps = option(..., "The number of training steps after the pruning.")
    learning_rate: Positive = option(1e-3, "This round's peak learning rate.", le=10**4)
    freeze: Annotated[float, Field(ge=0, lt=1)] = option(0, "This round's `distill.freeze`.")
    blend: Share = option(1, "The fraction of this round's change to the weights that is applied.")


class Search(Options):
    """The options of the search for a student that meets the budget."""

    candidates: Annotated[list[Name], Listed] = option(
        [], "Pretrained networks to start from, besides the teacher."
    )
    more_candidates: Annotated[list[Name], Listed] = option([], "Networks to add to `candidates`.")
    margin: Weight = option(
        1,
        "How many standard errors the accuracy drop on val must stay below `max_drop`. Near misses "
        "raise it.",
        le=100,
    )
