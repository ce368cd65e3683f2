"""Small HEVC clips, with enough detail to show any change of colour."""

from contextlib import closing

import av
import numpy as np

from shoalrt.video.file import VideoFile


def write_hevc(path, pix_fmt="yuv420p", **tags):
    rng = np.random.default_rng(0)
    options = {"preset": "ultrafast", "x265-params": "log-level=none:pools=none"}
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx265", rate=30, options=options)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 192, 160, pix_fmt
        for name, value in tags.items():
            setattr(codec, name, value)
        for _ in range(4):
            noise = rng.integers(0, 256, (160, 192, 3), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noise, format="rgb24")))
        container.mux(stream.encode(None))
    return path


KINDS = [
    {},
    {"colorspace": 1},
    {"color_range": 2},
    {"pix_fmt": "yuv420p10le"},
    {"pix_fmt": "yuv420p10le", "color_range": 2},
    {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_primaries": 9, "color_trc": 18},
]
"""Untagged, BT.709, full range, 10-bit in both ranges, and HLG."""


def read(path, *, gpu):
    """Everything that a reader of the file is told."""
    with closing(VideoFile(path, gpu=gpu)) as video:
        return [(f.image, f.time_s, f.damaged) for f in video.decode()], video.damage
