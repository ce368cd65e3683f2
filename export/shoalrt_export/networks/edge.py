"""The default network: MobileNetV3 under DMSNet's neck and fusion, with both heads."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from shoalrt_export.networks.acaf import ACAF
from shoalrt_export.networks.base import DensityOutput, Network, NetworkConfig, Outputs
from shoalrt_export.networks.depthwise import DepthwiseConv
from shoalrt_export.networks.layers import conv_norm, resize_like, separable
from shoalrt_export.networks.pcsa import PCSA

BACKBONE = "mobilenetv3_large_100.ra_in1k"
TAPS = {1: 24, 2: 40, 4: 112, 5: 160}
"""Channels after the backbone's stages that end at 1/4, 1/8, 1/16 and 1/32."""


@dataclass(frozen=True)
class EdgeConfig(NetworkConfig):
    width: int = 640
    height: int = 384
    channels: int = 64
    heads: int = 4
    agent_grid: int = 4


class MobileEncoder(nn.Module):
    """timm's MobileNetV3-Large without its last convolution."""

    def __init__(self, *, pretrained: bool = False) -> None:
        import timm  # only this network needs it

        super().__init__()
        parts = dict(timm.create_model(BACKBONE, pretrained=pretrained).named_children())
        self.stem = nn.Sequential(parts["conv_stem"], parts["bn1"])
        self.stages = nn.ModuleList(list(parts["blocks"].children())[: max(TAPS) + 1])
        for name, layer in list(self.stages.named_modules()):
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                self.stages.set_submodule(name, DepthwiseConv(layer))

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [maps[tap + 1] for tap in TAPS]


class Edge(Network):
    architecture = "edge"
    outputs = ("mask", "density")

    def __init__(self, config: EdgeConfig) -> None:
        super().__init__(config)
        wide, half, quarter = config.channels, config.channels // 2, config.channels // 4
        at4, at8, at16, at32 = TAPS.values()
        self.encoder = MobileEncoder()
        self.neck32 = PCSA(at32, wide)
        self.neck16 = PCSA(at16, wide)
        self.neck8 = conv_norm(at8, wide)
        self.fuse16 = ACAF(wide, config.heads, config.agent_grid)
        self.refine16 = conv_norm(wide, wide, 3)
        self.fuse8 = ACAF(wide, config.heads, config.agent_grid)
        self.refine8 = separable(wide, half)
        self.mask_coarse = conv_norm(half, quarter, activation=nn.Identity)
        self.mask_fine = conv_norm(at4, quarter, activation=nn.Identity)
        self.mask_head = nn.Sequential(
            nn.ReLU(), separable(quarter, quarter), nn.Conv2d(quarter, len(config.classes) - 1, 1)
        )
        self.density_head = nn.Sequential(*(conv_norm(half, half, 3, dilation=2) for _ in range(3)))
        self.density_output = DensityOutput(half)

    def forward(self, image: Tensor) -> Outputs:
        return self.decode(image)[0]

    def decode(self, image: Tensor, encoded: Tensor | None = None) -> tuple[Outputs, list[Tensor]]:
        at4, at8, at16, at32 = self.encoder(self.normalise(image))
        fused = self.refine16(self.fuse16(self.neck16(at16), self.neck32(at32)))
        x = self.refine8(self.fuse8(self.neck8(at8), fused))
        mask = self.mask_head(self.mask_fine(at4) + resize_like(self.mask_coarse(x), at4)).float()
        density = self.density_output(x + self.density_head(x), mask)
        return {"mask": mask, "density": density}, [fused, at16, at32]

    def load_pretrained(self, folder: Path | None = None) -> None:
        self.encoder.load_state_dict(MobileEncoder(pretrained=True).state_dict())

    def early_layers(self) -> list[nn.Module]:
        return [self.encoder.stem, *self.encoder.stages[:2]]
