"""The default network: MobileNetV3 under DMSNet's neck and fusion, with both heads."""

from pathlib import Path

from torch import Tensor, nn

from shoalrt_export.networks.acaf import ACAF
from shoalrt_export.networks.base import Outputs
from shoalrt_export.networks.depthwise import DepthwiseConv
from shoalrt_export.networks.joint import Joint, JointConfig
from shoalrt_export.networks.layers import conv_norm, separable
from shoalrt_export.networks.pcsa import PCSA

BACKBONE = "mobilenetv3_large_100.ra_in1k"
TAPS = {1: 24, 2: 40, 4: 112, 5: 160}
"""Channels after the backbone's stages that end at 1/4, 1/8, 1/16 and 1/32."""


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


class Edge(Joint):
    architecture = "edge"
    pretrained = True

    def __init__(self, config: JointConfig) -> None:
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
        self._add_heads(at4, half, separable(quarter, quarter))

    def decode(self, image: Tensor, encoded: Tensor | None = None) -> tuple[Outputs, list[Tensor]]:
        at4, at8, at16, at32 = self.encoder(self.normalise(image))
        fused = self.refine16(self.fuse16(self.neck16(at16), self.neck32(at32)))
        x = self.refine8(self.fuse8(self.neck8(at8), fused))
        return self._heads(at4, x), [fused, at16, at32]

    def load_pretrained(self, folder: Path | None = None) -> None:
        self.encoder.load_state_dict(MobileEncoder(pretrained=True).state_dict())

    def early_layers(self) -> list[nn.Module]:
        return [self.encoder.stem, *self.encoder.stages[:2]]
