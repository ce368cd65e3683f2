"""Decoding on the GPU (NVDEC), for the files where that keeps the colours and most verdicts.

Why only HEVC
    FFmpeg finds damage inside an H.264 picture while it conceals it, which it does only in
    software. In HEVC it reports mostly damage to the container and to headers, and it reads those
    on the CPU either way. The little that it finds inside a picture is lost on the GPU.
"""

from contextlib import suppress
from itertools import islice
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.video.reformatter import ColorRange, VideoReformatter

from shoalrt.video.streams import DECODER_LIMIT

PLANAR = {"nv12": "yuv420p", "p010le": "yuv420p10le"}
"""The software decoder's layout, for each of NVDEC's."""
FULL_RANGE = {"yuv420p": "yuvj420p"}
TRIAL_FRAMES = 3


def open_video(path: str, *, gpu: bool, **settings: Any) -> InputContainer:
    """`av.open`. With `gpu`, it decodes there if that gives the CPU's first frames exactly."""
    if gpu:
        with suppress(av.FFmpegError, RuntimeError, ValueError):
            # With PyAV's fallback, a stream that the GPU refuses would pass the trial on the CPU.
            trial = HWAccel("cuda", allow_software_fallback=False)
            expected = _first_pictures(path, None, settings)
            if expected and _first_pictures(path, trial, settings) == expected:
                device = HWAccel("cuda", allow_software_fallback=True)  # the format may yet change
                return av.open(path, "r", hwaccel=device, **settings)
    return av.open(path, "r", **settings)


class Planar:
    """Gives NVDEC's frames the software decoder's layout, without changing a sample.

    FFmpeg makes RGB from the two layouts in different ways, with different colours at edges.
    """

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if (layout := PLANAR.get(frame.format.name)) is None:
            return frame
        if (span := frame.color_range) == ColorRange.JPEG:
            layout = FULL_RANGE.get(layout, layout)
        return self._reformatter.reformat(
            frame, format=layout, src_color_range=span, dst_color_range=span, threads=1
        )


def _first_pictures(path: str, device: HWAccel | None, settings: dict[str, Any]) -> list[object]:
    """Their pixels, and the tags that decide how they are shown. Empty unless it is HEVC."""
    with av.open(path, "r", hwaccel=device, **settings) as container:
        stream = next(iter(container.streams.video), None)
        codec = stream and stream.codec_context
        if not stream or not codec or codec.name != "hevc":
            return []
        codec.options = dict(DECODER_LIMIT)
        return [
            (
                f.format.name,
                f.colorspace,
                f.color_trc,
                f.rotation,
                f.to_rgb().to_ndarray().tobytes(),
            )
            for f in map(Planar(), islice(container.decode(stream), TRIAL_FRAMES))
        ]
