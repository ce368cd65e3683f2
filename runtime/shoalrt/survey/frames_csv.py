"""frames.csv, which ends with a whole row whenever and however the program stops."""

from pathlib import Path

from shoalrt.result import Result
from shoalrt.survey.tally import Tally

HEADER = "frame,time_s,status,count,count_smooth,fish_fraction\n"
DECIMALS = 4


class FramesCsv:
    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._written = (0, Tally())  # one assignment, so that Ctrl-C cannot part the two

    @property
    def tally(self) -> Tally:
        """The statistics of exactly the rows that the file holds."""
        return self._written[1]

    def write(self, result: Result) -> None:
        values = (result.count, result.count_smooth, result.fish_fraction)
        cells = ["" if v is None or result.status != "ok" else f"{v:.{DECIMALS}f}" for v in values]
        row = [
            str(result.frame.index),
            f"{result.frame.time_s:.{DECIMALS}f}",
            result.status,
            *cells,
        ]
        size, tally = self._written
        rest = data = (("" if size else HEADER) + ",".join(row) + "\n").encode()
        while rest:  # a full disk first gives a short write, and then the error
            rest = rest[self._file.write(rest) :]
        self._written = (size + len(data), tally.plus(result))

    def close(self) -> None:
        with self._file:
            self._file.truncate(self._written[0])
