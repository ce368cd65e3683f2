"""Random changes to training examples. Each takes an example and returns a new one."""

import math
from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats, Image
from shoalrt.enhance import enhance
from shoalrt_export.data.sample import Example
from shoalrt_export.simulator.water import open_water

Size = tuple[int, int]
"""Width and height."""
Augmentation = Callable[[Example, Size, Generator], Example]

NOISE_VARIANCE = 0.001
"""The counting paper's, on values from 0 to 1. For salt and pepper it is the share of pixels."""


def rotation(degrees: float) -> Floats:
    """2x2, clockwise on a picture."""
    return cv2.getRotationMatrix2D((0, 0), -degrees, 1)[:, :2].copy()


def warp(example: Example, linear: Floats, size: Size, rng: Generator) -> Example:
    """Apply a 2x2 transform and cut `size` from a random place, inside the picture if it fits."""
    extent = np.array(example.image.shape[1::-1])
    slack = np.maximum(extent - np.array(size) / np.linalg.norm(linear, axis=0), 0)
    # Overshooting and clipping gives the borders their share of crops.
    centre = extent / 2 + slack * rng.uniform(-0.6, 0.6, 2).clip(-0.5, 0.5)
    shift = np.array(size) / 2 - linear @ centre
    matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])  # OpenCV's pixel centres
    fill = cv2.mean(example.image[::16, ::16])
    image = cv2.warpAffine(example.image, matrix, size, borderValue=fill)
    mask, points = example.mask, example.points
    if mask is not None:
        mask = cv2.warpAffine(mask, matrix, size, flags=cv2.INTER_NEAREST)
    if points is not None:
        points = (points @ linear.T + shift).astype(np.float32)
        points = points[((points >= 0) & (points <= size)).all(1)]
    half = np.array(size) / 2
    back = np.linalg.solve(linear, np.column_stack([np.diag(half), half - shift]))
    placed = 2 * back / extent[:, None] - [0, 0, 1]
    return Example(image, mask, points, placed.astype(np.float32))


def flips(example: Example, size: Size, rng: Generator) -> Example:
    """The DMSNet paper's: both flips, and a turn of up to 15 degrees."""
    return warp(example, rotation(rng.uniform(-15, 15)) * rng.choice([-1, 1], 2), size, rng)


def noise(example: Example, size: Size, rng: Generator) -> Example:
    """The counting paper's: unchanged, enhanced, Gaussian noise or salt and pepper, equally."""
    example = warp(example, np.eye(2), size, rng)
    image = example.image
    match rng.integers(4):
        case 1:
            image = enhance(image)
        case 2:
            grain = rng.standard_normal(image.shape, np.float32) * (255 * NOISE_VARIANCE**0.5)
            image = (image + grain).round().clip(0, 255).astype(np.uint8)
        case 3:
            hit = rng.random(image.shape[:2]) < NOISE_VARIANCE
            image[hit] = 255 * rng.integers(2, size=(hit.sum(), 1))
    return replace(example, image=image)


def slight(example: Example, size: Size, rng: Generator) -> Example:
    """What changes between one site's recordings: direction, a little range and roll, and light."""
    scale = math.exp(rng.uniform(-0.1, 0.2)) * np.array([rng.choice([-1, 1]), 1])
    example = warp(example, rotation(rng.normal(0, 3)) * scale, size, rng)
    return replace(example, image=_relit(example.image, np.ones(3), 0.5, rng))


def smoothed(example: Example, rng: Generator) -> Example:
    """Resampled and perhaps blurred, which leaves as little grain as a shrunken video frame has."""
    size = example.image.shape[1], example.image.shape[0]
    example = warp(example, np.diag(rng.uniform(1.01, 1.08, 2)), size, rng)
    if rng.random() < 0.55:
        return replace(
            example, image=cv2.GaussianBlur(example.image, (0, 0), rng.uniform(0.5, 1.3))
        )
    return example


def field(example: Example, size: Size, rng: Generator) -> Example:
    """What an ROV does to a picture: range, roll, colour cast, haze and blur."""
    whole = max(size[0] / example.image.shape[1], size[1] / example.image.shape[0])
    zoom = math.exp(rng.uniform(math.log(min(whole, 0.85)), 0.35))
    if rng.random() < 0.12:
        zoom *= rng.uniform(1, 2)
    squeeze = math.exp(rng.uniform(-0.15, 0.3))
    degrees = rng.uniform(0, 360) if rng.random() < 0.1 else rng.normal(0, 6)
    scale = zoom * np.array([rng.choice([-1, 1]), squeeze])
    example = warp(example, rotation(degrees) * scale, size, rng)

    image = example.image
    if rng.random() < 0.05:
        image = enhance(image)
    if rng.random() < 0.12:
        image = _silvered(image, rng)
    if rng.random() < 0.25:
        haze = rng.uniform(0.1, 0.7)
        water = cv2.convertScaleAbs(open_water(*size, rng))
        image = cv2.addWeighted(image, 1 - haze, water, haze, 0)
    if rng.random() < 0.25:
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 2), sigmaY=rng.uniform(0.4, 1.2))
    elif rng.random() < 0.1:
        image = cv2.blur(image, (2 * int(rng.integers(1, 6)) + 1, 1))  # a pan
    gains = np.ones(3)
    if rng.random() < 0.2:  # deep water takes the red, and some of the green or the blue
        gains *= rng.uniform(0, 0.6), *rng.permutation([1.1, rng.uniform(0.65, 1.1)])
    image = _relit(image, gains, 1, rng)
    if rng.random() < 0.03:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return replace(example, image=image)


def _relit(image: Image, gains: Floats, strength: float, rng: Generator) -> Image:
    """With these gains of red, green and blue, and a random cast, exposure and gamma."""
    gains = gains * np.exp(strength * (rng.normal(0, 0.1, 3) + rng.normal(0, 0.15)))
    curves = (
        255 * gains * np.linspace(0, 1, 256)[:, None] ** math.exp(strength * rng.normal(0, 0.15))
    )
    return cv2.LUT(image, curves.clip(0, 255).astype(np.uint8)[:, None])


def _silvered(image: Image, rng: Generator) -> Image:
    """All in the colour of the water, but for the brightest parts, which burn out."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    mean, deviation = (float(value[0, 0]) for value in cv2.meanStdDev(grey))
    above = (np.arange(256)[:, None] - mean) / (deviation + 8)
    glare = rng.uniform(0, 70) * (above - rng.uniform(0.3, 1.5)).clip(0) ** 1.5
    curves = open_water(1, 1, rng)[0] * np.exp(rng.uniform(0.08, 0.3) * above) + glare
    return cv2.LUT(cv2.merge([grey] * 3), curves.clip(0, 255).astype(np.uint8)[:, None])


AUGMENTATIONS: dict[str, Augmentation] = {
    "field": field,
    "slight": slight,
    "flips": flips,
    "noise": noise,
}
