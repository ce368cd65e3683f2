"""Filling a template. Every value is escaped, so users' text stays text."""

from base64 import b64encode
from functools import cache
from pathlib import PurePath
from typing import Any

import jinja2

from shoalrt.overlay import clock_text

MISSING = "\N{EN DASH}"


def render(template: str, **values: Any) -> bytes:
    page = _environment().get_template(template).render(**values)
    return page.encode(errors="replace")  # a file's name may not be valid Unicode


def _number(value: float | None, places: int = 1) -> str:
    return MISSING if value is None else f"{value:,.{places}f}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("shoalrt.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clock": lambda time_s: MISSING if time_s is None else clock_text(time_s),
        "number": _number,
        "percent": lambda share: MISSING if share is None else f"{share:.0%}",
        "inline_jpeg": lambda data: f"data:image/jpeg;base64,{b64encode(data).decode()}",
        "title_of": lambda s: s["source"] if s["live"] else PurePath(s["source"]).name,
    }
    return environment
