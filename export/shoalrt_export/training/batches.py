"""The stream of training examples. Each depends only on the seed and its place in the stream."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from shoalrt_export.data.augment import AUGMENTATIONS, Size, smoothed
from shoalrt_export.data.composites import mosaic, pasted
from shoalrt_export.data.density import density_map
from shoalrt_export.data.sample import IGNORE, Example, Sample
from shoalrt_export.networks import NetworkConfig
from shoalrt_export.simulator.bodies import Body, cut_out_bodies, procedural_body
from shoalrt_export.simulator.camera import filmed
from shoalrt_export.simulator.school import PEN, add_school, simulate
from shoalrt_export.training.recipe import Recipe

CACHE_BYTES = 6 << 30
PROCEDURAL_BODIES = 400
SCANNED_FOR_BODIES = 3000
PASTED = 0.35
"""The share of composites that are fish pasted over another example. The rest are mosaics."""
IN_PENS, IN_REAL_PICTURES = 0.24, 0.28
"""The shares of simulated schools that are walls of silver, and added to a labelled picture."""
PLAIN_CONTRAST = 6
"""Taught fainter fish than this, a network counts smudges in turbid water that nobody would."""
GRAINY = 0.35
"""The share of real and of simulated examples alike that show fresh grain and compression.

Only simulated scenes label every faint fish. If grain gave them away, it would raise the count.
"""
SIMULATED_WIDTH = 640
"""The simulator's lengths are for a frame this wide. A wider input sees the same scenes larger."""


class Lesson(NamedTuple):
    """A teacher's maps for some examples of a batch, each if it has one."""

    rows: Tensor
    """[N] those examples."""
    mask: Tensor | None
    """[N, classes, H/4, W/4] probabilities, which are all 0 beyond the picture's edge."""
    density: Tensor | None
    features: Tensor | None
    """[N, channels, H/16, W/16], 0 beyond the edge."""


class Batch(NamedTuple):
    image: Tensor
    """[B, H, W, 3] uint8."""
    mask: Tensor
    """[B, H, W] uint8; all `IGNORE` for an example with no mask."""
    density: Tensor
    """[B, 1, H/8, W/8] float32."""
    counted: Tensor
    """[B] bool: whether the example had points."""
    sample: Tensor
    """[B] the index of the sample that each shows, or -1 if it is simulated or a composite."""
    placed: Tensor
    """[B, 2, 3] where each lies in that sample: see `Example.placed`."""
    encoded: Tensor | None = None
    """What a frozen encoder made of `image`."""
    lesson: Lesson | None = None

    def to(self, device: torch.device) -> "Batch":
        parts: list[Any] = [
            part.to(device, non_blocking=True) if isinstance(part, Tensor) else part
            for part in self
        ]
        return Batch(*parts)


class Span(NamedTuple):
    """The examples of one batch."""

    places: range
    size: Size


def collate(examples: Sequence[Example], max_sigma_px: float, samples: Sequence[int] = ()) -> Batch:
    height, width = examples[0].image.shape[:2]
    masks = [
        np.full((height, width), IGNORE, np.uint8) if e.mask is None else e.mask for e in examples
    ]
    points = [np.empty((0, 2)) if e.points is None else e.points for e in examples]
    arrays = (
        [e.image for e in examples],
        masks,
        [density_map(p, width, height, max_sigma_px)[None] for p in points],
        [e.points is not None for e in examples],
        samples or [-1] * len(examples),
        [np.eye(2, 3, dtype=np.float32) if e.placed is None else e.placed for e in examples],
    )
    parts: list[Any] = [torch.from_numpy(np.array(array)) for array in arrays]
    return Batch(*parts)


class Batches(torch.utils.data.Dataset[Batch]):
    """Shuffled and augmented samples, mixed with simulated scenes."""

    def __init__(
        self, samples: Sequence[Sample], config: NetworkConfig, recipe: Recipe, copies: int
    ) -> None:
        """`copies` is the number of processes that share the memory for decoded images."""
        self._samples, self._recipe = samples, recipe
        self._size, self._species = (config.width, config.height), len(config.classes) - 1
        self._cache: dict[Sample, Example] = {}
        self._capacity = CACHE_BYTES // copies // (4 * config.width * config.height)
        self._body_kinds: list[list[Body]] = []
        self._fishless: list[int] = []
        crowds = np.array([0.1 if s.points is None else 1 + len(s.points) for s in samples]) ** 0.7
        self._odds = crowds / crowds.sum()
        """Of each sample, to be part of a composite. Real crowds are rare, so they are favoured."""
        if recipe.simulated:
            self._stock_simulator()

    def __getitem__(self, span: Span) -> Batch:
        samples, examples = zip(*(self._example(p, span.size) for p in span.places), strict=True)
        return collate(examples, self._recipe.max_sigma_px, samples)

    def _example(self, place: int, size: Size) -> tuple[int, Example]:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, 0, place])
        epoch, position = divmod(place, len(self._samples))
        index = np.random.default_rng([recipe.seed, 1, epoch]).permutation(len(self._samples))[
            position
        ]
        if rng.random() < recipe.composites:
            if rng.random() < PASTED:
                return -1, pasted(self._real(index, size, rng), self._part(size, rng))
            return -1, mosaic(lambda part: self._part(part, rng), size, rng)
        if rng.random() < recipe.simulated:
            return -1, self._simulated(size, rng)
        return index, self._real(index, size, rng)

    def _part(self, size: Size, rng: np.random.Generator) -> Example:
        if rng.random() < self._recipe.simulated:
            return self._simulated(size, rng)
        return self._real(rng.choice(len(self._odds), p=self._odds), size, rng)

    def _real(self, index: int, size: Size, rng: np.random.Generator) -> Example:
        augment = AUGMENTATIONS[self._recipe.augmentation]
        example = augment(self._load(self._samples[index]), size, rng)
        if self._recipe.simulated and rng.random() < GRAINY:
            return replace(example, image=filmed(example.image.astype(np.float32), rng))
        return example

    def _simulated(self, size: Size, rng: np.random.Generator) -> Example:
        drawn, silver, cut_out = self._body_kinds
        shrink = min(SIMULATED_WIDTH / self._size[0], 1)
        canvas = round(size[0] * shrink), round(size[1] * shrink)
        if (kind := rng.random()) < IN_PENS:
            scene = simulate(silver if rng.random() < 0.8 else cut_out, *canvas, rng, look=PEN)
        elif kind < IN_PENS + IN_REAL_PICTURES:
            real = self._real(int(rng.integers(len(self._samples))), size, rng)
            scene = add_school(real.resized(*canvas), cut_out, rng)
        else:
            scenery = None
            if self._fishless and rng.random() < 0.35:
                empty = self._real(rng.choice(self._fishless), size, rng)
                scenery = empty.resized(*canvas).image.astype(np.float32)
            bodies = drawn if rng.random() < 0.6 else cut_out
            scene = simulate(bodies, *canvas, rng, scenery, tries=2, least=PLAIN_CONTRAST)
        scene = (scene if rng.random() < GRAINY else smoothed(scene, rng)).resized(*size)
        # A simulated fish is of no species, so with several it can teach only the count.
        return scene if self._species == 1 else replace(scene, mask=None)

    def _load(self, sample: Sample) -> Example:
        example = self._cache.get(sample) or sample.load().resized(*self._size)
        if len(self._cache) < self._capacity:
            self._cache[sample] = example
        return example

    def _stock_simulator(self) -> None:
        rng = np.random.default_rng([self._recipe.seed, 2])
        cut_outs: list[Body] = []
        for index in rng.permutation(len(self._samples))[:SCANNED_FOR_BODIES]:
            example = self._load(self._samples[index])
            cut_outs += cut_out_bodies(example)
            if not any(part is not None and part.any() for part in (example.mask, example.points)):
                self._fishless.append(index)
        drawn, silver = (
            [procedural_body(rng, silver=silver) for _ in range(PROCEDURAL_BODIES)]
            for silver in (False, True)
        )
        self._body_kinds = [drawn, silver, cut_outs or drawn]
