"""Video from 1080p up is analysed from a half-size copy."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest

from shoalrt import Frame
from shoalrt.demo import demo_picture
from shoalrt.frame import GRID
from shoalrt.overlay import annotated
from shoalrt.picture.faults import GLANCE, emptiness
from shoalrt.video.file import VideoFile
from shoalrt.video.picture import Converter
from tests.runtime.clips import numbered, patch_box, write_clip

SIZE = 2568, 1444  # its half has an odd number of colour samples


@pytest.mark.parametrize(
    ("layout", "tags"),
    [
        ("yuv420p", {}),
        ("yuv420p", {"colorspace": 6, "color_range": 2}),
        ("yuv420p10le", {}),
        ("yuv420p", {"color_trc": 18, "color_primaries": 9, "colorspace": 9}),
        ("yuv420p10le", {"color_trc": 16, "color_primaries": 9, "colorspace": 9}),
        ("yuv422p", {"colorspace": 1}),
    ],
)
@pytest.mark.parametrize("size", [SIZE, (1920, 1080)])
def test_the_half_has_the_colours_of_the_whole(tmp_path, layout, tags, size):
    path = write_clip(tmp_path / "a.mp4", [numbered(9, *size)], pix_fmt=layout, tags=tags)
    (frame,) = VideoFile(path).frames()
    half = frame.resized(size[0] // 2, size[1] // 2)
    assert frame.size == frame.image.shape[1::-1] == size
    assert half.dtype == frame.image.dtype == frame.sampled(*GRID).dtype == np.uint8
    for place in (50, -50):
        assert cv2.absdiff(half[place, place], frame.image[place, place]).max() <= 4
    assert np.array_equal(frame.resized(*size), frame.image)
    assert cv2.absdiff(frame.resized(1280, 720)[50, 50], frame.image[50, 50]).max() <= 4


@pytest.mark.parametrize("layout", ["yuv420p", "yuv422p"])
@pytest.mark.parametrize("size", [(1920, 1080), (1442, 1082), (1080, 1920)])
def test_at_1080p_any_thread_gets_exactly_what_the_whole_gives(size, layout):
    def views(frame):
        return frame.resized(640, 384), frame.sampled(*GRID), frame.sampled(*GLANCE), frame.image

    noise = np.random.default_rng(0).integers(0, 256, (4, *size[::-1], 3), np.uint8)
    decoded = [av.VideoFrame.from_ndarray(n, "rgb24").reformat(format=layout) for n in noise]
    convert = Converter(None, "")
    expected = [views(Frame(convert(frame))) for frame in decoded]
    frames = [Frame(convert.deferred(frame)) for frame in decoded]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(views, 2 * frames)), 2 * expected)


def test_a_frame_that_cannot_be_converted_fails_where_it_is_decoded():
    convert, frame = Converter(None, ""), av.VideoFrame(1920, 1080, "yuv420p")
    convert.deferred(frame)
    frame.colorspace = 10  # BT.2020 with constant luminance
    with pytest.raises(av.FFmpegError):
        convert.deferred(frame)


def test_faint_noise_still_tells_clear_water_from_a_blank_picture():
    planes = np.full((2160, 2560), 128, np.uint8)
    planes[:1440] = np.random.default_rng(0).normal(100, 0.3, (1440, 2560)).round()
    decoded = av.VideoFrame.from_ndarray(planes, "yuv420p")
    assert emptiness(Frame(Converter(None, "").deferred(decoded)), None) is None


@pytest.mark.parametrize("layout", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("size", [SIZE, (1080, 1920), (2160, 2880)])
def test_every_size_is_turned_upright(tmp_path, size, layout):
    path = write_clip(tmp_path / "a.mp4", [numbered(9, *size)], pix_fmt=layout)
    (frame,) = VideoFile(patch_box(path, b"tkhd", 44, 0, 1 << 16, 0, -1 << 16, 0)).frames()
    assert frame.size == frame.image.shape[1::-1] == size[::-1]
    copies = [frame.resized(90, 160), frame.resized(1280, 720), frame.sampled(*GRID), frame.image]
    assert [copy.shape[1::-1] for copy in copies[:3]] == [(90, 160), (1280, 720), GRID]
    assert all(copy[0, -1, 1] > 150 > copy[0, 0, 1] for copy in copies)


def test_a_stream_converts_the_whole_only_on_request(pipeline, tmp_path, monkeypatch):
    picture, converted, convert = cv2.resize(demo_picture(960, 540), SIZE), [], Converter.__call__
    monkeypatch.setattr(
        Converter, "__call__", lambda *given: converted.append(1) or convert(*given)
    )
    (result,) = pipeline.stream(write_clip(tmp_path / "a.mp4", [picture], tags={"colorspace": 6}))
    assert result.mask.shape == SIZE[::-1] and len(annotated(result)) < 721 and not converted
    assert result.count == pytest.approx(pipeline(result.frame.image).count, rel=0.1)
    for copy in (pickle.loads(pickle.dumps(result)).frame, replace(result.frame, index=1)):
        assert np.array_equal(copy.image, result.frame.image)
    assert len(converted) == 1
