"""The accurate network: a frozen DINOv2 under DMSNet's neck and fusion, with both heads."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks import dinov2
from shoalrt_export.networks.acaf import ACAF
from shoalrt_export.networks.base import Outputs
from shoalrt_export.networks.joint import Joint, JointConfig
from shoalrt_export.networks.layers import conv_norm
from shoalrt_export.networks.pcsa import PCSA

MAX_SIZE = 1920, 1088
"""Attention's memory grows with the square of the area, and is 1.6 GB a layer at this one."""


@dataclass(frozen=True)
class PreciseConfig(JointConfig):
    channels: int = 128

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels % 8 or self.channels % (2 * self.heads):  # its ACAF is half as wide
            raise ValueError(
                f"channels must be a multiple of 8 and of twice heads, not {self.channels}"
            )
        if self.width * self.height > MAX_SIZE[0] * MAX_SIZE[1]:
            raise ValueError("precise takes no more pixels than {}x{}".format(*MAX_SIZE))


def _strided(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, stride + 2, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class Precise(Joint):
    architecture = "precise"
    pretrained = frozen_encoder = True

    def __init__(self, config: PreciseConfig) -> None:
        super().__init__(config)
        wide, half, quarter = config.channels, config.channels // 2, config.channels // 4
        self.encoder = dinov2.Dinov2()
        self.project = conv_norm(dinov2.WIDTH * len(dinov2.TAPS), 2 * wide, activation=nn.Hardswish)
        # Tokens know what is a fish, and these two know exactly where its edges are.
        self.detail4 = _strided(3, quarter, 4)
        self.detail8 = _strided(quarter, half, 2)
        self.neck16 = PCSA(wide, wide)
        self.refine16 = conv_norm(wide, wide, 3)
        self.narrow16 = conv_norm(wide, half)
        self.fuse8 = ACAF(half, config.heads, config.agent_grid)
        self.within8 = conv_norm(wide, 4 * half, activation=nn.Identity)
        self.refine8 = conv_norm(half, half, 3)
        self._add_heads(quarter, half, conv_norm(quarter, quarter, 3))

    def encode(self, image: Tensor) -> Tensor:
        return self.encoder(self.normalise(image))

    def decode(self, image: Tensor, encoded: Tensor | None = None) -> tuple[Outputs, list[Tensor]]:
        across, within = self.project(self.encode(image) if encoded is None else encoded).chunk(
            2, 1
        )
        at4 = self.detail4(self.normalise(image))
        at8 = self.detail8(at4) + F.pixel_shuffle(self.within8(within), 2)
        at16 = across + self.neck16(across)
        x = self.fuse8(at8, self.narrow16(at16 + self.refine16(at16)))
        return self._heads(at4, x + self.refine8(x)), [at16]

    def load_pretrained(self, folder: Path | None = None) -> None:
        # Not at the top, where it would make every network need more than PyTorch.
        from shoalrt_export.networks.dinov2_checkpoint import load_published

        load_published(self.encoder, folder)
