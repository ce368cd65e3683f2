"""What training and export need of every network."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.layers import Normalise

MASK_STRIDE, DENSITY_STRIDE = 4, 8

Outputs = dict[str, Tensor]
"""One or both of these, in float32:

mask: [B, classes - 1, H/4, W/4], each class's logit less the background's.
density: [B, 1, H/8, W/8], fish per cell.
"""


def with_background(mask: Tensor) -> Tensor:
    """The logits of every class, of which the background's is 0."""
    return F.pad(mask, (0, 0, 0, 0, 1, 0))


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
    pretrained: ClassVar[bool] = False
    """Whether `load_pretrained` has weights to load."""
    frozen_encoder: ClassVar[bool] = False
    """Whether `encoder` keeps its published weights, which checkpoints then leave out."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.normalise = Normalise()

    def encode(self, image: Tensor) -> Tensor:
        """What a frozen encoder makes of a picture."""
        raise NotImplementedError

    def decode(self, image: Tensor, encoded: Tensor | None = None) -> tuple[Outputs, list[Tensor]]:
        """The outputs, and any inner maps by which this network can teach or be taught.

        `encoded` saves a frozen encoder's work.
        """
        return self(image), []

    def lower_frozen_precision(self) -> None:
        """Keep a frozen encoder in bfloat16, which is a fifth faster than casting as it runs."""
        if self.frozen_encoder:
            self.get_submodule("encoder").bfloat16()

    def learnt_state(self) -> dict[str, Tensor]:
        """The state, without that of a frozen encoder."""
        state = self.state_dict().items()
        return {k: v for k, v in state if not (self.frozen_encoder and k.startswith("encoder."))}

    def load_learnt_state(self, state: Mapping[str, Tensor]) -> None:
        learnt = self.learnt_state()
        frozen = {name: value for name, value in self.state_dict().items() if name not in learnt}
        self.load_state_dict({**frozen, **state})

    def load_pretrained(self, folder: Path | None = None) -> None:
        """Start the encoder from published weights, where the architecture calls for that.

        `folder` holds a frozen encoder's weights, which otherwise come from the model hub.
        """

    def early_layers(self) -> list[nn.Module]:
        """The pretrained full-resolution layers, which a recipe may freeze to save time."""
        return []


class DensityOutput(nn.Conv2d):
    """The last layer of a density head. It starts near an empty scene and is never negative."""

    def __init__(self, inputs: int) -> None:
        super().__init__(inputs, 1, 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(self.weight.new_full((1,), -6.0))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Density is damped away from `mask`, so that empty water cannot add up to fish."""
        logits = super().forward(x).float()
        if mask is not None:  # not detached: a count that cannot see its own gate runs away
            near_fish = F.max_pool2d(mask.amax(1, keepdim=True), 6, 2, 2)
            logits = logits - F.softplus(-near_fish)
        return F.softplus(logits)
