"""Adaptive pooling in a form that every engine runs at any size."""

import torch
from torch import Tensor


def adaptive_average(x: Tensor, height: int, width: int) -> Tensor:
    """`adaptive_avg_pool2d`, which exports badly, for [B, H, W, C]."""
    rows, columns = x.shape[1:3]
    bands = (_bins(rows, height, x) @ x.flatten(2)).unflatten(2, (columns, -1))
    return _bins(columns, width, x) @ bands


def _bins(length: int, bins: int, like: Tensor) -> Tensor:
    """[bins, length] weights that average each bin."""
    edges = [(i * length // bins, -(-(i + 1) * length // bins)) for i in range(bins)]
    weights = [[(a <= j < b) / (b - a) for j in range(length)] for a, b in edges]
    return torch.tensor(weights, dtype=like.dtype, device=like.device)
