"""The DMSNet paper's three levels of clarity."""

from typing import Literal, NamedTuple

Clarity = Literal["high", "medium", "low"]
LEVELS: tuple[Clarity, ...] = ("high", "medium", "low")


class Quality(NamedTuple):
    """A picture's two scores, or the thresholds for them."""

    uciqe: float
    uiqm: float

    def clarity(self, thresholds: "Quality | None" = None) -> Clarity:
        """High if both scores reach their thresholds, and low if neither does."""
        limits = thresholds or PAPER_THRESHOLDS
        return LEVELS[int(self.uciqe < limits.uciqe) + int(self.uiqm < limits.uiqm)]


PAPER_THRESHOLDS = Quality(uciqe=14.91, uiqm=3.21)
"""The medians of one farm's footage."""
