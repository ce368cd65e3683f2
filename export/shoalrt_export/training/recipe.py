"""How a network is trained. Each architecture's default recipe has its name."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """The fields are described in docs/training.md."""

    epochs: PositiveInt | None = 100
    minutes: PositiveFloat | None = None
    patience: PositiveInt | None = 10
    seed: Annotated[int, Field(ge=0)] = 0

    batch: PositiveInt
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat
    encoder_rate: Share = 1
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["constant", "polynomial", "cosine"] = "constant"
    max_gradient_norm: PositiveFloat | None = None
    average: Annotated[float, Field(ge=0, lt=1)] = 0
    initial_deviation: PositiveFloat | None = None
    freeze_early: bool = False
    freeze_norm: bool = False
    rounding: bool = False

    dice: bool = False
    density_loss: Literal["mse", "poisson"] = "mse"
    max_sigma_px: Annotated[float, Field(ge=4)] = 32

    augmentation: Literal["field", "slight", "flips", "noise"]
    cropped: Share = 0
    simulated: Share = 0
    composites: Share = 0
    echoes: NonNegativeInt = 0
    live_teacher: bool = False

    mixed_precision: bool = True


_EDGE = Recipe(
    batch=16,
    learning_rate=2e-3,
    encoder_rate=0.25,
    weight_decay=0.05,
    schedule="cosine",
    max_gradient_norm=5,
    average=0.999,
    freeze_early=True,
    rounding=True,
    dice=True,
    density_loss="poisson",
    max_sigma_px=12,
    augmentation="field",
    cropped=0.75,
    simulated=0.25,
    composites=0.4,
    patience=None,
)

RECIPES = {
    "edge": _EDGE,
    "precise": _EDGE.model_copy(
        update={"rounding": False, "echoes": 2, "average": 0.995, "cropped": 0.6}
    ),
    # Section 3.1 of the DMSNet paper.
    "dmsnet": Recipe(
        batch=4, learning_rate=6e-5, weight_decay=0.05, schedule="polynomial", augmentation="flips"
    ),
    # Table 1 of the counting paper.
    "hybrid": Recipe(
        batch=1, learning_rate=1e-5, initial_deviation=0.01, augmentation="noise", patience=None
    ),
}

_GENTLE = {
    "batch": 4,
    "learning_rate": 1e-4,
    "average": 0.99,
    "freeze_norm": True,
    "augmentation": "slight",
    "cropped": 0,
    "simulated": 0,
    "composites": 0,
}
FINE_TUNING = {"edge": _GENTLE, "precise": _GENTLE}
"""Changes to a recipe for weights that are trained already, which it would otherwise undo."""
