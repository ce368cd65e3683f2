"""HEVC on several threads gives what one thread gives, damaged or not."""

import av
import numpy as np
import pytest

from shoalrt.video import threads
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler
from tests.runtime.clips import moving_clip

SETTINGS = "keyint=12:scenecut=0:log-level=none"


@pytest.fixture
def decoded(monkeypatch):
    def decoded(path, cores, every_s=None):
        monkeypatch.setattr(threads, "usable_cores", lambda: cores)
        video = VideoFile(path)
        frames = video.frames(Sampler(every_s))
        return [(f.index, f.time_s, f.damaged or f.image.tobytes()) for f in frames], video.damage

    return decoded


@pytest.mark.parametrize("frames", [1, 3, 30])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.hevc"])
def test_a_sound_file_comes_out_whole(tmp_path, decoded, name, frames):
    path = moving_clip(tmp_path / name, "libx265", SETTINGS, frames)
    found, damage = decoded(path, 8)
    assert len(found) == frames and not damage
    assert found == decoded(path, 1)[0]


@pytest.mark.parametrize("every_s", [None, 0.3])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_an_error_in_any_packet_marks_the_same_frames(tmp_path, decoded, name, every_s):
    path = moving_clip(tmp_path / name, "libx265", SETTINGS, 30)
    sound, rng, noticed = path.read_bytes(), np.random.default_rng(0), []
    with av.open(str(path)) as container:
        starts = [sound.index(bytes(packet)) for packet in container.demux() if packet.size]
    for start in starts:
        data = bytearray(sound)
        for place in (start, *rng.choice(starts[1:], rng.integers(3))):
            data[place] = 0x7F  # its first unit is now longer than the packet
        path.write_bytes(data)
        expected = decoded(path, 1, every_s)
        assert decoded(path, int(rng.choice([2, 3, 8])), every_s) == expected
        noticed.append(bool(expected[1]))
    assert any(noticed) if every_s else all(noticed)
