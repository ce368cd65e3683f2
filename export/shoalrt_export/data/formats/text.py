"""The JSON, lines and numbers in label files."""

import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from shoalrt_export.data.formats.faults import Fault, blame


def read_json(path: Path) -> Any:
    with blame(path):
        try:
            return json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise Fault(
                f"not valid JSON at line {error.lineno} ({error.msg}). Correct it or save it again."
            ) from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are neither blank nor # comments, stripped, with their numbers."""
    with blame(path):
        lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    return [(number, line) for number, line in enumerate(lines, 1) if line and line[0] != "#"]


def parse_number(text: str, what: str = "a value") -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise Fault(f"{what} is {text[:40]!r}, not a number like 0.25. Correct it.")
