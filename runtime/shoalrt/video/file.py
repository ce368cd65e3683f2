"""A video file as a source of frames."""

import os
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import repeat, takewhile
from pathlib import Path

import av

from shoalrt.arrays import Image
from shoalrt.errors import InputError
from shoalrt.frame import Frame, LargePicture
from shoalrt.live.address import live_address
from shoalrt.lookahead import map_ahead
from shoalrt.video.damage import SalvagingDecoder
from shoalrt.video.hardware import open_video
from shoalrt.video.interlacing import progressive
from shoalrt.video.kinds import PICTURES
from shoalrt.video.memory import keep_freed_pictures
from shoalrt.video.picture import Converter
from shoalrt.video.skipping import Skipper, can_skip
from shoalrt.video.streams import DECODER_LIMIT, frame_interval_s, video_stream
from shoalrt.video.timing import Clock, Sampler

ONE_PICTURE = {"pattern_type": "none"}
"""Or FFmpeg takes the name `100%d.jpg` for a numbered series."""
READ_AHEAD = 4
"""B-frames come in bursts, since they wait for the frame after them."""
BAD_PICTURE = "not a picture of up to 8K that can be read. Copy it again, or save it as a JPEG."


class VideoFile:
    """Delivers every frame in order, decoding on its own thread no faster than they are taken."""

    def __init__(self, path: str | os.PathLike[str], *, gpu: bool = False) -> None:
        """With `gpu`, it is decoded there if that is safe and works."""
        self.path = _existing_file(path)
        self.damage: list[str] = []
        """What was wrong with the file, in words."""
        self._closing = False
        self._lock = threading.Lock()  # FFmpeg crashes if a container is closed during a read
        try:
            # Made absolute, or FFmpeg takes the start of `dive-12:30.mp4` for a protocol.
            self._container = open_video(
                str(self.path.resolve()), gpu=gpu, options=DECODER_LIMIT | ONE_PICTURE
            )
        except av.FFmpegError as error:
            raise InputError(_unreadable(self.path, error)) from error
        try:
            self._stream = video_stream(self._container, self.path)
        except InputError:
            self._container.close()
            raise
        self.duration_s = _duration_s(self._container, self._stream)
        keep_freed_pictures()

    @property
    def on_gpu(self) -> bool:
        """Whether the GPU decodes it."""
        return self._stream.codec_context.is_hwaccel

    def frames(self, sampler: Sampler | None = None) -> Generator[Frame, None, None]:
        """The frames that `sampler` wants. The file is closed when they end."""
        decoded = self._decode(sampler, Converter.deferred)

        def read(_: None) -> Frame | None:
            with self._lock:
                return None if self._closing else next(decoded, None)

        with closing(self), closing(map_ahead(read, repeat(None), 1, READ_AHEAD)) as ahead:
            while frame := next(ahead):
                yield frame

    def decode(self, sampler: Sampler | None = None) -> Iterator[Frame]:
        """The same on the calling thread, which also converts them to RGB."""
        return self._decode(sampler, Converter.now)

    def _decode(
        self,
        sampler: Sampler | None,
        picture: Callable[[Converter, av.VideoFrame], Image | LargePicture],
    ) -> Iterator[Frame]:
        still = self.path.suffix.lower() in PICTURES  # it has no times, and its dpi is no aspect
        stream, sampler, clock = self._stream, Sampler() if still else sampler or Sampler(), Clock()
        decoder = SalvagingDecoder(self._container, stream)
        convert = Converter(None if still else stream.sample_aspect_ratio, self.path)
        packets = takewhile(lambda _: not self._closing, decoder.packets())
        if sampler.skips and can_skip(stream):
            chosen = Skipper(stream, sampler, clock).frames(decoder, packets)
        else:
            chosen = self._sampled(progressive(decoder.frames(packets)), sampler, clock)
        delivered = False
        try:
            for frame, index, time_s in chosen:
                yield Frame(
                    convert(frame) if still else picture(convert, frame),
                    index,
                    time_s,
                    bool(frame.opaque),
                )
                delivered = True
        except av.FFmpegError as error:
            self.damage.append(f"unreadable after {max(clock.now_s, 0):.2f} s ({error.strerror})")
        if self._closing:
            return
        if not delivered and sampler.start_s and clock.now_s >= 0:
            raise InputError(
                f"{self.path}: has no frame in the span that starts at {sampler.start_s:g} s."
            )
        if not delivered and still:
            raise InputError(f"{self.path}: {BAD_PICTURE}")
        if not delivered:
            cause = self.damage[0] if self.damage else "damaged, or larger than 8K"
            raise InputError(f"{self.path}: no frame could be read. It is {cause}.")
        if decoder.corrupt:
            self.damage.append("some of its data is corrupt")
        if not sampler.past_end(clock.now_s) and decoder.cut_short(self.path):
            self.damage.append(f"it is cut short at {clock.now_s:.2f} s")

    def close(self) -> None:
        """Safe from any thread, and more than once."""
        self._closing = True
        with self._lock:
            if hasattr(self, "_container"):
                self._container.close()
                del self._container, self._stream  # a decoder's threads last as long as it does

    def _timestamp_s(self, frame: av.VideoFrame) -> float | None:
        if self._container.format.name != "avi":
            return frame.time
        # AVI stores no presentation times, and FFmpeg's guesses are out of order with B-frames.
        return None if frame.dts is None else float(frame.dts * (self._stream.time_base or 0))

    def _sampled(
        self, frames: Iterator[av.VideoFrame], sampler: Sampler, clock: Clock
    ) -> Iterator[tuple[av.VideoFrame, int, float]]:
        for index, frame in enumerate(frames):
            time_s = clock.tick(self._timestamp_s(frame), frame_interval_s(self._stream))
            if sampler.past_end(time_s):
                return
            if sampler.wants(time_s):
                yield frame, index, time_s


def _existing_file(source: str | os.PathLike[str]) -> Path:
    if address := live_address(source):
        raise InputError(f"{address.name}: a file is needed here. Record the stream first.")
    path = Path(source)
    try:
        if path.is_file():
            return path
        cause = "a folder. Name the videos in it" if path.is_dir() else "no such file"
    except OSError as error:
        cause = str(error.strerror)
    raise InputError(f"{path}: {cause}.")


def _unreadable(path: Path, error: av.FFmpegError) -> str:
    if isinstance(error, PermissionError):
        return f"{path}: permission denied."
    if path.stat().st_size == 0:
        return f"{path}: the file is empty. Copy it from the camera again."
    if path.suffix.lower() in PICTURES:
        return f"{path}: {BAD_PICTURE}"
    return (
        f"{path}: not a video, or a recording that was cut off before its index was written. "
        "Copy it again, or repair it."
    )


def _duration_s(container: av.container.InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None
