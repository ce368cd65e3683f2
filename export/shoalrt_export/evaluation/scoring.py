"""Runs a pipeline over labelled samples, and sums up how it did."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shoalrt.arrays import Image
from shoalrt.errors import InputError
from shoalrt.lookahead import map_ahead
from shoalrt.picture import quality
from shoalrt.picture.clarity import LEVELS, Quality
from shoalrt.pipeline import FRAMES_IN_FLIGHT, Pipeline
from shoalrt.result import Result
from shoalrt_export.data.sample import Sample
from shoalrt_export.evaluation.metrics import (
    Confusion,
    Metrics,
    by_range,
    confusion,
    count_metrics,
    mask_metrics,
)

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Score:
    """Each part is None unless both the labels and the model have it."""

    sample: Sample
    pixels: Confusion | None
    counts: tuple[float, float] | None
    """True and predicted."""
    quality: Quality


def score_all(pipeline: Pipeline, samples: Sequence[Sample]) -> Iterator[Score]:
    return map_ahead(partial(score, pipeline, len(pipeline.classes)), samples, FRAMES_IN_FLIGHT)


def score(analyse: Callable[[Image], Result], classes: int, sample: Sample) -> Score:
    example = sample.load()
    result = analyse(example.image)
    pixels = counts = None
    if example.mask is not None and result.mask is not None:
        pixels = confusion(example.mask, result.mask, classes)
    if example.points is not None and result.count is not None:
        counts = len(example.points), result.count
    return Score(sample, pixels, counts, quality.score(example.image))


def summarise(pipeline: Pipeline, scores: Sequence[Score], thresholds: Quality) -> dict[str, Any]:
    """The contents of metrics.json. See docs/training.md."""
    if all(s.pixels is None and s.counts is None for s in scores):
        raise InputError(
            f"The data has no labels of the kind that {pipeline.name} predicts. "
            "A segmenter needs masks or outlines, and a counter needs points, boxes or outlines."
        )
    sources = dict.fromkeys(s.sample.source for s in scores)
    levels = {k: [s for s in scores if s.quality.clarity(thresholds) == k] for k in LEVELS}
    medians = np.median([s.quality for s in scores], 0).round(2).tolist()
    return {
        "format": FORMAT,
        "model": pipeline.name,
        "backend": pipeline.backend,
        "classes": pipeline.classes,
        "all": pooled(scores),
        "sets": {name: pooled([s for s in scores if s.sample.source == name]) for name in sources},
        "count_ranges": by_range([s.counts for s in scores if s.counts]),
        "clarity": {level: pooled(found) for level, found in levels.items() if found},
        "clarity_thresholds": thresholds._asdict(),
        "clarity_medians": Quality(*medians)._asdict(),
    }


def pooled(scores: Sequence[Score]) -> Metrics:
    pixels = [s.pixels for s in scores if s.pixels is not None]
    counts = [s.counts for s in scores if s.counts]
    return {
        "images": len(scores),
        **(mask_metrics(np.sum(pixels, 0)) if pixels else {}),
        **(count_metrics(counts) if counts else {}),
    }
