"""Normalisation of [B, H, W, C] maps, with the statistics in FP32 whatever the map's type."""

from torch import Tensor, nn
from torch.nn import functional as F


class LayerNorm(nn.LayerNorm):
    """The casts are explicit so that no engine can square the map in FP16."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.float(), self.bias.float()
        return F.layer_norm(x.float(), self.normalized_shape, weight, bias, self.eps).to(x.dtype)


class GroupNorm(nn.GroupNorm):
    """`nn.GroupNorm` with the channels last, which saves transposing the widest maps twice."""

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        centred = wide - self._group_mean(wide)
        scale = (self._group_mean(centred * centred) + self.eps).rsqrt() * self.weight.float()
        return (centred * scale + self.bias.float()).to(x.dtype)

    def _group_mean(self, x: Tensor) -> Tensor:  # [B, 1, 1, C]
        channels = x.mean((1, 2)).unflatten(1, (self.num_groups, -1))
        return channels.mean(2, keepdim=True).expand_as(channels).reshape(x.shape[0], 1, 1, -1)
