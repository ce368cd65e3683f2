import os
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice, pairwise
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt import Gap, InputError, Result
from shoalrt.live import receiver
from shoalrt.live.address import live_address
from tests.live.senders import PASSWORD, Link, frozen
from tests.waiting import workers_remain


class Watch:
    def __init__(self, stream):
        self.events, self.seen = stream.events(), []

    def until(self, wanted):
        for event in islice(self.events, 150):
            self.seen.append(event)
            if wanted(event):
                return event
        raise AssertionError(self.seen[-5:])

    def picture(self, width):
        return self.until(
            lambda e: isinstance(e, Result) and e.status == "ok" and e.frame.image.shape[1] == width
        )

    def gap(self):
        return self.until(lambda event: isinstance(event, Gap))

    def times(self):
        return [e.time_s if isinstance(e, Gap) else e.frame.time_s for e in self.seen]


@pytest.mark.parametrize("link", ["udp", "rtp", "rtsp", "rtmp"], indirect=True)
def test_a_sender_freezes_dies_and_returns_at_another_size(pipeline, link):
    with pipeline.stream(link.url) as stream:
        watch = Watch(stream)
        with link.send() as sender:
            first = watch.picture(160)
            with frozen(sender):
                watch.gap(), watch.gap()
                assert stream.link == "down"
            watch.picture(160)
        gap = watch.gap()
        with link.send("320x240"):
            last = watch.picture(320)
            assert stream.link == "up"
    assert first.frame.image[20, 5].argmax() == 0  # the test card's first bar is red
    assert 0 < last.age_s < 30 and first.frame.utc < gap.utc < last.frame.utc <= datetime.now(UTC)
    assert all(earlier < later for earlier, later in pairwise(watch.times()))
    elapsed_s = (last.frame.utc - first.frame.utc).total_seconds()
    assert last.frame.time_s - first.frame.time_s == pytest.approx(elapsed_s, abs=0.3)
    assert stream.link == "closed" and not workers_remain()


@pytest.mark.parametrize("link", ["rtsp"], indirect=True)
def test_a_server_that_keeps_its_socket_open_and_says_nothing(pipeline, link, server):
    with link.send(), pipeline.stream(link.url) as stream:
        watch = Watch(stream)
        watch.picture(160)
        with frozen(server[0]):
            starts = {watch.gap().start_s for _ in range(3)}
        assert len(starts) == 1 and watch.picture(160).frame.time_s > starts.pop() + 3


def test_a_sender_that_returns_at_once_with_other_streams(pipeline, link):
    with pipeline.stream(link.url) as stream:
        watch = Watch(stream)
        with link.send():
            watch.picture(160)
        with link.send("320x240", "-mpegts_start_pid", 512):
            assert watch.picture(320).frame.time_s > watch.seen[0].frame.time_s


@pytest.mark.parametrize("link", ["udp", "rtp"], indirect=True)
def test_intra_refresh_is_usable_and_an_outage_is_one_gap_until_the_end(pipeline, link):
    with pipeline.stream(link.url, end_s=5) as stream:
        watch = Watch(stream)
        with link.send("160x96", "-x264-params", "intra-refresh=1:repeat-headers=1"):
            time.sleep(1)
            watch.picture(160)
        gaps = [event for event in watch.events if isinstance(event, Gap)]
    assert len({gap.start_s for gap in gaps}) == 1


def test_a_slow_consumer_gets_the_newest_frame_and_drops_are_counted(pipeline, link):
    with link.send(), pipeline.stream(link.url) as stream:
        frames = [time.sleep(0.5) or result.frame for result in islice(stream, 4)]
    assert frames[-1].index > 12
    assert [frame.index - frame.dropped for frame in frames] == [0, 1, 2, 3]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_leaving_early_releases_the_thread_and_the_socket(pipeline, link):
    with link.send():
        before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
        for _ in pipeline.stream(link.url):
            break
        with suppress(ZeroDivisionError):
            for _ in pipeline.stream(link.url):
                raise ZeroDivisionError
        assert not workers_remain()
        assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize("scheme", ["udp", "rtp", "rtsp", "rtmp"])
def test_a_first_connection_with_no_frame_is_an_error(pipeline, monkeypatch, capfd, scheme):
    monkeypatch.setattr(receiver, "FIRST_KEYFRAME_S", 0.3)
    url = Link(scheme).url
    with pytest.raises(InputError, match="no frame in") as refusal, pipeline.stream(url) as stream:
        next(stream)
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("link", ["rtsp"], indirect=True)
def test_a_wrong_password_is_named_as_the_cause(pipeline, link):
    with link.send(), pytest.raises(InputError, match="password was refused"):
        next(pipeline.stream(link.url.replace(PASSWORD, "wrong")))


def test_a_missing_capture_card_is_a_quiet_error(pipeline, monkeypatch, capfd):
    monkeypatch.setattr(receiver, "FIRST_KEYFRAME_S", 0.5)
    with pytest.raises(InputError, match=r"camera:63: no frame"):
        next(pipeline.stream("camera:63"))
    assert not workers_remain() and capfd.readouterr() == ("", "")


def test_a_capture_card_is_reopened_and_released(pipeline, monkeypatch):
    """A fake of OpenCV's capture, which proves only our own use of it."""
    calls = []

    class Card:
        def __init__(self, number):
            calls.append(number)
            self.frames = [np.full((48, 64, 3), (200, 90, 10), np.uint8)] * 2

        isOpened = set = lambda *_: True

        def read(self):
            time.sleep(0.05)
            return (True, self.frames.pop()) if self.frames else (False, None)

        def release(self):
            calls.append("released")

    monkeypatch.setattr(cv2, "VideoCapture", Card)
    with pipeline.stream("camera:2") as stream:
        Watch(stream).gap()
        assert next(stream).frame.image[0, 0].tolist() == [10, 90, 200]
    assert calls[:3] == [2, "released", 2] and calls[-1] == "released"


@given(
    st.text("@:/?#[]%&= \\é", max_size=3),
    st.sampled_from(
        [
            "rtsp://pilot:{}@rov:554/live",
            " RTSP://pilot:{}@rov/live",
            "rtmp://rov/live?user=pilot&pass={}",
            "rtsp://rov/user=admin_password={}_channel=1",
            "rtsp:/pilot:{}@rov",
            "https://pilot:{}@rov",
            "pilot:{}@rov/live",
            "rtsp//pilot:{}@rov/live",
        ]
    ),
)
def test_no_name_or_message_holds_a_password(awkward, pattern):
    try:
        address = live_address(pattern.format(f"4711{awkward}4711"))
        shown = f"{address!r} {address.name}"
    except InputError as error:
        shown = str(error)
    assert "4711" not in shown


@pytest.mark.parametrize("path", ["dive-12:30.mp4", r"C:\dives\a@2.mp4", "C:/dives/a.mp4", "a@b"])
def test_a_path_is_not_taken_for_an_address(path):
    assert live_address(path) is None
