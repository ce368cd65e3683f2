"""A recording's statistics, kept in constant memory."""

from dataclasses import dataclass, replace

from shoalrt.result import Result


@dataclass(frozen=True)
class Tally:
    """Only frames whose status is `ok` count towards anything but `frames` and `last_time_s`."""

    frames: int = 0
    frames_ok: int = 0
    last_time_s: float | None = None
    max_n: float | None = None
    max_n_time_s: float | None = None
    max_n_smooth: float | None = None
    mean_count: float | None = None
    mean_fish_fraction: float | None = None

    def plus(self, result: Result) -> "Tally":
        tally = replace(self, frames=self.frames + 1, last_time_s=result.frame.time_s)
        if result.status != "ok":
            return tally
        ok = self.frames_ok + 1
        if result.count is not None and (self.max_n is None or result.count > self.max_n):
            tally = replace(tally, max_n=result.count, max_n_time_s=result.frame.time_s)
        if result.count_smooth is not None:
            tally = replace(tally, max_n_smooth=max(self.max_n_smooth or 0, result.count_smooth))
        return replace(
            tally,
            frames_ok=ok,
            mean_count=_mean(self.mean_count, result.count, ok),
            mean_fish_fraction=_mean(self.mean_fish_fraction, result.fish_fraction, ok),
        )


def _mean(so_far: float | None, value: float | None, values: int) -> float | None:
    return value if so_far is None or value is None else so_far + (value - so_far) / values
