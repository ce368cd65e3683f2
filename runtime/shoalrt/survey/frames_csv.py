"""frames.csv, which ends with a whole row whenever and however the program stops."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shoalrt.survey.rows import COLUMNS, DECIMALS, Row
from shoalrt.survey.tally import Tally

HEADER = ",".join(COLUMNS) + "\n"


class FramesCsv:
    def __init__(self, path: Path) -> None:
        self._file = path.open("xb", buffering=0)
        self._written = (0, Tally())  # one assignment, so that Ctrl-C cannot part the two

    @property
    def tally(self) -> Tally:
        """The statistics of exactly the rows that the file holds."""
        return self._written[1]

    def write(self, row: Row) -> None:
        size, tally = self._written
        rest = data = (
            ("" if size else HEADER) + ",".join(map(_cell, row.values())) + "\n"
        ).encode()
        while rest:  # a full disk first gives a short write, and then the error
            rest = rest[self._file.write(rest) :]
        self._written = (size + len(data), tally.plus(row))

    def close(self) -> None:
        with self._file:
            self._file.truncate(self._written[0])


def read_rows(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for cells in csv.DictReader(file):
            yield {name: _value(cell) for name, cell in cells.items()}


def _value(cell: str) -> object:
    with suppress(ValueError):
        return int(cell) if cell.isdecimal() else float(cell)
    return cell or None


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.{DECIMALS}f}"
    return "" if value is None else str(value)
