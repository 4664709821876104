"""The options of the quantize stage."""

from dataclasses import dataclass
from typing import Literal, Self, get_args

from compress.config.fields import Precision
from compress.config.recipe import Recipe

DEFAULT_BUDGET = 0.5  # points
FORCED_INTEGER_SHARE = 0.8


@dataclass(frozen=True)
class QuantizeOptions:
    """The requested precision, and the limits that a quantized model must meet."""

    precision: Literal["auto", Precision] = "auto"
    integer_share: float = 0  # the least share of MACs that must run in integer kernels
    qat_steps: int | None = None  # None trains for as long as the clock allows, if that is needed.
    calibration_images: int = 128
    budget: float = DEFAULT_BUDGET  # the points that a precision may lose to float32
    min_agreement: float = 0  # with float32, in percent
    latency: float | None = None
    size: float | None = None

    @classmethod
    def of(cls, recipe: Recipe) -> Self:
        """Read the options from a recipe. If it only quantizes, this stage gets all its budget."""
        only_quantizes = not (recipe.student or recipe.distill or recipe.shrink)
        gets_all = only_quantizes and recipe.max_drop is not None
        usual_share = FORCED_INTEGER_SHARE if recipe.forces_integers else 0
        shared = {"precision", "qat_steps", "calibration_images", "latency", "size"}
        return cls(
            **recipe.model_dump(include=shared),
            integer_share=usual_share if recipe.integer_share is None else recipe.integer_share,
            budget=recipe.max_drop or 0 if gets_all else DEFAULT_BUDGET,
            min_agreement=recipe.min_agreement or 0,
        )

    @property
    def precisions(self) -> tuple[Precision, ...]:
        """The precisions to make and compare."""
        if self.precision == "int8" and self.integer_share < 1:
            return "mixed", "int8"
        return get_args(Precision) if self.precision == "auto" else (self.precision,)
