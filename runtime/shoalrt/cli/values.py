"""Times, shapes and addresses, as people type them."""

import re
from typing import Any
from urllib.parse import urlsplit

import click


class Time(click.ParamType):
    name = "time"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        clock = re.fullmatch(r"(\d{1,9}(?::[0-5]?\d){0,2})?(\.\d+)?", str(value).strip())
        if not clock or not clock[0]:
            self.fail(f"{value!r} is not a time. Write 90, 90.5, 1:30 or 1:02:30.", param, ctx)
        parts = reversed((clock[1] or "0").split(":"))
        return sum(int(part) * 60**place for place, part in enumerate(parts)) + float(clock[2] or 0)


class Shape(click.ParamType):
    name = "shape"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return tuple(map(float, re.split(r"\s*,\s*|\s+", value.strip())))
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers, such as 0,0.1,1,0.9.", param, ctx)


class HostPort(click.ParamType):
    name = "host:port"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            parts = urlsplit(f"//:{value}" if value.isdecimal() else f"//{value}")
            port = parts.port
        except ValueError:
            port = None
        if port is None:
            self.fail(f"{value!r} is not PORT or HOST:PORT.", param, ctx)
        return parts.hostname or "127.0.0.1", port
