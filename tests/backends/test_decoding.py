"""Hardware decoding, as far as it can be tested without the hardware."""

import av
import numpy as np
import pytest
from numpy.testing import assert_equal

from shoalrt import InputError, Pipeline, pipeline
from shoalrt.demo import CLIP
from shoalrt.video import hardware
from shoalrt.video.file import VideoFile
from shoalrt.video.picture import Converter
from tests.backends.hevc import KINDS, read, write_hevc


def as_nvdec_gives(frame):
    """The same samples with the chroma planes interleaved, and 10 bits at the top of 16."""
    deep = "10" in frame.format.name
    dtype = np.uint16 if deep else np.uint8
    packed = frame.reformat(format="p010le" if deep else "nv12")  # for the tags that PyAV hides
    packed.color_range = frame.color_range

    def samples(plane, width):
        return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, :width]

    y, u, v = (samples(plane, plane.width) << (6 if deep else 0) for plane in frame.planes)
    samples(packed.planes[0], frame.width)[:] = y
    samples(packed.planes[1], frame.width)[:] = np.dstack([u, v]).reshape(len(u), -1)
    return packed


@pytest.mark.parametrize("kind", KINDS)
def test_nvdecs_layout_gives_exactly_the_same_colours(tmp_path, kind):
    with av.open(str(write_hevc(tmp_path / "clip.mp4", **kind))) as container:
        frame = next(container.decode(video=0))
    restored = hardware.Planar()(as_nvdec_gives(frame))
    assert restored.format.name == frame.format.name
    for tag in ("colorspace", "color_range", "color_trc", "color_primaries", "time", "key_frame"):
        assert getattr(restored, tag) == getattr(frame, tag), tag
    assert_equal(Converter(None, "")(restored), Converter(None, "")(frame))


def test_asking_for_the_gpu_changes_nothing_whether_or_not_there_is_one(tmp_path, capfd):
    path = write_hevc(tmp_path / "clip.ts")
    path.write_bytes(path.read_bytes()[:-1000])
    assert_equal(found := read(path, gpu=True), read(path, gpu=False))
    assert found[1] and capfd.readouterr() == ("", "")
    path.write_text("not a video")
    with pytest.raises(InputError, match="not a video"):
        VideoFile(path, gpu=True)


@pytest.mark.parametrize(
    ("clip", "device_decodes", "used"),
    [
        ("hevc", "alike", True),
        ("hevc", "otherwise", False),
        ("hevc", "nothing", False),
        ("h264", "alike", False),
    ],
)
def test_the_gpu_gets_only_hevc_that_it_decodes_exactly(
    tmp_path, monkeypatch, clip, device_decodes, used
):
    paths = {"hevc": write_hevc(tmp_path / "clip.mp4"), "h264": CLIP}
    other, software, devices = write_hevc(tmp_path / "other.mp4", color_range=2), av.open, []

    def open_in_software(path, mode, hwaccel=None, **settings):
        devices.append(hwaccel)
        if hwaccel and device_decodes == "nothing" and not hwaccel.allow_software_fallback:
            raise av.error.PermissionError(1, "The GPU refuses it")
        wrong = hwaccel and device_decodes == "otherwise"
        return software(str(other) if wrong else path, mode, **settings)

    monkeypatch.setattr(av, "open", open_in_software)
    VideoFile(paths[clip], gpu=True).close()
    assert (devices[-1] is not None) == used


@pytest.mark.parametrize(("backend", "gpu"), [("cpu", False), ("tensorrt", True)])
def test_only_a_gpu_backend_asks_for_it(machine, tiny, monkeypatch, backend, gpu):
    asked = []
    monkeypatch.setattr(pipeline, "VideoFile", lambda p, gpu: asked.append(gpu) or VideoFile(p))
    with Pipeline(tiny.folder, backend=backend) as opened:
        opened.stream(CLIP)
    assert asked == [gpu]
