"""Water, and the things in it that are not fish. Pictures here are float32 RGB from 0 to 255."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats

WATERS = np.array(
    [
        (20, 110, 150),
        (45, 130, 145),
        (10, 150, 80),
        (70, 90, 95),
        (10, 130, 130),
        (25, 70, 130),
        (95, 115, 70),
        (110, 150, 150),
    ],
    np.float32,
)


def smooth_noise(width: int, height: int, columns: int, rows: int, rng: Generator) -> Floats:
    """[height, width] unit noise that varies over a columns x rows grid."""
    grid = rng.standard_normal((rows, columns), np.float32)
    return cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC)


def open_water(width: int, height: int, rng: Generator) -> Floats:
    """Unevenly lit water, mostly brighter above."""
    colour = rng.choice(WATERS) * np.exp(rng.normal(0, 0.15, 3) + rng.normal(-0.1, 0.25))
    light = rng.uniform(0.05, 0.25) * smooth_noise(24, 16, 3, 3, rng)
    light += rng.uniform(-0.1, 0.5) * np.linspace(1, -1, 16, dtype=np.float32)[:, None]
    coarse = np.exp(light)[..., None] * colour.astype(np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def add_structures(picture: Floats, rng: Generator) -> None:
    """Shade in, by chance, a net, ropes, light shafts and ripples or clouds of silt."""
    height, width = picture.shape[:2]
    light = np.zeros((height, width), np.float32)
    if rng.random() < 0.25:
        light += rng.uniform(-0.5, 0.25) * _net(width, height, rng)
    if rng.random() < 0.2:
        light += rng.uniform(-0.6, 0.5) * _ropes(width, height, rng)
    if rng.random() < 0.15:
        shafts = smooth_noise(width, height, int(rng.integers(6, 30)), 1, rng)
        light += rng.uniform(0.03, 0.15) * _slanted(shafts, rng.normal(0, 20), rng)
    if rng.random() < 0.3:
        cell = math.exp(rng.uniform(1.2, 4))
        grid = int(width / cell / rng.uniform(1, 2)) + 2, int(height / cell) + 2
        patch = smooth_noise(width, height, 3, 3, rng).clip(0, 1)
        light += rng.uniform(0.02, 0.12) * smooth_noise(width, height, *grid, rng) * patch
    picture *= cv2.merge([1 + light] * 3)


def add_far_school(picture: Floats, strength: float, rng: Generator) -> None:
    """Shade in the level streaks of fish that are too far off to tell apart."""
    height, width = picture.shape[:2]
    light = np.zeros_like(picture)
    for depth_px in (30, 10, 4):
        grid = int(width / depth_px / rng.uniform(1.5, 6)) + 2, height // depth_px + 2
        streaks = strength * rng.uniform(0.3, 1) * smooth_noise(width, height, *grid, rng)
        light += cv2.merge([streaks * gain for gain in rng.normal(1, 0.3, 3).tolist()])
        strength *= 0.55
    picture *= 1 + light


def _slanted(pattern: Floats, degrees: float, rng: Generator) -> Floats:
    height, width = pattern.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    matrix = np.vstack([turn, [*rng.normal(0, 0.2 / width, 2), 1]])
    return cv2.warpPerspective(pattern, matrix, (width, height), borderMode=cv2.BORDER_WRAP)


def _net(width: int, height: int, rng: Generator) -> Floats:
    mesh = np.zeros((height, width), np.float32)
    pitch = int(math.exp(rng.uniform(1.6, 3.8)))
    mesh[np.arange(height) % pitch <= pitch // 10] = 1
    mesh[:, np.arange(width) % pitch <= pitch // 10] = 1
    fade = (0.7 + 0.4 * smooth_noise(width, height, 3, 3, rng)).clip(0, 1)
    turned = _slanted(mesh, rng.uniform(0, 90), rng)
    return cv2.GaussianBlur(turned, (0, 0), rng.uniform(0.4, 1.5)) * fade


def _ropes(width: int, height: int, rng: Generator) -> Floats:
    ropes = np.zeros((height, width), np.float32)
    along = np.linspace(-1, 1, 24)[:, None]
    for _ in range(rng.integers(1, 4)):
        angle = rng.uniform(0, math.pi)
        path = along * [math.cos(angle), math.sin(angle)] + along**2 * rng.normal(0, 0.15, 2)
        path = rng.random(2) * (width, height) + 1.3 * width * path
        cv2.polylines(ropes, [path.astype(np.int32)], False, (1,), int(rng.integers(1, 14)))
    return cv2.GaussianBlur(ropes, (0, 0), rng.uniform(0.5, 3))


def add_foreground(picture: Floats, rng: Generator) -> None:
    """Draw in, by chance, pellets, specks, bubbles and burned-in text."""
    height, width = picture.shape[:2]
    if rng.random() < 0.4:
        gain, largest = rng.choice([0.6, 1.25, 1.6]), rng.choice([2, 2, 3, 6])
        for x, y in rng.integers((width, height), size=(rng.integers(width // 5), 2)).tolist():
            radius = int(rng.integers(largest))
            colour = (picture[y, x] * gain + 10).tolist()
            cv2.circle(picture, (x, y), radius, colour, 1 if radius > 2 else cv2.FILLED)
    if rng.random() < 0.1:
        text = f"DEPTH {rng.uniform(0, 40):.1f}m  {rng.integers(360)} NE  {rng.integers(24)}:08"
        stamp = np.zeros((height, width), np.uint8)
        corner = rng.integers((width // 2, height)).tolist()
        cv2.putText(stamp, text, corner, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.3, 0.7), (255,))
        picture[stamp > 127] = 240
