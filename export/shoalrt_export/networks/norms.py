"""Normalisation, with the statistics in FP32 whatever the map's type. Maps are [B, H, W, C]."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F


class LayerNorm(nn.LayerNorm):
    """The casts are explicit so that no engine can square the map in FP16."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.float(), self.bias.float()
        return F.layer_norm(x.float(), self.normalized_shape, weight, bias, self.eps).to(x.dtype)


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` with the channels last, which saves transposing the widest maps twice."""

    def forward(self, x: Tensor, gate: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`gate` maps the result's channel means to a factor for each channel, both [B, 1, C].

        Those means follow from the statistics, so gating costs no further pass over the map.
        """
        wide = x.float()
        means = channel_means(wide)
        centre = self._group_mean(means)
        centred = wide - centre[:, None]
        variance = self._group_mean(channel_means(centred * centred))
        scale, shift = (variance + self.eps).rsqrt() * self.weight.float(), self.bias.float()
        if gate is not None:
            factor = gate(((means - centre) * scale + shift).to(x.dtype)).float()
            scale, shift = scale * factor, shift * factor
        return (centred * scale[:, None] + shift.unsqueeze(-2)).to(x.dtype)

    def _group_mean(self, x: Tensor) -> Tensor:  # [B, 1, C], in and out
        groups = x.reshape(x.shape[0], self.num_groups, -1)
        return groups.mean(2, keepdim=True).expand_as(groups).reshape(x.shape)


def scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """What a batch norm does to each channel once its statistics are fixed."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def channel_means(x: Tensor) -> Tensor:
    """[B, H, W, C] to [B, 1, C], summed in FP32."""
    # ONNX Runtime is several times slower to reduce both axes at once.
    return x.float().mean(2).mean(1, keepdim=True).to(x.dtype)
