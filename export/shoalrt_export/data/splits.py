"""Dividing samples for validation.

Neighbouring frames are near copies, so a video on both sides would flatter the model. Videos stay
whole where that is possible, and whatever must be divided is cut into contiguous runs.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from shoalrt.errors import InputError
from shoalrt_export.data.recordings import Recording, Shot, grouped, recordings_of, shot_of
from shoalrt_export.data.sample import Sample, Subset

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Split = tuple[list[Sample], list[Sample]]
"""Samples to train on and samples held out, each in the order given."""

SMALLEST_FILL = 0.25
"""A video is cut only if some part would otherwise get less than this of its due."""
MAX_DEALS = 24
SHOTS_DEALT = 100_000
"""Large sets balance in fewer deals, which this bound on the work makes use of."""


class _Deal(NamedTuple):
    starved: bool
    imbalance: float
    parts: dict[Shot, int]


def split(samples: Sequence[Sample], *, share: float, seed: int) -> Split:
    """Hold out about `share` of the pictures, or those that their set says to.

    A set's test pictures are on neither side, unless it has no others to validate on.
    """
    if not 0 < share < 1:
        raise InputError(f"The validation share is {share:g}. Give a number between 0 and 1.")
    held_out = _stated_validation(samples)
    stated = {sample.source for sample in held_out}
    # Where one file lists only validation pictures, those that list only training are its partners.
    if stated - {sample.source for sample in samples if sample not in held_out}:
        stated |= {sample.source for sample in samples if sample.subset == "train"}
    rest = [sample for sample in samples if sample.source not in stated]
    if not held_out or len(set(map(shot_of, rest))) > 1:
        parts = _divide(rest, [1 - share, share], seed)
        held_out |= {sample for sample, part in zip(rest, parts, strict=True) if part}
    unused = {s for s in samples if s.subset == "test" and s.source in stated} - held_out
    training = [sample for sample in samples if sample not in held_out and sample not in unused]
    return training, [sample for sample in samples if sample in held_out]


def folds(samples: Sequence[Sample], k: int, seed: int) -> list[Split]:
    """`k` splits that between them hold out every sample once, whatever its set says.

    The samples in them belong to no subset, so that a further `split` uses them all too.
    """
    if k < 2:
        raise InputError(f"The number of folds is {k}. Give 2 or more.")
    freed = {sample: replace(sample, subset=None) for sample in samples if sample.subset}
    samples = [freed.get(sample, sample) for sample in samples]
    placed = list(zip(samples, _divide(samples, [1 / k] * k, seed), strict=True))
    return [
        ([s for s, part in placed if part != fold], [s for s, part in placed if part == fold])
        for fold in range(k)
    ]


def without(samples: Sequence[Sample], *subsets: Subset) -> list[Sample]:
    """Leave out these parts of each set's own split, unless they are all that the set has."""
    divided = {sample.source for sample in samples if sample.subset not in subsets}
    return [s for s in samples if s.subset not in subsets or s.source not in divided]


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    """`count` of them at equal steps, or all if there are no more."""
    count = min(count, len(items))
    return [items[step * len(items) // count] for step in range(count)]


def _stated_validation(samples: Sequence[Sample]) -> set[Sample]:
    """Empty if following the sets would leave nothing to train on."""
    if all(sample.subset in ("val", "test") for sample in samples):
        return set()
    validated = {sample.source for sample in samples if sample.subset == "val"}
    return {s for s in samples if s.subset == ("val" if s.source in validated else "test")}


def _divide(samples: Sequence[Sample], shares: Sequence[float], seed: int) -> list[int]:
    """The part of each sample. No part is empty."""
    recordings = recordings_of(samples)
    total = sum(len(recording.shots) for recording in recordings)
    if total < len(shares):
        raise InputError(
            f"{total} different picture(s) cannot be divided into {len(shares)} parts for training "
            "and validation. Label more."
        )
    rng = np.random.default_rng(seed)
    attempts = range(min(MAX_DEALS, 1 + SHOTS_DEALT // total))
    while True:
        best = min((_deal(recordings, shares, rng) for _ in attempts), key=lambda deal: deal[:2])
        whole = [each for each in recordings if not each.divisible and len(each.shots) > 1]
        if not best.starved or not whole:
            return [best.parts[shot_of(sample)] for sample in samples]
        largest = max(whole, key=lambda recording: len(recording.shots))
        recordings.remove(largest)
        recordings += largest.loosened()
        if recordings[-1].divisible:
            log.warning(
                "Too few videos to keep each whole: the one with %s is cut, so validation "
                "scores may be optimistic",
                largest.shots[0].name,
            )


def _deal(recordings: Sequence[Recording], shares: Sequence[float], rng: Generator) -> _Deal:
    """Set by set in a random order, give each piece to the part that is owed the most.

    What one set leaves owing passes to the next, so sets of one video each also balance.
    """
    numbers = range(len(shares))
    owed = [0.0 for _ in numbers]
    pieces: list[list[list[Shot]]] = [[] for _ in numbers]
    shuffled = [recordings[index] for index in rng.permutation(len(recordings))]
    sets = grouped(shuffled, lambda recording: recording.source)
    for members in sets:
        size = sum(len(recording.shots) for recording in members)
        owed = [debt + share * size for debt, share in zip(owed, shares, strict=True)]
        # What can be cut comes last, to even out what the whole videos leave.
        for recording in sorted(members, key=lambda recording: recording.divisible):
            cut = [[shot] for shot in recording.shots] if recording.divisible else [recording.shots]
            takers = []
            for piece in cut:
                takers.append(max(numbers, key=owed.__getitem__))
                owed[takers[-1]] -= len(piece)
            takers.sort(key=rng.permutation(len(shares)).tolist().index)  # makes the runs
            for piece, taker in zip(cut, takers, strict=True):
                pieces[taker].append(piece)
    for part in pieces:
        if not part and len(donor := max(pieces, key=len)) > 1:
            part.append(min(donor, key=len))
            donor.remove(part[0])

    parts = {shot: number for number in numbers for piece in pieces[number] for shot in piece}
    fills = [_fill(members, parts, shares) for members in (recordings, *sets)]
    errors = [float(np.square(fill - 1).sum()) for fill in fills]
    return _Deal(fills[0].min() < SMALLEST_FILL, errors[0] + float(np.mean(errors[1:])), parts)


def _fill(
    recordings: Sequence[Recording], parts: dict[Shot, int], shares: Sequence[float]
) -> np.ndarray:
    """[parts] what each got of these recordings, over its due."""
    got = Counter(parts[shot] for recording in recordings for shot in recording.shots)
    return np.array([got[number] / share for number, share in enumerate(shares)]) / got.total()
