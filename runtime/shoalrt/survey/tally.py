"""A recording's statistics, kept in constant memory."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from shoalrt.picture.clarity import LEVELS
from shoalrt.survey.rows import Row, rounded

AVERAGED = ("count", "fish_fraction", "crowding")


@dataclass(frozen=True)
class Tally:
    """Only rows whose status is `ok` have values, and so only they reach the statistics."""

    statuses: Counter[str] = field(default_factory=Counter)
    clarities: Counter[str] = field(default_factory=Counter)
    sums: dict[str, float] = field(default_factory=dict)
    peak: Row = field(default_factory=dict)
    smooth_peak: Row = field(default_factory=dict)
    last: Row = field(default_factory=dict)
    dropped: int | None = None
    run: int = 0
    """`ok` rows in a row. A median of fewer than three does not stop a false alarm."""

    def plus(self, row: Row) -> "Tally":
        tally = replace(
            self,
            statuses=self.statuses + Counter([row["status"]]),
            last=row,
            run=self.run + 1 if row["status"] == "ok" else 0,
            dropped=row["dropped"] if row["dropped"] is not None else self.dropped,
        )
        if row["status"] != "ok":
            return tally
        if tally.run >= 3:
            tally = replace(tally, smooth_peak=_higher(self.smooth_peak, row, "count_smooth"))
        return replace(
            tally,
            clarities=self.clarities + Counter([row["clarity"]]),
            sums={k: self.sums.get(k, 0) + row[k] for k in AVERAGED if row[k] is not None},
            peak=_higher(self.peak, row, "count"),
        )

    def figures(self) -> dict[str, Any]:
        statuses, ok = self.statuses, self.statuses["ok"]
        return {
            "frames": statuses.total() - statuses["gap"],
            "frames_ok": ok,
            "frames_unusable": {k: n for k, n in statuses.items() if k not in ("ok", "gap")},
            "frames_dropped": self.dropped,
            "last_time_s": self.last.get("time_s"),
            "max_n": self.peak.get("count"),
            "max_n_time_s": self.peak.get("time_s"),
            "max_n_frame": self.peak.get("frame"),
            "max_n_smooth": self.smooth_peak.get("count_smooth"),
            "max_n_smooth_time_s": self.smooth_peak.get("time_s"),
            **{
                f"mean_{k}": rounded(self.sums[k] / ok) if k in self.sums else None
                for k in AVERAGED
            },
            "clarity": {k: rounded(self.clarities[k] / ok) if ok else None for k in LEVELS},
        }


def _higher(best: Row, row: Row, column: str) -> Row:
    return row if row[column] is not None and row[column] > best.get(column, -1) else best
