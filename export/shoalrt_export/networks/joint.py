"""What `edge` and `precise` share: a mask head and a density head on one decoder."""

from dataclasses import dataclass

from torch import Tensor, nn

from shoalrt_export.networks.acaf import check_attention
from shoalrt_export.networks.base import DensityOutput, Network, NetworkConfig, Outputs
from shoalrt_export.networks.layers import conv_norm, resize_like


@dataclass(frozen=True)
class JointConfig(NetworkConfig):
    width: int = 640
    height: int = 384
    channels: int = 64
    heads: int = 4
    agent_grid: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_attention(self.channels, self.heads, self.agent_grid)


class Joint(Network):
    """A subclass gives `decode`, which ends in `_heads`."""

    outputs = ("mask", "density")

    def forward(self, image: Tensor) -> Outputs:
        return self.decode(image)[0]

    def _add_heads(self, at4: int, at8: int, smooth: nn.Module) -> None:
        """`at4` and `at8` are the maps' channels, and `smooth` works on half of the latter."""
        self.mask_coarse = conv_norm(at8, at8 // 2, activation=nn.Identity)
        self.mask_fine = conv_norm(at4, at8 // 2, activation=nn.Identity)
        scores = nn.Conv2d(at8 // 2, len(self.config.classes) - 1, 1)
        self.mask_head = nn.Sequential(nn.ReLU(), smooth, scores)
        self.density_head = nn.Sequential(*(conv_norm(at8, at8, 3, dilation=2) for _ in range(3)))
        self.density_output = DensityOutput(at8)

    def _heads(self, at4: Tensor, at8: Tensor) -> Outputs:
        mask = self.mask_head(self.mask_fine(at4) + resize_like(self.mask_coarse(at8), at4)).float()
        return {"mask": mask, "density": self.density_output(at8 + self.density_head(at8), mask)}
