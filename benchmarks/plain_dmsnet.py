"""DMSNet as plain eager PyTorch would have it: the benchmarks' baseline and the tests' reference.

Attention unfolds its windows and gathers a dense bias, as TransNeXt does without its CUDA
extension. As there, convolutions get maps in PyTorch's default layout, with the channels first.
Whatever depends only on the input's size is computed once. The layers that our networks
write in a roundabout way for the sake of export are PyTorch's own here.
"""

import copy
import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks import Network
from shoalrt_export.networks.cdglu import CDGLU
from shoalrt_export.networks.norms import LayerNorm
from shoalrt_export.networks.pcsa import TEMPERATURE, GemsChannelAttention
from shoalrt_export.networks.token_mixers import (
    AggregatedAttention,
    CosineAttention,
    GlobalAttention,
)
from shoalrt_export.networks.transnext import Stage
from shoalrt_export.ops.pooling import GEM_FLOOR


def plain(network: Network) -> nn.Module:
    """The same function as a `dmsnet` network, on the same parameters and buffers."""
    shared = {id(tensor): tensor for tensor in (*network.parameters(), *network.buffers())}
    result = copy.deepcopy(network, shared)
    # Children first, so that a replaced layer holds replaced children.
    for name, layer in reversed(list(result.named_modules())):
        if replacement := REPLACEMENTS.get(type(layer)):
            result.set_submodule(name, replacement(layer).train(layer.training))
    return result


@cache
def _offsets(
    height: int, width: int, ratio: int, step: float, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The distinct log-spaced offsets [K, 2], and which one each query and key have [N, P]."""

    def along(side: int) -> tuple[Tensor, Tensor]:
        queries = torch.arange(side, dtype=torch.float32)
        return (queries[:, None] - queries.view(-1, ratio).mean(1)).unique(return_inverse=True)

    with torch.inference_mode(False):  # what is cached may be used in training later
        (rows, row_index), (columns, column_index) = along(height), along(width)
        offsets = torch.cartesian_prod(rows, columns) * step
        index = row_index[:, None, :, None] * len(columns) + column_index[None, :, None, :]
        spaced = offsets.sign() * torch.log2(offsets.abs() + 1) / 3
        return spaced.to(device), index.reshape(height * width, -1).to(device)


@cache
def _outside(height: int, width: int, device: torch.device) -> Tensor:
    """[N, 9]: the window positions that are padding."""
    with torch.inference_mode(False):
        return F.unfold(torch.ones(1, 1, height, width, device=device), 3, padding=1)[0].T == 0


def _dense_bias(layer: CosineAttention, x: Tensor, ratio: int) -> Tensor:
    offsets, index = _offsets(x.shape[1], x.shape[2], ratio, layer.position_bias.step, x.device)
    return layer.position_bias(offsets.to(x.dtype)).T[:, index]


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2).contiguous()


def _by_head(layer: CosineAttention, x: Tensor) -> Tensor:
    """[B, H, W, C] to [B, heads, N, D]."""
    return x.reshape(len(x), -1, *layer.query_embedding.shape).transpose(1, 2)


def _scaled(layer: CosineAttention, unit_query: Tensor, log_keys: Tensor | float) -> Tensor:
    temperature = F.softplus(layer.raw_temperature)[:, None, None]
    return (unit_query + layer.query_embedding[:, None]) * temperature * log_keys


class PlainAggregatedAttention(nn.Module):
    def __init__(self, layer: AggregatedAttention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer, (batch, height, width, _) = self.layer, x.shape
        heads, size = layer.query_embedding.shape
        weight, bias = layer.before_pool.weight[..., None, None], layer.before_pool.bias
        pooled = F.gelu(F.conv2d(_channels_first(x), weight, bias))
        pooled = layer.pooled_norm(F.avg_pool2d(pooled, layer.ratio).permute(0, 2, 3, 1))
        far_key, far_value = (_by_head(layer, t) for t in layer.key_value(pooled).chunk(2, -1))

        key, value = layer.key_value(x).chunk(2, -1)
        key = F.normalize(key.unflatten(-1, (heads, size)), dim=-1).flatten(-2)
        windows = F.unfold(torch.cat([key, value], -1).permute(0, 3, 1, 2), 3, padding=1)
        windows = windows.view(batch, 2, heads, size, 9, -1)
        near_key, near_value = windows.permute(1, 0, 2, 5, 3, 4)  # each [B, heads, N, D, 9]

        outside = _outside(height, width, x.device)
        keys = far_key.shape[2] + 9 - outside.sum(1, keepdim=True)
        unit = F.normalize(_by_head(layer, layer.query(x)), dim=-1)
        query = _scaled(layer, unit, keys.log().to(x.dtype))
        near = (query[..., None, :] @ near_key).squeeze(-2) + layer.window_bias[:, None]
        far = query @ F.normalize(far_key, dim=-1).mT + _dense_bias(layer, x, layer.ratio)
        weights = torch.cat([near.masked_fill(outside, -math.inf), far], -1).softmax(-1)

        mix = weights[..., :9] + unit @ layer.window_tokens + layer.window_token_bias[:, None]
        out = (mix[..., None, :] @ near_value.mT).squeeze(-2) + weights[..., 9:] @ far_value
        return layer.project(out.transpose(1, 2).reshape(x.shape))


class PlainGlobalAttention(nn.Module):
    def __init__(self, layer: GlobalAttention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer = self.layer
        key, value = (_by_head(layer, t) for t in layer.key_value(x).chunk(2, -1))
        unit = F.normalize(_by_head(layer, layer.query(x)), dim=-1)
        query = _scaled(layer, unit, math.log(key.shape[2]))
        weights = (query @ F.normalize(key, dim=-1).mT + _dense_bias(layer, x, 1)).softmax(-1)
        return layer.project((weights @ value).transpose(1, 2).reshape(x.shape))


class PlainStage(nn.Module):
    def __init__(self, layer: Stage) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x.contiguous()).contiguous()


class PlainLayerNorm(nn.LayerNorm):
    def __init__(self, layer: LayerNorm) -> None:
        super().__init__(list(layer.normalized_shape), layer.eps)
        self.weight, self.bias = layer.weight, layer.bias


class PlainCDGLU(nn.Module):
    def __init__(self, layer: CDGLU) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer, norm = self.layer, self.layer.norm
        signal = F.linear(x, layer.signal.weight.flatten(1), layer.signal.bias)
        signal = layer.depthwise(_channels_first(signal))
        signal = F.group_norm(signal, norm.num_groups, norm.weight, norm.bias, norm.eps)
        signal = layer.attention(signal.permute(0, 2, 3, 1))
        gate = torch.sigmoid(layer.gate(x) + layer.alpha * signal)
        return layer.beta * layer.project(F.gelu(signal) * gate)


class PlainGems(nn.Module):
    def __init__(self, layer: GemsChannelAttention) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        layer, values = self.layer, x.flatten(2).float()
        exponent = F.softplus(layer.raw_exponent.float()) + 1
        gem = values.clamp_min(GEM_FLOOR).pow(exponent[:, None]).mean(-1).pow(1 / exponent)
        pools = torch.stack([gem, values.median(-1).values, values.std(-1, correction=0)], 1)
        gate = torch.sigmoid(layer.mlp(pools.to(x.dtype)).mean(1) / TEMPERATURE)
        return x * gate[..., None, None]


REPLACEMENTS: dict[type[nn.Module], type[nn.Module]] = {
    AggregatedAttention: PlainAggregatedAttention,
    GlobalAttention: PlainGlobalAttention,
    Stage: PlainStage,
    LayerNorm: PlainLayerNorm,
    CDGLU: PlainCDGLU,
    GemsChannelAttention: PlainGems,
}
