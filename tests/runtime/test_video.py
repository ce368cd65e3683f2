import threading
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt import InputError
from shoalrt.video.file import READ_AHEAD, VideoFile
from shoalrt.video.timing import Clock, Sampler
from shoalrt.video.writer import VideoWriter
from tests.runtime.clips import (
    number_of,
    numbered,
    numbered_clip,
    patch_box,
    wipe_second_keyframe,
    write_clip,
)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264", "宁德 ø 100%d.MOV"])
def test_every_frame_arrives_in_order_at_its_time(tmp_path, name):
    video = VideoFile(numbered_clip(tmp_path / name, rate=Fraction(30000, 1001)))
    frames = list(video.frames())
    assert [(f.index, number_of(f.image)) for f in frames] == [(n, n) for n in range(20)]
    assert [f.time_s for f in frames] == pytest.approx(np.arange(20) * 1001 / 30000, abs=6e-4)
    assert not video.damage and not any(frame.damaged for frame in frames)


def test_holes_in_time_are_kept_and_sampling_follows_them(tmp_path):
    times = [0, 0.1, 0.5, 0.6, 3.2, 3.3, 3.5]
    path = numbered_clip(tmp_path / "a.mp4", len(times), times_s=times)
    assert [f.time_s for f in VideoFile(path).frames()] == pytest.approx(times)
    sampled = VideoFile(path).frames(Sampler(0.5))
    assert [(f.index, number_of(f.image)) for f in sampled] == [(0, 0), (2, 2), (4, 4), (6, 6)]


@given(st.lists(st.none() | st.floats(-1e5, 1e5), min_size=1))
def test_time_starts_at_zero_and_rises_whatever_the_timestamps(timestamps):
    clock = Clock()
    times = [clock.tick(timestamp, 0.04) for timestamp in timestamps]
    assert times[0] == 0 and all(a < b for a, b in pairwise(times))


def test_a_frame_out_of_order_does_not_delay_the_rest():
    clock = Clock()
    assert [clock.tick(t, 0.1) for t in (0, 0.5, 0.1, 0.6, 0.7)][3:] == [0.6, 0.7]


def test_time_runs_on_where_two_recordings_are_joined():
    clock = Clock()
    assert [clock.tick(t, 1) for t in (50, 51, 53, 10, 11, 14)] == [0, 1, 3, 4, 5, 8]


def test_frames_from_damage_to_the_next_keyframe_are_flagged(tmp_path):
    path = wipe_second_keyframe(numbered_clip(tmp_path / "a.mp4", 40))
    video = VideoFile(path)
    trusted = [frame for frame in video.frames() if not frame.damaged]
    assert video.damage
    numbers = [number_of(frame.image) for frame in trusted]
    assert [n for n in numbers if n not in (8, 9)] == [*range(8), *range(20, 40)]
    assert all(round(frame.time_s * 30) == number_of(frame.image) for frame in trusted)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_truncated_file_gives_its_start_and_says_so(tmp_path, name):
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 64, 3), dtype=np.uint8)
    muxer = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write_clip(tmp_path / name, noise, **muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2 | 1])
    video = VideoFile(path)
    assert 10 < len(list(video.frames())) < 30
    assert "cut short" in video.damage[-1]


def test_a_losslessly_trimmed_file_is_not_damaged(tmp_path):
    video = VideoFile(patch_box(numbered_clip(tmp_path / "a.mp4", 60), b"elst", 12, 500))
    assert len(list(video.frames())) == 15 and not video.damage


@pytest.mark.parametrize(
    ("a", "b", "c", "d", "corner"),
    [
        (-1, 0, 0, 1, (0, -1)),
        (1, 0, 0, -1, (-1, 0)),
        (-1, 0, 0, -1, (-1, -1)),
        (0, 1, -1, 0, (0, -1)),
        (0, -1, 1, 0, (-1, 0)),
        (0, 1, 1, 0, (0, 0)),
    ],
)
def test_turned_and_mirrored_video_is_shown_as_its_matrix_says(tmp_path, a, b, c, d, corner):
    matrix = [value << 16 for value in (a, b, 0, c, d)]
    (frame,) = VideoFile(
        patch_box(numbered_clip(tmp_path / "a.mp4", 1), b"tkhd", 44, *matrix)
    ).frames()
    assert frame.image.shape[:2] == ((160, 96) if b else (96, 160)) and frame.image[corner][1] > 150


def test_deinterlacing_keeps_an_avis_times(tmp_path):
    path = numbered_clip(tmp_path / "a.avi", tags={"flags": av.codec.context.Flags.interlaced_dct})
    with av.open(str(path)) as container:
        assert next(container.decode()).interlaced_frame
    assert [f.time_s for f in VideoFile(path).frames()] == pytest.approx(np.arange(20) / 30)


def test_frames_above_8k_are_refused_on_opening(tmp_path):
    path = write_clip(tmp_path / "wide.mp4", [np.zeros((16, 8200, 3), np.uint8)])
    with pytest.raises(InputError, match=r"wide\.mp4: 8200x16 is larger than 8K"):
        VideoFile(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", b"", "empty"),
        ("a.mp4", b"Dive log\n" * 99, "not a video"),
        ("a.txt", b"Dive log\n" * 999, "no video"),
        ("a.mp4", None, "no such file"),
    ],
)
def test_what_is_not_a_video_is_refused_by_name(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        VideoFile(tmp_path / name)


def test_a_password_in_a_url_is_not_repeated():
    with pytest.raises(InputError) as refusal:
        VideoFile("rtsp://pilot:hunter2@127.0.0.1:1/live")
    assert "hunter2" not in str(refusal.value)


def test_closing_from_another_thread_ends_the_frames(tmp_path):
    video = VideoFile(numbered_clip(tmp_path / "a.mp4", 50))
    frames = video.frames()
    next(frames)
    closer = threading.Thread(target=video.close)
    closer.start()
    closer.join()
    assert len(list(frames)) <= READ_AHEAD + 1


@pytest.mark.parametrize("size", [(160, 96), (1280, 720)])
def test_written_video_keeps_its_colours_and_times(tmp_path, size):
    writer = VideoWriter(tmp_path / "a.mp4", *size)
    for time_s in (0, 0.25, 4):
        writer.write(numbered(0, *size), time_s)
    writer.close()
    frames = list(VideoFile(tmp_path / "a.mp4").frames())
    assert [frame.time_s for frame in frames] == [0, 0.25, 4]
    assert frames[0].image[8, 8].tolist() == pytest.approx([20, 180, 60], abs=4)


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    clip = tmp_path / "dive.mkv"
    with av.open(numbered_clip(tmp_path / "plain.mkv")) as plain, av.open(clip, "w") as titled:
        stream = titled.add_stream_from_template(plain.streams.video[0])
        titled.metadata["title"] = stream.metadata["title"] = "Bod? 3"
        titled.mux([packet for packet in plain.demux() if packet.size])
    clip.write_bytes(clip.read_bytes().replace(b"Bod? 3", "Bodø 3".encode("latin-1")))
    assert clip.read_bytes().count(b"Bod\xf8 3") == 2
    video = VideoFile(clip)
    assert [number_of(frame.image) for frame in video.frames()] == list(range(20))
    assert not video.damage
