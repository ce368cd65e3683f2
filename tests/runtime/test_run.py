"""`shoalrt run`, `demo` and `bench`, as processes."""

import json
import signal
import subprocess
import sys
import time

import av
import numpy as np
import pytest

from shoalrt.video.file import VideoFile
from tests.live.senders import shoalrt_run
from tests.runtime.clips import (
    number_of,
    numbered,
    numbered_clip,
    playable_frames,
    results_in,
    wipe_second_keyframe,
    write_clip,
)

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def test_the_demo_counts_its_simulated_fish(cli, tmp_path):
    assert "simulated" in cli("demo", "-o", tmp_path).stdout
    folder = tmp_path / "simulated-school"
    rows, summary = results_in(folder)
    counts = [float(row["count"]) for row in rows]
    assert [int(row["frame"]) for row in rows] == list(range(150))
    assert (summary["status"], summary["frames"]) == ("complete", 150)
    assert "This clip is simulated" in (folder / "report.html").read_text(encoding="utf-8")
    assert summary["max_n"] == max(counts) and 12 < summary["mean_count"] < 30
    assert summary["max_n_time_s"] == float(rows[np.argmax(counts)]["time_s"])
    assert summary["mean_count"] == pytest.approx(np.mean(counts), abs=1e-3)
    assert playable_frames(folder / "overlay.mp4") == 150


def test_rows_and_overlay_agree_after_sampling_an_odd_size(cli, tmp_path):
    images = [numbered(number, 321, 181) for number in range(40)]
    clip = write_clip(tmp_path / "宁德 ø.MP4", images, pix_fmt="yuv444p")
    cli("run", clip, "-o", tmp_path / "网箱", "--every", 0.5, "--overlay")
    folder = tmp_path / "网箱" / "宁德 ø"
    rows, _ = results_in(folder)
    drawn = [(number_of(f.image), f.time_s) for f in VideoFile(folder / "overlay.mp4").frames()]
    assert drawn == [(int(row["frame"]), float(row["time_s"])) for row in rows]
    assert drawn == [(0, 0), (15, 0.5), (30, 1)]
    with av.open(str(folder / "overlay.mp4")) as overlay:
        codec = overlay.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width) == ("h264", "yuv420p", 320)


def test_enhance_changes_the_overlay_and_not_the_results(cli, tmp_path):
    clip = numbered_clip(tmp_path / "a.mp4", 2)
    cli("run", clip, "-o", tmp_path, "--overlay")
    cli("run", clip, "-o", tmp_path, "--overlay", "--enhance")
    plain, enhanced = (next(VideoFile(tmp_path / n / "overlay.mp4").frames()) for n in ("a", "a-2"))
    assert enhanced.image.mean() > plain.image.mean() + 20
    assert results_in(tmp_path / "a")[0] == results_in(tmp_path / "a-2")[0]


def test_a_refused_file_leaves_nothing_and_the_rest_go_on(cli, tmp_path):
    (tmp_path / "bad.mp4").write_text("Dive log")
    (tmp_path / "again").mkdir()
    clips = numbered_clip(tmp_path / "a.mp4", 3), numbered_clip(tmp_path / "again" / "a.mp4", 5)
    done = cli("run", tmp_path / "bad.mp4", *clips, "-o", tmp_path / "out", status=1)
    assert "bad.mp4: not a video" in done.stderr
    frames = {f.name: results_in(f)[1]["frames"] for f in (tmp_path / "out").glob("*/")}
    assert frames == {"a": 3, "a-2": 5}


def test_damage_exits_3_and_stays_out_of_the_statistics(cli, tmp_path):
    path = wipe_second_keyframe(numbered_clip(tmp_path / "a.mp4", 30))
    assert "damaged" in cli("run", path, "-o", tmp_path, status=3).stderr
    rows, summary = results_in(tmp_path / "a")
    assert {(row["status"], bool(row["count"])) for row in rows} == {
        ("ok", True),
        ("damaged", False),
    }
    assert (summary["status"], summary["frames"]) == ("partial", len(rows))
    assert summary["frames_ok"] == sum(row["status"] == "ok" for row in rows) <= 20


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["a", "--every=0"],
        ["a", "--every=nan"],
        ["a", "--enhance"],
        ["a", "--start=1:75"],
        ["a", "--start=5", "--end=0:04"],
        ["a", "--roi=0,0,1920,1080"],
        ["a", "camera:0"],
    ],
)
def test_wrong_usage_exits_2(cli, arguments):
    assert "Usage" in cli("run", *arguments, status=2).stderr


def test_an_unusable_output_folder_is_a_plain_error(cli, tmp_path):
    clip = numbered_clip(tmp_path / "a.mp4", 2)
    assert "Choose another folder" in cli("run", clip, "-o", clip / "out", status=1).stderr


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return numbered_clip(tmp_path_factory.mktemp("clips") / "long.mp4", 3000)


@posix
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_leaves_usable_partial_results(long_clip, tmp_path, stop):
    table = tmp_path / "long" / "frames.csv"
    with shoalrt_run(long_clip, "-o", tmp_path, "--overlay") as process:
        while not table.exists() or table.read_text().count("\n") < 50:
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(getattr(signal, stop))
        assert "Traceback" not in process.communicate()[1]
    rows, summary = results_in(tmp_path / "long")
    assert summary["status"] == "partial" and all(row["fish_fraction"] for row in rows)
    lost = len(rows) - playable_frames(tmp_path / "long" / "overlay.mp4")
    if stop == "SIGKILL":
        assert lost <= 30
    else:
        assert (process.returncode, summary["frames"]) == (130, len(rows)) and lost <= 1


@posix
@pytest.mark.parametrize(("limit", "overlay"), [(6000, []), (30_000, ["--overlay"])])
def test_a_full_disk_leaves_usable_partial_results(cli, long_clip, tmp_path, limit, overlay):
    """A limit on file size fails a write halfway, as a full disk does."""
    import resource

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    done = cli("run", long_clip, "-o", tmp_path, *overlay, status=1, preexec_fn=fill)
    assert "marked partial" in done.stderr
    rows, summary = results_in(tmp_path / "long")
    assert (summary["status"], summary["frames"]) == ("partial", len(rows))
    assert len(rows) > 30 and len(rows[-1]["fish_fraction"]) == len("0.0000")
    if overlay:
        assert playable_frames(tmp_path / "long" / "overlay.mp4") >= len(rows) - 30


def test_bench_reports_each_measurement(cli, tmp_path):
    clip = numbered_clip(tmp_path / "a.mp4", 12)
    done = cli("bench", "--video", clip, "--seconds", 0.01, "--json", tmp_path / "b.json")
    figures = json.loads((tmp_path / "b.json").read_text())
    assert figures["hardware"]["cpu"] in done.stdout and figures["video"]["width"] == 160
    assert list(figures["stages"]) == ["decode", "resize", "network", "mask", "draw"]
    for timing in (figures["model"], figures["pipeline"], *figures["stages"].values()):
        assert 0 < timing["median_ms"] <= timing["p95_ms"] and timing["runs"] >= 5
    assert figures["stream"]["frames"] >= 5


def without(modules, *arguments):
    program = f"import sys; sys.modules |= dict.fromkeys({modules}); import shoalrt.__main__"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_help_lists_every_command_and_imports_nothing_heavy():
    done = without(["numpy", "torch", "av", "cv2", "onnxruntime", "pydantic"], "--help")
    commands = ["demo", "run", "bench", "build", "doctor", "label", "train", "eval", "export"]
    assert all(f"\n  {command} " in done.stdout for command in commands), done.stderr


def test_without_the_extra_a_command_says_what_to_install(tmp_path):
    done = without(["torch"], "export", "edge", "-o", str(tmp_path))
    assert done.returncode == 1 and 'pip install ".[export]"' in done.stderr
