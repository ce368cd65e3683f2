"""Density targets from points: equations 4-5 of the counting paper."""

import numpy as np
from scipy.spatial import KDTree

from shoalrt.arrays import Floats
from shoalrt_export.networks.base import DENSITY_STRIDE

BETA = 0.3
NEIGHBOURS = 3
MIN_SIGMA_PX = DENSITY_STRIDE / 2
"""A kernel narrower than this falls between the cells."""


def adaptive_sigmas(points: Floats, max_sigma_px: float) -> Floats:
    """Beta times each point's mean distance to its nearest others. A lone fish gets the widest."""
    if len(points) < 2:
        return np.full(len(points), max_sigma_px)
    distances, _ = KDTree(points).query(points, min(NEIGHBOURS + 1, len(points)))
    return np.clip(BETA * distances[:, 1:].mean(1), MIN_SIGMA_PX, max_sigma_px)


def density_map(points: Floats, width: int, height: int, max_sigma_px: float) -> Floats:
    """[height/8, width/8] fish per cell, for [N, 2] points inside a width x height picture.

    Each kernel is normalised over the map, so a fish at the border still sums to one.
    """
    sigmas = adaptive_sigmas(points, max_sigma_px)[:, None]

    def profiles(positions: Floats, length: int) -> Floats:
        centres = (np.arange(length // DENSITY_STRIDE) + 0.5) * DENSITY_STRIDE
        weights = np.exp(-0.5 * ((centres - positions[:, None]) / sigmas) ** 2)
        return weights / weights.sum(1, keepdims=True)

    return (profiles(points[:, 1], height).T @ profiles(points[:, 0], width)).astype(np.float32)
