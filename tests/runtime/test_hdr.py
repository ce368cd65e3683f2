"""HLG and PQ video, against the standards' own numbers and against FFmpeg's scaler."""

import av
import numpy as np
import pytest
from av.filter import Graph

from shoalrt.demo import demo_picture
from shoalrt.video.file import VideoFile
from shoalrt.video.hdr import HLG, PQ, tone_map
from shoalrt.video.picture import Converter
from tests.runtime.clips import write_clip

NAMES = {HLG: "arib-std-b67", PQ: "smpte2084"}


@pytest.mark.parametrize(
    ("transfer", "signal", "nits"),
    [(HLG, 0.75, 203), (HLG, 0.38, 26), (HLG, 0, 0), (PQ, 0.58, 203), (PQ, 0.38, 26), (PQ, 1, 203)],
)
def test_the_reference_white_and_grey_card_of_bt2408(tmp_path, transfer, signal, nits):
    grey = [np.full((64, 64, 3), round(255 * signal), np.uint8)]
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}
    path = write_clip(tmp_path / "a.mp4", grey, pix_fmt="yuv420p10le", tags=tags)
    (frame,) = VideoFile(path).frames()
    assert frame.image == pytest.approx(255 * (nits / 203) ** (1 / 2.4), abs=4)


@pytest.mark.parametrize("transfer", NAMES)
def test_what_ffmpeg_makes_of_a_standard_picture_comes_back(transfer):
    picture = 60 + demo_picture(160, 96) // 2  # at the gamut's edge, 10 bits are too few
    frame = av.VideoFrame.from_ndarray(picture, "rgb24")
    frame.color_trc = frame.color_primaries = 1
    graph, wide = Graph(), "out_primaries=bt2020:out_color_matrix=bt2020"
    graph.link_nodes(
        graph.add("buffer", video_size="160x96", pix_fmt="rgb24", time_base="1/30"),
        graph.add("scale", f"out_transfer={NAMES[transfer]}:{wide}:intent=relative_colorimetric"),
        graph.add("format", "yuv444p10le"),
        graph.add("buffersink"),
    ).configure()
    graph.vpush(frame)
    found = Converter(None, "")(hdr := graph.vpull())
    assert hdr.color_trc == transfer and np.abs(found.astype(int) - picture).mean() < 1.5


def test_a_step_of_the_signal_is_no_band_in_water_without_red():
    frame = av.VideoFrame(2, 2)
    frame.color_trc, frame.color_primaries = HLG, 9
    ramp = np.full((1, 500, 3), 1 << 15, np.uint16)
    ramp[..., 0] = 64 * np.arange(500)  # in steps of 10 bits, across the gamut's edge
    red = tone_map(frame)(ramp)[0, :, 0].astype(int)
    assert red[0] < 20 < 100 < red[-1] and np.diff(red).max() <= 2
