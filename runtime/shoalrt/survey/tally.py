"""A recording's statistics, kept in constant memory."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from shoalrt.picture.clarity import LEVELS
from shoalrt.survey.rows import Row, rounded

AVERAGED = ("count", "fish_fraction", "crowding")


@dataclass(frozen=True)
class Tally:
    """Only rows whose status is `ok` have values, and so only they reach the statistics."""

    statuses: dict[str, int] = field(default_factory=dict)
    clarities: dict[str, int] = field(default_factory=dict)
    sums: dict[str, float] = field(default_factory=dict)
    peak: Row = field(default_factory=dict)
    smooth_peak: Row = field(default_factory=dict)
    last: Row = field(default_factory=dict)
    dropped: int | None = None
    run: int = 0
    """`ok` rows in a row. A median of fewer than three does not stop a false alarm."""

    def plus(self, row: Row) -> "Tally":
        run = self.run + 1 if row["status"] == "ok" else 0
        sums = {k: self.sums.get(k, 0) + row[k] for k in AVERAGED if row[k] is not None}
        return Tally(
            statuses=_counted(self.statuses, row["status"]),
            clarities=_counted(self.clarities, row["clarity"]) if run else self.clarities,
            sums=self.sums | sums,
            peak=_higher(self.peak, row, "count"),
            smooth_peak=_higher(self.smooth_peak, row, "count_smooth")
            if run >= 3
            else self.smooth_peak,
            last=row,
            dropped=self.dropped if row["dropped"] is None else row["dropped"],
            run=run,
        )

    def figures(self) -> dict[str, Any]:
        statuses, clarities = Counter(self.statuses), Counter(self.clarities)
        ok = statuses["ok"]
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
            "clarity": {k: rounded(clarities[k] / ok) if ok else None for k in LEVELS},
        }


def _counted(counts: dict[str, int], name: str) -> dict[str, int]:
    return counts | {name: counts.get(name, 0) + 1}


def _higher(best: Row, row: Row, column: str) -> Row:
    return row if row[column] is not None and row[column] > best.get(column, -1) else best
