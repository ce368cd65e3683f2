"""A result as LabelMe shapes: an outline for each patch of fish, and a point for each fish."""

from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from scipy.cluster.vq import kmeans, vq

from shoalrt.arrays import Floats, Mask
from shoalrt.result import class_ids

MIN_FISH = 0.25
"""A patch with less density than this is a fragment, which must not become a fish."""
MIN_AREA_PX = 12
SIMPLIFY_PX = 1.2
"""How far an outline may stray from the mask, so that it has few enough corners to correct."""
DRAWS_PER_FISH = 50


def shapes_of(
    scores: Floats, density: Floats, picture_size: tuple[int, int], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """The larger outlines come first, so that holes and what lies in them are drawn over them."""
    size = 8 * scores.shape[2], 8 * scores.shape[1]  # twice the network's input
    scale = np.divide(picture_size, size)
    mask = class_ids(scores, *size)
    density = cv2.resize(density, size) * (density.size / mask.size)

    def shape(kind: str, label: str, pixels: Floats) -> dict[str, Any]:
        return {
            "label": label,
            "points": ((pixels.reshape(-1, 2) + 0.5) * scale).round(1).tolist(),
            "group_id": None,
            "description": "model-labelled",
            "shape_type": kind,
            "flags": {},
        }

    outlines, points = [], []
    for patch, fish in _patches(mask, density):
        label = classes[int(np.bincount(mask[patch > 0]).argmax())]
        contours, hierarchy = cv2.findContours(patch, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        for contour, (*_, parent) in zip(contours, hierarchy[0], strict=True):
            corners = cv2.approxPolyDP(contour, SIMPLIFY_PX, closed=True)
            if (area := cv2.contourArea(corners)) >= MIN_AREA_PX:
                outlines.append(
                    (area, shape("polygon", label if parent < 0 else "_background_", corners))
                )
        points += [shape("point", label, centre) for centre in _centres(patch, density, fish)]
    return [outline for _, outline in sorted(outlines, key=lambda pair: -pair[0])] + points


def _patches(mask: Mask, density: Floats) -> Iterator[tuple[Mask, int]]:
    """Each connected patch, and its number of fish: the density that it is nearest to."""
    if not mask.any():
        return
    _, nearest = cv2.distanceTransformWithLabels((mask == 0).view(np.uint8), cv2.DIST_L2, 3)
    for number, fish in enumerate(np.bincount(nearest.ravel(), density.ravel())):
        if fish >= MIN_FISH:
            yield ((nearest == number) & (mask > 0)).view(np.uint8), max(1, round(fish))


def _centres(patch: Mask, density: Floats, fish: int) -> Floats:
    """[fish, 2] pixels of the patch that divide its density between them."""
    pixels = np.argwhere(patch)[:, ::-1].astype(float)
    weights = density[patch > 0].astype(float) + 1e-12
    rng = np.random.default_rng(0)
    draws = rng.choice(pixels, DRAWS_PER_FISH * fish, p=weights / weights.sum())
    centres, _ = kmeans(draws, fish, iter=3, seed=rng)
    return draws[vq(centres, draws)[0]]
