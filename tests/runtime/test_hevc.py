"""HEVC: several threads give what one gives, and damage inside a picture is noticed."""

import re
from pathlib import Path

import av
import numpy as np
import pytest

from shoalrt.video import threads
from shoalrt.video.file import VideoFile
from tests.runtime.clips import moving_clip, packets_in
from tests.waiting import until

SETTINGS = "keyint=12:scenecut=0:log-level=none"


@pytest.mark.parametrize("frames", [1, 3, 30])
@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.hevc"])
def test_a_sound_file_comes_out_whole(tmp_path, decoded, name, frames):
    path = moving_clip(tmp_path / name, "libx265", SETTINGS, frames)
    found, damage = decoded(path, 8)
    assert len(found) == frames and not damage
    assert found == decoded(path, 1)[0]


def test_a_spare_thread_changes_no_frame_and_no_verdict(tmp_path, decoded, monkeypatch):
    path = moving_clip(tmp_path / "a.mp4", "libx265", SETTINGS, 30)
    data = bytearray(path.read_bytes())
    data[packets_in(path)[-2].start] = 0x7F
    path.write_bytes(data)
    expected = decoded(path, 1)
    monkeypatch.setattr(threads, "HD_PIXELS", 0)
    assert expected[1] and decoded(path, 2) == expected


@pytest.mark.parametrize("every_s", [None, 0.3])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_an_error_in_any_packet_marks_the_same_frames(tmp_path, decoded, name, every_s):
    path = moving_clip(tmp_path / name, "libx265", SETTINGS, 30)
    sound, rng, noticed = path.read_bytes(), np.random.default_rng(0), []
    starts = [span.start for span in packets_in(path)]
    for start in starts:
        data = bytearray(sound)
        for place in (start, *rng.choice(starts[1:], rng.integers(3))):
            data[place] = 0x7F  # its first unit is now longer than the packet
        path.write_bytes(data)
        expected = decoded(path, 1, every_s)
        assert decoded(path, int(rng.choice([2, 3, 8])), every_s) == expected
        noticed.append(bool(expected[1]))
    assert any(noticed) if every_s else all(noticed)


def test_damage_inside_a_picture_can_be_noticed(tmp_path, decoded):
    path = moving_clip(tmp_path / "a.mp4", "libx265", "keyint=4:qp=10:log-level=none", 30)
    sound, rng, noticed = path.read_bytes(), np.random.default_rng(0), []
    whole = [frame[2] for frame in decoded(path, 1)[0]]
    for span in packets_in(path):
        middle = span[len(span) // 2]
        path.write_bytes(sound[:middle] + rng.bytes(8) + sound[middle + 8 :])
        frames, damage = decoded(path, 3)
        noticed.append(bool(damage))
        assert not damage or {frame[2] for frame in frames} <= {True, *whole}
    assert sum(noticed) >= 3  # by default FFmpeg reports none


def test_malformed_metadata_on_every_picture_is_no_damage(tmp_path, decoded):
    path = moving_clip(tmp_path / "a.hevc", "libx265", f"{SETTINGS}:aud=1", 30)
    expected, delimiter = decoded(path, 2), re.compile(b"\0\0\1\x46\1.", re.DOTALL)
    overlong_sei = b"\0\0\1\x4e\1\5\x70abc\x80"
    data, pictures = delimiter.subn(lambda found: found[0] + overlong_sei, path.read_bytes())
    path.write_bytes(data)
    assert pictures >= 29 and decoded(path, 2) == expected


def test_damage_after_the_end_is_not_reported(tmp_path, decoded):
    path = moving_clip(tmp_path / "a.ts", "libx265", f"{SETTINGS}:qp=4", 40)
    with av.open(str(path)) as container:
        place = [packet.pos for packet in container.demux()][23] + 188
    path.write_bytes(path.read_bytes()[:place] + path.read_bytes()[place + 188 :])
    assert decoded(path, 8)[1] and not decoded(path, 8, None, 0, 0.5)[1]


@pytest.mark.parametrize("cores", [1, 8])
def test_sampling_joined_recordings_loses_no_frame(tmp_path, decoded, cores):
    path = moving_clip(tmp_path / "a.ts", "libx265", SETTINGS, 10)
    path.write_bytes(2 * path.read_bytes())
    assert decoded(path, cores, None, 0.1)[0] == decoded(path, 1)[0][3:]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it counts threads on Linux")
def test_closing_ends_the_decoders_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    video = VideoFile(moving_clip(tmp_path / "a.mp4", "libx265", SETTINGS, 30))
    frames = video.frames()
    next(frames)
    running = len(list(Path("/proc/self/task").iterdir()))
    frames.close()
    until(lambda: len(list(Path("/proc/self/task").iterdir())) <= running - 8)
