"""What training and export need of every network."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.layers import Normalise

DENSITY_STRIDE = 8

Outputs = dict[str, Tensor]
"""One or both of these, in float32:

mask: [B, classes - 1, H/4, W/4], each class's logit less the background's.
density: [B, 1, H/8, W/8], fish per cell.
"""


@dataclass(frozen=True)
class NetworkConfig:
    width: int
    height: int
    classes: tuple[str, ...] = ("background", "fish")

    size_step: ClassVar[int] = 32

    def __post_init__(self) -> None:
        step = self.size_step
        if any(side % step or not 64 <= side <= 4096 for side in (self.width, self.height)):
            raise ValueError(
                f"width and height must be multiples of {step} from 64 to 4096, "
                f"not {self.width} and {self.height}"
            )
        if not 2 <= len(self.classes) <= 255:
            raise ValueError("there must be from 2 to 255 classes, the background included")


class Network(nn.Module):
    """Maps [B, H, W, 3] uint8 RGB to `Outputs`. Pretrained layers live under `encoder`."""

    architecture: ClassVar[str]
    outputs: ClassVar[tuple[Literal["mask", "density"], ...]]

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.normalise = Normalise()

    def load_pretrained(self) -> None:
        """Start the encoder from published weights, where the architecture calls for that."""

    def early_layers(self) -> list[nn.Module]:
        """The pretrained full-resolution layers, which a recipe may freeze to save time."""
        return []


class DensityOutput(nn.Conv2d):
    """The last layer of a density head. It starts near an empty scene and is never negative."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1, 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(self.weight.new_full((1,), -6.0))

    def forward(self, x: Tensor, log_gate: Tensor | float = 0.0) -> Tensor:
        return F.softplus(super().forward(x).float() + log_gate)
