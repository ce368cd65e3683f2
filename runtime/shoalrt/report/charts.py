"""A timeline's geometry, as SVG paths in a box of `WIDTH` by `HEIGHT`."""

import math
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shoalrt.arrays import Floats
from shoalrt.picture.clarity import Quality
from shoalrt.survey.timeline import Timeline

WIDTH, HEIGHT = 1000, 100
ROUND_TOPS = (1, 2, 3, 4, 5, 6, 8, 10)


class Chart(NamedTuple):
    top: float
    mean: str
    peak: str


class Band(NamedTuple):
    kind: str
    x: float
    width: float


def chart(timeline: Timeline, name: str, scale: float = 1) -> Chart:
    means, peaks = scale * timeline.means(name), scale * timeline.peaks(name)
    highest = max(float(np.nan_to_num(peaks).max()), 1)
    unit = 10 ** math.floor(math.log10(highest))
    top = next(step * unit for step in ROUND_TOPS if step * unit >= highest)
    return Chart(top, *(_path(values / top, timeline.unusable) for values in (means, peaks)))


def gaps(timeline: Timeline) -> list[Band]:
    used = len(timeline.means("count"))
    return _bands(["gap" if unusable else "" for unusable in timeline.unusable[:used]])


def clarity(timeline: Timeline, thresholds: Quality) -> list[Band]:
    """A bin between two samples keeps the level of the one before."""
    kinds, kind = [], ""
    scores = zip(timeline.means("uciqe"), timeline.means("uiqm"), timeline.unusable, strict=False)
    for uciqe, uiqm, unusable in scores:
        if not math.isnan(uciqe):
            kind = Quality(uciqe, uiqm).clarity(thresholds)
        elif unusable:
            kind = ""
        kinds.append(kind)
    return _bands(kinds)


def _path(shares: Floats, unusable: Iterable[bool]) -> str:
    """The line is broken at unusable bins. A lone point is a stroke of no length, and so a dot."""
    commands, drawing = [], False
    for position, (share, broken) in enumerate(zip(shares, unusable, strict=False)):
        if not math.isnan(share):
            point = f"{WIDTH * (position + 0.5) / len(shares):.1f} {HEIGHT * (1 - share):.1f}"
            commands.append(f"L{point}" if drawing else f"M{point}h0")
            drawing = True
        drawing = drawing and not broken
    return "".join(commands)


def _bands(kinds: list[str]) -> list[Band]:
    bands, position, step = [], 0, WIDTH / len(kinds)
    for kind, run in groupby(kinds):
        length = len(list(run))
        if kind:
            bands.append(Band(kind, round(position * step, 1), round(length * step, 1)))
        position += length
    return bands
