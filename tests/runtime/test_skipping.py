"""Sampling without decoding everything gives exactly what decoding everything gives."""

import pytest

from shoalrt import InputError
from shoalrt.video import damage, skipping
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler
from tests.runtime.clips import moving_clip, numbered_clip

ENCODERS = {
    "closed.mp4": ("libx264", "keyint=12:scenecut=0"),
    "open.mkv": ("libx264", "keyint=12:open-gop=1:b-adapt=0:bframes=4:scenecut=0"),
    "refresh.mp4": ("libx264", "keyint=20:intra-refresh=1:bframes=0"),
    "refresh.ts": ("libx264", "keyint=20:intra-refresh=1:bframes=0"),
    "one-group.ts": ("libx264", "keyint=999:scenecut=0"),
    "open-hevc.mov": ("libx265", "keyint=12:b-adapt=0:scenecut=0:log-level=none"),
    "closed-hevc.ts": ("libx265", "keyint=12:open-gop=0:scenecut=0:log-level=none"),
}
SAMPLINGS = [(1,), (0.37,), (0.1,), (0.8, 0.35, 3), (None, 1.55, 2.1), (None, 0, 0.5)]


@pytest.fixture(scope="module", params=ENCODERS)
def clip(request, tmp_path_factory):
    return moving_clip(tmp_path_factory.mktemp("a") / request.param, *ENCODERS[request.param], 120)


def described(frames):
    return [(f.index, round(f.time_s, 6), f.damaged, hash(f.image.tobytes())) for f in frames]


@pytest.mark.parametrize("group_bytes", [skipping.MAX_GROUP_BYTES, 500])
def test_the_same_frames_come_out(clip, monkeypatch, group_bytes):
    monkeypatch.setattr(skipping, "MAX_GROUP_BYTES", group_bytes)
    everything = list(VideoFile(clip).frames())
    for sampling in SAMPLINGS:
        video, sampler = VideoFile(clip), Sampler(*sampling)
        expected = described(frame for frame in everything if sampler.wants(frame.time_s))
        assert described(video.frames(Sampler(*sampling))) == expected, sampling
        assert expected and not video.damage, sampling


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_most_frames_are_never_decoded(tmp_path, monkeypatch, name):
    decoded, real = [], damage.SalvagingDecoder.frames

    def counting(*arguments):
        return (decoded.append(frame) or frame for frame in real(*arguments))

    monkeypatch.setattr(damage.SalvagingDecoder, "frames", counting)
    frames = VideoFile(numbered_clip(tmp_path / name, 300)).frames(Sampler(1, 4))
    assert [frame.index for frame in frames] == list(range(120, 300, 30)) and len(decoded) < 40


def test_a_cut_is_noticed_while_skipping_but_an_end_time_is_not_one(tmp_path):
    path = numbered_clip(tmp_path / "a.mp4", 120, movflags="faststart")
    path.write_bytes(path.read_bytes()[:-400])
    for sampler, damaged in ((Sampler(1), True), (Sampler(1, 0, 1.5), False)):
        video = VideoFile(path)
        assert list(video.frames(sampler)) and bool(video.damage) == damaged


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_a_start_past_the_end_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="starts at 60 s"):
        next(VideoFile(numbered_clip(tmp_path / name)).frames(Sampler(start_s=60)))
