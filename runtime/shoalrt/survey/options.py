"""The choices of `shoalrt run` that change what it writes."""

from dataclasses import dataclass

from shoalrt.picture.clarity import PAPER_THRESHOLDS


@dataclass(frozen=True)
class Options:
    every_s: float | None = None
    start_s: float = 0.0
    end_s: float | None = None
    uciqe: float = PAPER_THRESHOLDS.uciqe
    uiqm: float = PAPER_THRESHOLDS.uiqm
    overlay: bool = False
    enhance: bool = False
    masks: bool = False
    density: bool = False
    simulated: bool = False
