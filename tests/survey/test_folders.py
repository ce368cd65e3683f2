import json
import os
import shutil
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from shoalrt.demo import demo_picture
from tests.live.senders import shoalrt_run
from tests.runtime.clips import numbered, numbered_clip, recordings_in, results_in, write_clip
from tests.waiting import until


def stamps(output):
    return {path.parent.name: path.stat().st_mtime_ns for path in output.glob("*/frames.csv")}


@pytest.fixture
def day(tmp_path):
    for pen, frames in (("pen 1", 3), ("pen 2", 5)):
        (tmp_path / "day" / pen).mkdir(parents=True)
        numbered_clip(tmp_path / "day" / pen / "dive.MP4", frames)
    return tmp_path / "day"


def test_a_folder_as_it_comes_off_a_card(cli, day):
    upright = Image.fromarray(demo_picture(160, 96))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(day / "100%d.JPG", exif=exif, dpi=(300, 72))
    upright.convert("RGBA").save(day / "100%d.png")
    for ignored in ("._dive.mp4", "dive.srt", "dive.LRV", ".Trashes/old.mp4", "__MACOSX/dive.mp4"):
        (day / ignored).parent.mkdir(exist_ok=True)
        (day / ignored).write_text("not a video")
    (day / "empty.mp4").touch()
    (day / "cut.jpg").write_bytes((day / "100%d.JPG").read_bytes()[:-300])
    upright.save(day / "scan.tif", compression="jpeg")  # FFmpeg would make it black
    (day / "pen 1" / "loop").symlink_to(day)
    output = day / "results"
    for _ in range(2):  # the second time, its own overlays and stills are in the folder
        done = cli("run", day, day / "pen 2" / "dive.MP4", "-o", output, "--overlay", status=1)
        assert "empty.mp4: the file is empty" in done.stderr and "3 refused" in done.stdout
        assert [
            (row["recording"], row["status"], row["frames"]) for row in recordings_in(output)
        ] == [
            ("100%d", "complete", "1"),
            ("100%d-2", "complete", "1"),
            ("pen 1_dive", "complete", "3"),
            ("pen 2_dive", "complete", "5"),
            *[("", "refused", "")] * 3,
        ]
    photo, drawing = (results_in(output / name)[1] for name in ("100%d", "100%d-2"))
    assert (photo["width"], photo["height"]) == (drawing["width"], drawing["height"]) == (160, 96)


def test_a_folder_with_no_footage_is_refused(cli, tmp_path):
    assert "holds no videos" in cli("run", tmp_path, "-o", tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()


def test_running_again_does_only_what_is_not_done(cli, day, tmp_path):
    output = tmp_path / "out"
    cli("run", day, "-o", output)
    first = stamps(output)
    assert cli("run", day, "-o", output).stdout.count("done already") == 2
    assert stamps(output) == first
    (output / "pen 1_dive" / "report.html").unlink()
    (output / "pen 1_dive" / "notes.txt").write_text("mine")
    assert "analysed again" in cli("run", day, "-o", output).stderr
    assert [name for name, stamp in stamps(output).items() if stamp != first[name]] == [
        "pen 1_dive"
    ]
    assert {"notes.txt", "report.html"} <= {p.name for p in (output / "pen 1_dive").iterdir()}


def test_other_results_are_kept_but_never_current(cli, day, tmp_path):
    output, changed = tmp_path / "out", day / "pen 1" / "dive.MP4"

    def current(*options):
        cli("run", day, "-o", output, *options)
        return [row["recording"].removeprefix("pen ") for row in recordings_in(output)]

    assert current() == ["1_dive", "2_dive"]
    first, times = stamps(output), changed.stat()
    assert current("--exclude=0,0,1,0.1") == ["1_dive-2", "2_dive-2"]
    assert current("--model=hybrid") == ["1_dive-3", "2_dive-3"]
    changed.write_bytes(changed.read_bytes().replace(b"x264 - core", b"x264 - CORE"))
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert current() == ["1_dive-4", "2_dive"]
    assert first.items() <= stamps(output).items()
    assert "Earlier results" in (output / "index.html").read_text(encoding="utf-8")


def test_two_runs_share_the_work_and_finish_a_killed_one(tmp_path):
    day, output = tmp_path / "day", tmp_path / "out"
    day.mkdir()
    for name in "abc":
        numbered_clip(day / f"{name}.mp4", 60)
    with shoalrt_run(day, "-o", output) as killed:
        until((output / "a" / "summary.json").exists)
        killed.kill()
    assert json.loads((output / "a" / "summary.json").read_text())["status"] == "partial"
    with shoalrt_run(day, "-o", output) as one, shoalrt_run(day, "-o", output) as other:
        printed = one.communicate()[0] + other.communicate()[0]
    assert (one.returncode, other.returncode, printed.count("done already")) == (0, 0, 3)
    assert [row["recording"] for row in recordings_in(output)] == sorted(stamps(output)) == [*"abc"]
    for name in "abc":
        assert [int(row["frame"]) for row in results_in(output / name)[0]] == list(range(60))


def test_a_users_own_index_is_not_replaced(cli, day):
    (day / "index.html").write_text("<h1>Our farm</h1>")
    assert "not ours to replace" in cli("run", day, "-o", day, status=1).stderr
    assert (day / "index.html").read_text() == "<h1>Our farm</h1>"


def test_results_outlive_their_footage(cli, day, tmp_path):
    cli("run", day / "pen 1", "-o", tmp_path / "out")
    shutil.rmtree(day / "pen 1")
    cli("run", day / "pen 2", "-o", tmp_path / "out")
    cli("run", (day / "pen 2").rename(day / "moved"), "-o", tmp_path / "out")
    cli("run", day / "mistyped", "-o", tmp_path / "out", "--every=1", status=1)
    assert [row["frames"] for row in recordings_in(tmp_path / "out")] == ["3", "5"]


def test_json_lines_are_the_same_when_it_is_done_already(cli, day):
    first, again = (cli("run", day, "-o", day / "out", "--jsonl").stdout for _ in range(2))
    assert first == again and first.count("\n") == 8


def test_one_false_alarm_never_sets_the_smoothed_peak(cli, tmp_path):
    pictures = [demo_picture(640, 360) if n in (0, 4) else numbered(n, 640, 360) for n in range(7)]
    cli(
        "run",
        write_clip(tmp_path / "a.mp4", pictures, rate=Fraction(1, 5)),
        "-o",
        tmp_path,
        "--every=5",
    )
    summary = results_in(tmp_path / "a")[1]
    assert summary["max_n_smooth"] < summary["max_n"] / 4 and summary["gaps"] == []


def test_unusable_pictures_stay_out_of_the_statistics(cli, tmp_path):
    school = demo_picture(160, 96)
    pictures = [0 * school] * 3 + [0 * school + 128] * 2 + [numbered(9)] * 9 + [school]
    cli("run", write_clip(tmp_path / "a.mp4", pictures, rate=3), "-o", tmp_path)
    rows, summary = results_in(tmp_path / "a")
    statuses = ["black"] * 3 + ["blank"] * 2 + ["ok"] * 7 + ["frozen"] * 2 + ["ok"]
    assert [row["status"] for row in rows] == statuses
    assert all(bool(r["count"]) == bool(r["clarity"]) == (r["status"] == "ok") for r in rows)
    counts = [float(row["count"]) for row in rows if row["count"]]
    assert summary["mean_count"] == pytest.approx(np.mean(counts), abs=1e-4)
    assert summary["frames_unusable"] == {"black": 3, "blank": 2, "frozen": 2}


def test_saved_maps_are_the_results_in_ordinary_formats(cli, pipeline, tmp_path):
    school = demo_picture(640, 360)
    cv2.imwrite(str(tmp_path / "a.png"), school[..., ::-1])
    cli("run", tmp_path / "a.png", "-o", tmp_path, "--masks", "--density", "--backend=cpu")
    result = pipeline(school)
    assert np.array_equal(Image.open(tmp_path / "a" / "masks" / "000000.png"), result.mask)
    assert np.array_equal(Image.open(tmp_path / "a" / "density" / "000000.tif"), result.density)
    done = cli("run", tmp_path / "a.png", "-o", tmp_path, "--masks", "--model=hybrid", status=1)
    assert "gives no mask" in done.stderr
