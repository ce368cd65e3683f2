"""A video file as a source of frames."""

import os
import re
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import repeat
from pathlib import Path

import av

from shoalrt.errors import InputError
from shoalrt.frame import MAX_LONG_SIDE, MAX_SHORT_SIDE, Frame, check_size
from shoalrt.lookahead import map_ahead
from shoalrt.video.damage import SalvagingDecoder
from shoalrt.video.filters import as_displayed
from shoalrt.video.hardware import open_video
from shoalrt.video.picture import Converter
from shoalrt.video.timing import Clock, Sampler

DECODER_LIMIT = {"max_pixels": str((MAX_LONG_SIDE + 64) * (MAX_SHORT_SIDE + 64))}
"""Stops FFmpeg allocating a larger frame, even while it probes. It counts the padding."""
TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}
"""FFmpeg can play a text file as a video of a terminal."""
DEFAULT_FPS = 30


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
                str(self.path.resolve()), gpu=gpu, options=DECODER_LIMIT, metadata_errors="replace"
            )
        except av.FFmpegError as error:
            raise InputError(_unreadable(self.path, error)) from error
        try:
            self._stream = self._video_stream()
        except InputError:
            self._container.close()
            raise
        self.duration_s = _duration_s(self._container, self._stream)

    @property
    def on_gpu(self) -> bool:
        """Whether the GPU decodes it."""
        return self._stream.codec_context.is_hwaccel

    def frames(self, sampler: Sampler | None = None) -> Generator[Frame, None, None]:
        """The frames that `sampler` wants. The file is closed when they end."""
        decoded = self.decode(sampler)

        def read(_: None) -> Frame | None:
            with self._lock:
                return None if self._closing else next(decoded, None)

        with closing(self), closing(map_ahead(read, repeat(None), 1)) as ahead:
            while frame := next(ahead):
                yield frame

    def decode(self, sampler: Sampler | None = None) -> Iterator[Frame]:
        """The same on the calling thread."""
        stream, sampler, clock = self._stream, sampler or Sampler(), Clock()
        decoder = SalvagingDecoder(self._container, stream)
        convert = Converter(stream.sample_aspect_ratio, self.path)
        delivered = False
        try:
            for index, frame in enumerate(as_displayed(decoder)):
                # Only the decoder knows a raw stream's rate; the container guesses 25.
                rate = stream.codec_context.framerate or stream.average_rate or DEFAULT_FPS
                time_s = clock.tick(self._timestamp_s(frame), float(1 / rate))
                if sampler.wants(time_s):
                    yield Frame(convert(frame), index, time_s, bool(frame.opaque))
                    delivered = True
                if self._closing:
                    return
        except av.FFmpegError as error:
            self.damage.append(f"unreadable after {max(clock.now_s, 0):.2f} s ({error.strerror})")
        if not delivered:
            cause = self.damage[0] if self.damage else "damaged, or larger than 8K"
            raise InputError(f"{self.path}: no frame could be read. It is {cause}.")
        if decoder.corrupt:
            self.damage.append("some of its data is corrupt")
        if decoder.cut_short(self.path):
            self.damage.append(f"it is cut short at {clock.now_s:.2f} s")

    def close(self) -> None:
        """Safe from any thread, and more than once."""
        self._closing = True
        with self._lock:
            self._container.close()

    def _timestamp_s(self, frame: av.VideoFrame) -> float | None:
        if self._container.format.name != "avi":
            return frame.time
        # AVI stores no presentation times, and FFmpeg's guesses are out of order with B-frames.
        return None if frame.dts is None else float(frame.dts * (self._stream.time_base or 0))

    def _video_stream(self) -> av.VideoStream:
        cover = av.stream.Disposition.attached_pic
        for stream in self._container.streams.video:
            codec = stream.codec_context
            if codec and not stream.disposition & cover and codec.name not in TEXT_CODECS:
                check_size(codec.width, codec.height, self.path)
                codec.options = dict(DECODER_LIMIT)
                return stream
        raise InputError(f"{self.path}: holds no video that can be decoded. Check the file.")


def _existing_file(source: str | os.PathLike[str]) -> Path:
    path = Path(source)
    try:
        if path.is_file():
            return path
        # The rest of a URL may hold a password, so it is not repeated.
        if url := re.match(r"([a-zA-Z][\w+.-]+):[/\\]", os.fspath(source)):
            raise InputError(f"{url[1]}://...: only files can be read. Record the stream first.")
        cause = "a folder. Name the videos in it" if path.is_dir() else "no such file"
    except OSError as error:
        cause = str(error.strerror)
    raise InputError(f"{path}: {cause}.")


def _unreadable(path: Path, error: av.FFmpegError) -> str:
    if isinstance(error, PermissionError):
        return f"{path}: permission denied."
    if path.stat().st_size == 0:
        return f"{path}: the file is empty. Copy it from the camera again."
    return (
        f"{path}: not a video, or a recording that was cut off before its index was written. "
        "Copy it again, or repair it."
    )


def _duration_s(container: av.container.InputContainer, stream: av.VideoStream) -> float | None:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None
