"""Adaptive pooling in a form that every engine runs at any size."""

import torch
from torch import Tensor


def adaptive_average(x: Tensor, height: int, width: int) -> Tensor:
    """Equal to `adaptive_avg_pool2d`, which exports badly unless the sizes divide."""
    rows, columns = x.shape[-2:]
    if rows % height == 0 and columns % width == 0:
        return torch.nn.functional.avg_pool2d(x, (rows // height, columns // width))
    return _bins(rows, height, x) @ (x @ _bins(columns, width, x).T)


def _bins(length: int, bins: int, like: Tensor) -> Tensor:
    """[bins, length] weights that average each bin."""
    edges = [(i * length // bins, -(-(i + 1) * length // bins)) for i in range(bins)]
    weights = [[(a <= j < b) / (b - a) for j in range(length)] for a, b in edges]
    return torch.tensor(weights, dtype=like.dtype, device=like.device)
