"""Finding the video among a container's streams."""

from contextlib import suppress

import av

from shoalrt.errors import InputError
from shoalrt.frame import MAX_LONG_SIDE, MAX_SHORT_SIDE, check_size

DECODER_LIMIT = {"max_pixels": str((MAX_LONG_SIDE + 64) * (MAX_SHORT_SIDE + 64))}
"""Stops FFmpeg allocating a larger frame, even while it probes. It counts the padding."""
STRICT = {"err_detect": "explode"}
STRICT_CODECS = {"mjpeg", "tiff"}
"""Or a JPEG's missing end comes out green, and a JPEG-compressed TIFF black, with no error."""
TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}
"""FFmpeg can play a text file as a video of a terminal."""
DEFAULT_FPS = 30
TIMESTAMPED = {"mov", "matroska", "mpegts"}


def video_stream(container: av.container.InputContainer, name: object) -> av.VideoStream:
    cover = av.stream.Disposition.attached_pic
    for stream in container.streams.video:
        codec = stream.codec_context
        if codec and not stream.disposition & cover and codec.name not in TEXT_CODECS:
            check_size(codec.width, codec.height, name)
            codec.options = {**DECODER_LIMIT, **(STRICT if codec.name in STRICT_CODECS else {})}
            return stream
    raise InputError(f"{name}: holds no video that can be decoded.")


def tighten_hevc(stream: av.VideoStream, first: av.Packet) -> None:
    """Have damage inside a picture reported, which FFmpeg otherwise passes over.

    That also fails each picture that comes with malformed metadata, so it is tried on the first.
    """
    codec = stream.codec_context
    if codec.name == "hevc" and first.is_keyframe and not codec.is_hwaccel:
        trial = av.CodecContext.create("hevc", "r")
        trial.extradata, trial.options = codec.extradata, codec.options | STRICT
        trial.thread_count = 1
        with suppress(av.FFmpegError):
            trial.decode(first)
            codec.options |= STRICT


def is_timestamped(stream: av.VideoStream) -> bool:
    """Whether each packet says when its frame is shown."""
    return not TIMESTAMPED.isdisjoint(stream.container.format.name.split(","))


def frame_interval_s(stream: av.VideoStream) -> float:
    # Only the decoder knows a raw stream's rate; the container guesses 25.
    return float(1 / (stream.codec_context.framerate or stream.average_rate or DEFAULT_FPS))
