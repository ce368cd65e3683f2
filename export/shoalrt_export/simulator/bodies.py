"""Fish bodies to place in a scene: drawn from formulas, or cut out of labelled pictures."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats
from shoalrt_export.data.sample import Example
from shoalrt_export.simulator.water import smooth_noise

LENGTH_PX = 160


class Body:
    """A fish lying along x. Channels 0-2 are colour over its mean brightness, 3 is opacity."""

    def __init__(self, sprite: Floats) -> None:
        margin = sprite.shape[1] // 8  # room for blur
        self.length_share = sprite.shape[1] / (sprite.shape[1] + 2 * margin)
        self.area_share = float(sprite[..., 3].sum()) / sprite.shape[1] ** 2
        """Area over length squared."""
        self._levels = [np.pad(sprite, ((4, 4), (margin, margin), (0, 0)))]
        self._levels[0][..., :3] *= self._levels[0][..., 3:]  # premultiplied, so edges filter well
        while self._levels[-1].shape[1] > 24:
            self._levels.append(cv2.pyrDown(self._levels[-1]))

    def sprite(self, length_px: float) -> Floats:
        """The smallest premultiplied copy in which the fish is about this long or longer."""
        enough = [s for s in self._levels if s.shape[1] * self.length_share >= 0.8 * length_px]
        return enough[-1] if enough else self._levels[0]


def procedural_body(rng: Generator, *, silver: bool = False) -> Body:
    """A spindle with a tail and fins."""
    depth = rng.uniform(0.075, 0.125) if silver or rng.random() < 0.75 else rng.uniform(0.125, 0.22)
    rows = int(LENGTH_PX * (depth + 0.12))
    x = np.linspace(0, 1, LENGTH_PX, dtype=np.float32)[None]  # nose to tail
    y = np.arange(-rows, rows + 1, dtype=np.float32)[:, None] / LENGTH_PX
    y = y - rng.normal(0, 0.04) * x**2 * np.sin(rng.uniform(2, 6) * x + rng.uniform(0, 6))

    wrist = rng.uniform(0.8, 0.88)
    along = (x / wrist).clip(0, 1)
    spindle = np.abs(np.sin(np.pi * along ** rng.uniform(0.65, 0.95))) ** rng.uniform(0.65, 1)
    half = depth * (spindle * (1 - 0.28 * along**2) + 0.28 * along**2)
    trunk = _inside(half - np.abs(y)) * (x < wrist + 0.03)

    fan = ((x - wrist) / (1 - wrist)).clip(0, 1)
    tail_half = 0.28 * depth + rng.uniform(0.03, 0.1) * fan
    fork = rng.uniform(0, 0.09) * (1 - np.abs(y) / tail_half.max())
    fins = _inside(tail_half - np.abs(y)) * _inside(1 - fork - x) * (x >= wrist)
    for start, side in ((0.36, -1), (0.68, -1), (0.22, 1), (0.48, 1), (0.66, 1)):
        across = (x - start - rng.normal(0, 0.02)) / rng.uniform(0.06, 0.16)
        reach = rng.uniform(-0.01, 0.055) * np.minimum(across / 0.6, (1 - across) / 0.4)
        fins = np.maximum(fins, _inside(half + reach - side * y) * (reach > 0) * (side * y > 0))

    down = (y / np.maximum(half, 1e-3)).clip(-1, 1)
    shade = (_mirror_shade if silver else _matt_shade)(x, down, rng)
    shade *= 1 - 0.25 * np.exp(-(((x - 0.2 + 0.04 * down**2) / 0.008) ** 2))  # gill cover
    shade *= 1 - rng.uniform(0.2, 0.7) * _inside(0.012 - np.hypot(x - 0.07, y + 0.12 * depth))
    fin_shade = np.where(y > 0, rng.uniform(0.5, 1.6), rng.uniform(0.45, 0.9))
    shade += fins * (1 - trunk) * (fin_shade - shade)
    colour = shade[..., None] / shade[trunk > 0.5].mean() * np.exp(rng.normal(0, 0.04, 3))
    opacity = np.maximum(trunk, rng.uniform(0.6, 1) * fins)
    return Body(np.dstack([colour, opacity]).astype(np.float32))


def _matt_shade(x: Floats, down: Floats, rng: Generator) -> Floats:
    """Dark above and bright along the flank. `down` runs from -1 at the back to 1 at the belly."""
    flank = np.exp(-(((down - rng.uniform(-0.2, 0.6)) / rng.uniform(0.25, 0.8)) ** 2))
    glint = np.exp(-(((x - rng.uniform(0.05, 0.6)) / rng.uniform(0.12, 0.7)) ** 2))
    shade = 0.5 + rng.uniform(0, 0.25) * (down + 1) + rng.uniform(0.2, 1.5) * flank * glint
    for _ in range(rng.integers(4)):  # where the curve of the body mirrors the surface
        across = (down - rng.uniform(-0.8, 0.9) - rng.normal(0, 0.8) * (x - 0.4)) / rng.uniform(
            0.1, 0.3
        )
        lengthwise = (x - rng.uniform(0.05, 0.7)) / rng.uniform(0.04, 0.3)
        shade += rng.uniform(0.2, 0.9) * np.exp(-(across**2) - lengthwise**2)
    grain = int(rng.integers(4, 50)), int(rng.integers(3, 16))
    shade *= 1 + rng.uniform(0, 0.12) * smooth_noise(LENGTH_PX, len(down), *grain, rng)
    return shade


def _mirror_shade(x: Floats, down: Floats, rng: Generator) -> Floats:
    """As bright as the water but for a sheen, thin lines along the body, and glints on the head."""

    def patch(along: float, length: float, across: float | Floats, depth: float) -> Floats:
        return np.exp(-(((x - along) / length) ** 2) - ((down - across) / depth) ** 2)

    shade = 1 + rng.uniform(-0.1, 0.2) * down
    sheen = rng.uniform(0.25, 0.55), rng.uniform(0.12, 0.35), rng.uniform(-0.6, 0.3)
    shade += rng.uniform(0.2, 1.3) * patch(*sheen, rng.uniform(0.15, 0.55))
    for across in (-0.9, 0.9, *rng.uniform(-0.8, 0.8, rng.integers(4))):
        line = rng.uniform(0.1, 0.7), rng.uniform(0.1, 0.4), across + rng.normal(0, 0.3) * (x - 0.4)
        shade += rng.uniform(-0.3, 0.7) * patch(*line, rng.uniform(0.05, 0.16))
    for _ in range(rng.integers(6)):
        glint = rng.uniform(0, 0.25), rng.uniform(0.01, 0.05), rng.uniform(-0.5, 0.9)
        shade += rng.uniform(0.2, 1.2) * patch(*glint, rng.uniform(0.08, 0.3))
    for columns in (8, 50):
        shade *= 1 + rng.uniform(0, 0.08) * smooth_noise(LENGTH_PX, len(down), columns, 30, rng)
    return shade.clip(0.2)


def _inside(distance: Floats) -> Floats:
    """Coverage of a pixel that lies `distance` body lengths inside an edge."""
    return (distance * LENGTH_PX + 0.5).clip(0, 1)


def cut_out_bodies(example: Example) -> Iterator[Body]:
    """Each whole, lone, level fish of an example that has both a mask and points."""
    if example.points is None or (fish := example.fish()) is None:
        return
    rows, columns = fish.shape
    _, blobs, boxes, _ = cv2.connectedComponentsWithStats(fish)
    xs, ys = example.points.astype(int).clip(0, (columns - 1, rows - 1)).T
    for blob in np.flatnonzero(np.bincount(blobs[ys, xs])[1:] == 1) + 1:
        x, y, width, height, area = boxes[blob]
        whole = x > 0 and y > 0 and x + width < columns and y + height < rows
        if whole and width >= max(44, 1.3 * height) and 0.35 < area / (width * height) < 0.8:
            box = np.s_[y : y + height, x : x + width]
            opacity = blobs[box] == blob
            colour = example.image[box] / (example.image[box][opacity].mean() + 4)
            sprite = np.dstack([colour, opacity]).astype(np.float32)
            scale = min(1, LENGTH_PX / width)
            yield Body(cv2.resize(sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
