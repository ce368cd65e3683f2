"""A recording over time, in a bounded number of bins however long it runs."""

import math
from collections import Counter

import numpy as np

from shoalrt.arrays import Floats
from shoalrt.live.inbox import GAP_S
from shoalrt.picture.clarity import Quality
from shoalrt.survey.rows import Row
from shoalrt.survey.tally import AVERAGED

SCORES = Quality._fields
SERIES = (*AVERAGED, *SCORES)
BINS = 1024
FIRST_BIN_S = 0.02


class Timeline:
    """When the bins are full, each pair is merged into one of twice the width."""

    def __init__(self, every_s: float | None) -> None:
        self.start_s = self.end_s = 0.0
        self.bin_s = FIRST_BIN_S
        self.unusable = np.zeros(BINS, bool)
        """Whether any of a bin's time has no usable picture."""
        self.gaps: list[dict[str, float]] = []
        """The spans with no frame at all: outages, and holes in a file's timestamps."""
        self._every_s, self._shortest_step_s = every_s or 0, math.inf
        self._rows = np.zeros(BINS)
        self._sums, self._peaks = np.zeros((2, BINS, len(SERIES)))
        self._scores = {name: Counter[float]() for name in SCORES}
        self._previous: Row | None = None

    def add(self, row: Row, gap_start_s: float | None = None) -> None:
        """`gap_start_s` is given for the row of a live source's gap."""
        previous, now_s = self._previous or row, row["time_s"]
        if self._previous is None:
            self.start_s = now_s
        while now_s - self.start_s >= BINS * self.bin_s:
            self._merge()
        # A live source reports its own gaps. A slow model's long steps are not among them.
        step_s, usual_s = now_s - previous["time_s"], max(self._every_s, self._shortest_step_s)
        hole = row["utc"] is None and step_s > GAP_S + 2 * usual_s
        self._shortest_step_s = min(self._shortest_step_s, step_s or math.inf)
        if previous["status"] == "gap" and gap_start_s in (None, self.gaps[-1]["start_s"]):
            self.gaps[-1]["end_s"] = now_s
        elif hole or gap_start_s is not None:
            self.gaps.append({"start_s": gap_start_s or previous["time_s"], "end_s": now_s})
        here = self._bin(now_s)
        if hole or previous["status"] != "ok" or row["status"] == "gap":
            self.unusable[self._bin(previous["time_s"]) : here] = True
        if row["status"] == "ok":
            values = [row[name] or 0 for name in SERIES]
            self._rows[here] += 1
            self._sums[here] += values
            self._peaks[here] = np.maximum(self._peaks[here], values)
            for name, seen in self._scores.items():
                seen[round(row[name], 2)] += 1
        else:
            self.unusable[here] = True
        self._previous, self.end_s = row, now_s

    def means(self, name: str) -> Floats:
        """For each bin in use. NaN where it has no usable frame."""
        used = self._bin(self.end_s) + 1
        rows = self._rows[:used]
        return self._sums[:used, SERIES.index(name)] / np.where(rows, rows, np.nan)

    def peaks(self, name: str) -> Floats:
        means = self.means(name)
        return np.where(np.isnan(means), np.nan, self._peaks[: len(means), SERIES.index(name)])

    def medians(self) -> dict[str, float | None]:
        return {f"median_{name}": weighted_median(seen) for name, seen in self._scores.items()}

    def _bin(self, time_s: float) -> int:
        return int((time_s - self.start_s) / self.bin_s)

    def _merge(self) -> None:
        for values, join in (
            (self.unusable, np.logical_or),
            (self._rows, np.add),
            (self._sums, np.add),
            (self._peaks, np.maximum),
        ):
            values[: BINS // 2] = join(values[::2], values[1::2])
            values[BINS // 2 :] = 0
        self.bin_s *= 2


def weighted_median(weights: Counter[float]) -> float | None:
    if not weights.total():
        return None
    return float(np.quantile([*weights], 0.5, weights=[*weights.values()], method="inverted_cdf"))
