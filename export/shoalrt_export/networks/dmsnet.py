"""The segmentation paper's network: TransNeXt with CDGLU, a PCSA neck and an ACAF decoder."""

from dataclasses import dataclass
from functools import partial

from torch import Tensor, nn

from shoalrt_export.networks.acaf import ACAF, check_attention
from shoalrt_export.networks.base import Network, NetworkConfig, Outputs
from shoalrt_export.networks.cdglu import CDGLU, ConvGLU
from shoalrt_export.networks.glu_attention import ATTENTIONS, AttentionName
from shoalrt_export.networks.layers import resize_like
from shoalrt_export.networks.pcsa import PCSA
from shoalrt_export.networks.transnext import STRIDES, TransNeXt
from shoalrt_export.networks.winograd import WideConv


@dataclass(frozen=True)
class DMSNetConfig(NetworkConfig):
    """The defaults are the paper's size, on TransNeXt-Tiny. The last four are its ablations."""

    width: int = 512
    height: int = 512
    encoder_widths: tuple[int, ...] = (72, 144, 288, 576)
    encoder_depths: tuple[int, ...] = (2, 2, 15, 2)
    encoder_heads: tuple[int, ...] = (3, 6, 12, 24)
    channels: int = 256
    heads: int = 8
    agent_grid: int = 7
    cdglu: bool = True
    cdglu_attention: AttentionName = "eca"
    pcsa: bool = True
    acaf: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("encoder_widths", "encoder_depths", "encoder_heads"):
            values = getattr(self, name)
            if len(values) != len(STRIDES) or min(values) < 1:
                raise ValueError(f"{name} must be {len(STRIDES)} positive numbers, not {values}")
        if any(w % h for w, h in zip(self.encoder_widths, self.encoder_heads, strict=True)):
            raise ValueError(
                f"encoder_widths must be multiples of encoder_heads {self.encoder_heads}, "
                f"not {self.encoder_widths}"
            )
        check_attention(self.channels, self.heads, self.agent_grid)
        if self.cdglu_attention not in ATTENTIONS:
            raise ValueError(
                f"cdglu_attention must be one of {', '.join(ATTENTIONS)}, "
                f"not {self.cdglu_attention!r}"
            )


class UpsampleAdd(nn.Module):
    """What the paper's baseline has in place of ACAF."""

    def forward(self, local: Tensor, coarse: Tensor) -> Tensor:
        return local + resize_like(coarse, local)


class DecoderStage(nn.Module):
    """Brings a coarse map up to the scale of a local one. All have `config.channels` channels."""

    def __init__(self, config: DMSNetConfig) -> None:
        super().__init__()
        channels = config.channels
        self.fuse = (
            ACAF(channels, config.heads, config.agent_grid) if config.acaf else UpsampleAdd()
        )
        self.refine = nn.Sequential(WideConv(channels), WideConv(channels))

    def forward(self, local: Tensor, coarse: Tensor) -> Tensor:
        return self.refine(self.fuse(local, coarse))


class DMSNet(Network):
    """Runs on any image whose sides are multiples of 32, whatever the configured size."""

    architecture = "dmsnet"
    outputs = ("mask",)

    def __init__(self, config: DMSNetConfig) -> None:
        super().__init__(config)
        widths, channels = config.encoder_widths, config.channels
        mixer = partial(CDGLU, attention=config.cdglu_attention) if config.cdglu else ConvGLU
        self.encoder = TransNeXt(widths, config.encoder_depths, config.encoder_heads, mixer)
        self.neck = nn.ModuleList(
            PCSA(width, channels, expansion=1) if config.pcsa else nn.Conv2d(width, channels, 1)
            for width in widths
        )
        self.decoder = nn.ModuleList(DecoderStage(config) for _ in widths[1:])
        self.mask_head = nn.Conv2d(channels, len(config.classes) - 1, 1)

    def forward(self, image: Tensor) -> Outputs:
        maps = self.encoder(self.normalise(image))
        *finer, x = (neck(scale) for neck, scale in zip(self.neck, maps, strict=True))
        for stage, local in zip(self.decoder, reversed(finer), strict=True):
            x = stage(local, x)
        return {"mask": self.mask_head(x).float()}
