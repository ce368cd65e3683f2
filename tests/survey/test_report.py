import base64
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt.demo import demo_picture
from shoalrt.report import charts
from shoalrt.survey.timeline import BINS, SERIES, Timeline
from shoalrt.video.file import VideoFile
from tests.runtime.clips import recordings_in, results_in, write_clip

NAMES = ["=1+1"] + ["<img src=x onerror=alert(1)> #&'\"宁德"] * (sys.platform != "win32")
BITS = 7


def stamped(image, number):
    """With its number burned in along the top, in black and white blocks."""
    bits = np.array([255 * (number >> place & 1) for place in range(BITS)], np.uint8)
    image[:32, : 32 * BITS] = bits.repeat(32)[:, None]
    return image


def stamp_of(image):
    return sum(int(image[16, 16 + 32 * place, 1] > 64) << place for place in range(BITS))


@pytest.fixture(scope="module")
def output(cli, tmp_path_factory):
    day, school = tmp_path_factory.mktemp("day"), demo_picture(640, 360)
    water = np.broadcast_to(school[:, :1], school.shape)
    pictures = [stamped((school if n == 51 else water).copy(), n) for n in range(90)]
    pictures[24:36] = [0 * school] * 12
    for name in NAMES:
        write_clip(day / f"{name}.mp4", pictures)
    options = "--overlay", "--every=0.1", "--start=0.2", "--end=0:02.5", "--exclude=0,0,1,0.1"
    cli("run", day, "-o", day / "out", *options)
    return day / "out"


def test_row_still_and_overlay_agree(output, page):
    rows, summary = results_in(output / NAMES[0])
    assert [int(row["frame"]) for row in rows] == list(range(6, 75, 3))
    drawn = [stamp_of(f.image) for f in VideoFile(output / NAMES[0] / "overlay.mp4").frames()]
    assert drawn == [0 if row["status"] == "black" else int(row["frame"]) for row in rows]
    page.goto((output / NAMES[0] / "report.html").as_uri())
    still = base64.b64decode(page.locator("img").first.get_attribute("src").partition(",")[2])
    assert still == (output / NAMES[0] / "max_n.jpg").read_bytes()
    assert stamp_of(cv2.imdecode(np.frombuffer(still, np.uint8), 1)) == summary["max_n_frame"] == 51
    assert page.inner_text("#max-n") == f"{summary['max_n']:.0f}"
    assert summary["max_n_time_s"] == 1.7 and summary["max_n_smooth"] < summary["max_n"] / 2


@pytest.mark.parametrize("width", [1280, 360])
def test_the_pages_fit_need_no_network_and_keep_names_as_text(output, page, width):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    for name in NAMES:
        page.goto((output / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("img").count() == 0
        page.get_by_role("link", name=name).click()
        assert page.inner_text("h1") == f"{name}.mp4" and "fish in view" in page.inner_text("body")
        assert page.evaluate("[...document.images].map((i) => i.naturalWidth)") == [640, 640]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#count .gap").count() == 1
    assert all(url.startswith(("file:", "data:")) for url in requested)


def test_the_overlay_plays_in_a_browser(output, page):
    page.goto((output / NAMES[0] / "overlay.mp4").as_uri())
    page.wait_for_function("document.querySelector('video').readyState > 1")
    assert page.evaluate("document.querySelector('video').videoWidth") == 640


def test_a_name_is_never_a_formula(output):
    assert "'=1+1" in [row["recording"] for row in recordings_in(output)]


def row(time_s, count=None):
    status = "ok" if count is not None else "black"
    return {"time_s": time_s, "status": status, "utc": None} | dict.fromkeys(SERIES, count)


@given(st.lists(st.tuples(st.floats(1e-3, 1e4), st.none() | st.floats(0, 300)), min_size=1))
def test_a_timeline_of_any_length_keeps_its_peak_and_its_size(steps):
    timeline, counts = Timeline(None), [count for _, count in steps]
    for time_s, count in zip(np.cumsum([step for step, _ in steps]), counts, strict=True):
        timeline.add(row(time_s, count))
    peaks = np.nan_to_num(timeline.peaks("count"))
    assert len(peaks) <= BINS and peaks.max() == max(count or 0 for count in counts)
    assert "nan" not in charts.chart(timeline, "count").mean


def test_a_hole_breaks_the_line_and_sampling_does_not():
    timeline = Timeline(every_s=5)
    for time_s in (0, 5, 10, 60, 65):
        timeline.add(row(time_s, 7))
    assert timeline.gaps == [{"start_s": 10, "end_s": 60}]
    assert charts.chart(timeline, "count").mean.count("M") == 2
    (band,) = charts.gaps(timeline)
    assert (band.x, band.width) == pytest.approx((1000 * 10 / 65, 1000 * 50 / 65), abs=3)
