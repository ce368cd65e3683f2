"""The 37 awkward and damaged files of the shared material, against their expected results."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest

from shoalrt import InputError
from shoalrt.video.file import VideoFile

COLOUR_TOLERANCE = 15
"""On thumbnails. A wrong matrix gives 40."""


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    folder = tmp_path_factory.mktemp("awkward")
    script, clip = "tools/make_awkward_videos.py", "data/video/salmon_cage_blue.mp4"
    subprocess.run([sys.executable, shared / script, shared / clip, folder], check=True)
    return folder


def cases(folder, *kinds):
    expected = json.loads((folder / "expected.json").read_text())
    chosen = {name: case for name, case in expected.items() if case["kind"] in kinds}
    assert chosen
    return chosen.items()


def read(name):
    video, rows = VideoFile(name), []
    for frame in video.frames():
        thumbnail = cv2.resize(frame.image, (32, 18), interpolation=cv2.INTER_AREA).astype(int)
        rows.append((frame.time_s, frame.image.shape[:2], frame.damaged, thumbnail))
    return video.damage, rows


def test_readable_files_give_the_right_frames_times_and_pictures(folder, monkeypatch):
    monkeypatch.chdir(folder)  # a relative name with a colon looks like a URL
    reference = [row[3] for row in read("reference.mp4")[1]]
    for name, case in cases(folder, "same", "readable"):
        damage, rows = read(name)
        times, sizes, flags, thumbnails = zip(*rows, strict=True)
        assert not damage and not any(flags), name
        assert (len(rows), sizes[0]) == (case["frames"], (case["height"], case["width"])), name
        assert (times[0], times[-1]) == pytest.approx((0, case["last_s"]), abs=2e-3), name
        if name == "interlaced.ts":  # its fields fall between the reference's frames
            thumbnails = thumbnails[:1]
        if name != "greyscale.mp4":
            error = np.abs(np.subtract(thumbnails, reference[: len(thumbnails)])).max()
            assert error <= COLOUR_TOLERANCE, name


def test_damaged_files_give_what_survives_and_flag_every_wrong_frame(folder):
    reference = [row[3] for row in read(folder / "reference.mp4")[1]]
    for name, case in cases(folder, "partial"):
        damage, rows = read(folder / name)
        assert damage and abs(len(rows) - case["frames"]) <= 2, name
        trusted = [(time_s, picture) for time_s, _, damaged, picture in rows if not damaged]
        assert len(trusted) >= 13, name
        assert all((picture == reference[round(30 * t)]).all() for t, picture in trusted), name


def test_the_rest_are_refused(folder):
    for name, _ in cases(folder, "refuse"):
        with pytest.raises(InputError, match=name):
            read(folder / name)
