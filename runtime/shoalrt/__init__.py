"""Segment and count fish in underwater video.

>>> with shoalrt.Pipeline() as pipeline:
...     for result in pipeline.stream("dive.mp4"):
...         print(result.frame.time_s, result.count)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from shoalrt.errors import BackendError, BundleError, InputError, OutputError, ShoalError

if TYPE_CHECKING:
    from shoalrt.feed import Feed
    from shoalrt.frame import Frame, Gap
    from shoalrt.picture.clarity import Quality
    from shoalrt.pipeline import Pipeline
    from shoalrt.region import Region
    from shoalrt.result import Result
    from shoalrt.stream import Stream

__version__ = "0.7.0"
__all__ = [
    "BackendError",
    "BundleError",
    "Feed",
    "Frame",
    "Gap",
    "InputError",
    "OutputError",
    "Pipeline",
    "Quality",
    "Region",
    "Result",
    "ShoalError",
    "Stream",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `shoalrt --help` and the kernels' tests need none of it.
    if name in __all__:
        module = {"Gap": "frame", "Quality": "picture.clarity"}.get(name, name.lower())
        return getattr(import_module(f"shoalrt.{module}"), name)
    raise AttributeError(f"module 'shoalrt' has no attribute {name!r}")
