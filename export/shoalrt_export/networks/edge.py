"""The default network: MobileNetV3 under DMSNet's neck and fusion, with both heads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from shoalrt_export.networks.acaf import ACAF
from shoalrt_export.networks.base import Outputs
from shoalrt_export.networks.depthwise import DepthwiseConv
from shoalrt_export.networks.joint import Joint, JointConfig
from shoalrt_export.networks.layers import Normalise, conv_norm, separable
from shoalrt_export.networks.pcsa import PCSA

BACKBONE = "mobilenetv3_large_100.ra_in1k"
TAPS = {1: 24, 2: 40, 4: 112, 5: 160}
"""Channels after the backbone's stages that end at 1/4, 1/8, 1/16 and 1/32."""
EXPANDED = (64, 72, 72, 120, 120, 240, 200, 184, 184, 480, 672, 672, 960, 960)
"""Channels inside each of its inverted residuals, as published."""
GATES = 8
"""How many of them have a squeeze-and-excitation gate."""
PATCH = 7
GREY, GREY_DEVIATION = 114 / 255, 0.226
"""For patches. With one whole level for all colours, 8-bit kernels can read the bytes as given."""


@dataclass(frozen=True)
class EdgeConfig(JointConfig):
    expanded: tuple[int, ...] = EXPANDED
    gates: int = GATES
    patches: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        fitting = (2 <= n <= most for n, most in zip(self.expanded, EXPANDED, strict=True))
        if len(self.expanded) != len(EXPANDED) or not all(fitting):
            widths = ",".join(map(str, EXPANDED))
            raise ValueError(f"expanded must be {len(EXPANDED)} numbers, from 2 up to {widths}")
        if not 0 <= self.gates <= GATES:
            raise ValueError(f"gates must be from 0 to {GATES}, not {self.gates}")


def keep_channels(block: Any, kept: Tensor) -> None:
    """Narrow the inside of one of timm's inverted residuals to these channels."""
    makers = [block.conv_pw, block.bn1, block.conv_dw, block.bn2]
    users = [block.conv_pwl]
    if hasattr(block.se, "conv_reduce"):
        makers.append(block.se.conv_expand)
        users.append(block.se.conv_reduce)
    for layer in makers:
        for tensor in (*layer.parameters(), *layer.buffers()):
            if tensor.ndim:
                tensor.data = tensor.data[kept]
        size = "out_channels" if isinstance(layer, nn.Conv2d) else "num_features"
        setattr(layer, size, len(kept))
    for layer in users:
        layer.weight.data, layer.in_channels = layer.weight.data[:, kept], len(kept)
    block.conv_dw.in_channels = block.conv_dw.groups = len(kept)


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

    def expanding_blocks(self) -> list[Any]:
        return [block for block in self.stages.modules() if hasattr(block, "conv_pwl")]

    def early_gated_blocks(self, but: int) -> list[Any]:
        """The blocks that have a gate, but for the last so many."""
        gated = [block for block in self.expanding_blocks() if hasattr(block.se, "conv_reduce")]
        return gated[: len(gated) - but]

    def read_patches(self) -> None:
        """Replace all that works at half size by one untrained convolution, straight to 1/4."""
        first, self.stem, self.stages[0] = (
            self.expanding_blocks()[0],
            nn.Sequential(),
            nn.Identity(),
        )
        first.conv_pw = nn.Conv2d(3, first.conv_pw.out_channels, PATCH, 4, PATCH // 2, bias=False)
        first.conv_dw.stride = 1, 1
        # Unbounded, hard edges would take all of an 8-bit range, and leave faint fish no levels.
        first.bn1.act, first.bn2.act = nn.ReLU6(), nn.ReLU6()

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return [maps[tap + 1] for tap in TAPS]


class Edge(Joint):
    architecture = "edge"
    pretrained = True

    def __init__(self, config: EdgeConfig) -> None:
        super().__init__(config)
        wide, half, quarter = config.channels, config.channels // 2, config.channels // 4
        at4, at8, at16, at32 = TAPS.values()
        self.encoder = MobileEncoder()
        for block, count in zip(self.encoder.expanding_blocks(), config.expanded, strict=True):
            keep_channels(block, torch.arange(count))
        for block in self.encoder.early_gated_blocks(config.gates):
            block.se = nn.Identity()
        if config.patches:
            self.read_patches()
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

    def read_patches(self) -> None:
        self.normalise = Normalise([GREY] * 3, [GREY_DEVIATION] * 3)
        self.encoder.read_patches()

    def load_pretrained(self, folder: Path | None = None) -> None:
        self.encoder.load_state_dict(MobileEncoder(pretrained=True).state_dict())

    def early_layers(self) -> list[nn.Module]:
        return [self.encoder.stem, *self.encoder.stages[:2]]
