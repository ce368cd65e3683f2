"""From pictures to results."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import takewhile
from typing import Self
from weakref import WeakSet

import numpy as np

from shoalrt.arrays import Floats, Image
from shoalrt.backends import GPU_BACKENDS, open_sessions
from shoalrt.bundle import DEFAULT_MODEL, Bundle, ModelName, Output
from shoalrt.errors import BackendError, BundleError, InputError, ShoalError
from shoalrt.feed import Feed
from shoalrt.frame import Frame, Gap, own_rgb
from shoalrt.live.address import live_address
from shoalrt.live.inbox import Inbox
from shoalrt.live.receiver import Receiver
from shoalrt.lookahead import map_ahead
from shoalrt.region import Region
from shoalrt.result import Result
from shoalrt.stream import Event, Stream
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler

FRAMES_IN_FLIGHT = 2
"""A second frame fills the cores, or the GPU, while the first is in a serial step."""


class Pipeline:
    """Segments and counts fish. It keeps nothing between frames, and any thread may call it.

    `models` is one model, or a segmenter and a counter, each a shipped model's name or a
    bundle's folder. `backend` is `auto` or one of `shoalrt.backends.BACKENDS`. Fish
    outside `region` are left out of every result.
    """

    def __init__(
        self, *models: ModelName, backend: str = "auto", region: Region | None = None
    ) -> None:
        self.region = region
        self.bundles = [Bundle.open(model) for model in models or [DEFAULT_MODEL]]
        self._outputs = _assign_outputs(self.bundles)
        choice = open_sessions(self.bundles, backend)
        self.sessions = choice.sessions
        self.backend = choice.backend
        """The backend that runs the models."""
        self.passed_over = choice.passed_over
        """Why `auto` did not take each better backend, on a machine with a GPU."""
        self._streams: WeakSet[Stream | Feed] = WeakSet()
        self._closed = False

    @property
    def name(self) -> str:
        return "+".join(bundle.manifest.name for bundle in self.bundles)

    @property
    def outputs(self) -> set[Output]:
        """What its results hold: `mask`, `density` or both."""
        return {output for taken in self._outputs for output in taken}

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of a mask's class ids."""
        segments = ["mask" in outputs for outputs in self._outputs]
        return self.bundles[segments.index(True) if any(segments) else 0].manifest.classes

    def __call__(self, image: Image, *, bgr: bool = False) -> Result:
        """Analyse one H x W x 3 uint8 picture, in RGB order unless `bgr` is set."""
        return self._analyse(Frame(own_rgb(image, bgr=bgr)))

    def stream(
        self,
        source: str | os.PathLike[str] | Iterable[Image | Frame],
        *,
        every_s: float | None = None,
        start_s: float = 0,
        end_s: float | None = None,
        bgr: bool = False,
        fps: float = 30.0,
    ) -> Stream:
        """Analyse a file, a live source or an iterable of pictures, in order.

        `every_s` takes one frame in each such interval, from `start_s` until before `end_s`.
        `bgr` and `fps` describe the caller's arrays; a `Frame` carries its own time.
        """
        self._check_open()
        sampler = Sampler(every_s, start_s, end_s)
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable) or not fps > 0:
                raise InputError("Expected a path, or an iterable of frames and a positive fps.")
            # No looking ahead here: a caller's iterable may be live, and must not be waited on.
            frames = _callers_frames(source, bgr, fps)
            frames = takewhile(lambda frame: not sampler.past_end(frame.time_s), frames)
            stream = Stream(
                self._each(f for f in frames if sampler.wants(f.time_s)), every_s=every_s
            )
        elif address := live_address(source):
            inbox = Inbox(sampler)
            receiver = Receiver(address, inbox)
            stream = Stream(self._each(receiver.events()), receiver, inbox, every_s=every_s)
        else:
            video = VideoFile(source, gpu=self.backend in GPU_BACKENDS)
            results = map_ahead(self._analyse, video.frames(sampler), FRAMES_IN_FLIGHT)
            stream = Stream(results, video, every_s=every_s)
        self._streams.add(stream)
        return stream

    def feed(
        self, on_result: Callable[[Result], object] | None = None, *, bgr: bool = False
    ) -> Feed:
        """Something to push live frames into. `on_result` is called on the feed's own thread."""
        self._check_open()
        inbox = Inbox(Sampler())
        feed = Feed(inbox, Stream(self._each(inbox.events()), inbox=inbox), on_result, bgr)
        self._streams.add(feed)
        return feed

    def close(self) -> None:
        """Release the engines, and any open streams and feeds. Closing twice is harmless."""
        with ExitStack() as stack:  # last in, first closed, and all of them whatever one raises
            for session in self.sessions:
                stack.callback(session.close)
            stack.callback(setattr, self, "_closed", True)
            for stream in list(self._streams):
                stack.callback(stream.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ShoalError("The pipeline is closed.")

    def _each(self, events: Generator[Frame | Gap, None, None]) -> Generator[Event, None, None]:
        with closing(events):
            for event in events:
                if self._closed:
                    return
                yield event if isinstance(event, Gap) else self._analyse(event)

    def _analyse(self, frame: Frame) -> Result:
        self._check_open()
        maps: dict[str, Floats] = {}
        for bundle, session, wanted in zip(self.bundles, self.sessions, self._outputs, strict=True):
            found = session(frame.resized(bundle.manifest.width, bundle.manifest.height))
            maps |= {name: found[name] for name in wanted}
        if not all(np.isfinite(values).all() for values in maps.values()):
            raise BackendError(
                f"{self.name} gave values that are not numbers on {self.backend}. "
                "Check the backend with `shoalrt doctor`."
            )
        return Result.from_outputs(frame, self.backend, maps, self.region)


def _assign_outputs(bundles: list[Bundle]) -> list[tuple[Output, ...]]:
    """Which outputs to take from each model. Of two that could do either, the first segments."""
    offered = [bundle.manifest.outputs for bundle in bundles]
    if len(offered) == 1:
        return offered
    orders: list[tuple[Output, Output]] = [("mask", "density"), ("density", "mask")]
    for first, second in orders:
        if len(offered) == 2 and first in offered[0] and second in offered[1]:
            return [(first,), (second,)]
    given = ", ".join(f"{b.manifest.name} ({' and '.join(b.manifest.outputs)})" for b in bundles)
    raise BundleError(f"Expected one model, or a segmenter and a counter, but got {given}.")


def _callers_frames(source: Iterable[Image | Frame], bgr: bool, fps: float) -> Iterator[Frame]:
    for index, item in enumerate(source):
        if isinstance(item, Frame):
            yield replace(item, image=own_rgb(item.image, bgr=bgr))
        else:
            yield Frame(own_rgb(item, bgr=bgr), index, index / fps)
