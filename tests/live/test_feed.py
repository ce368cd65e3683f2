import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from shoalrt import Gap, InputError, Pipeline, ShoalError
from shoalrt.live.inbox import Inbox
from shoalrt.video.timing import Sampler
from tests.runtime.clips import number_of, numbered
from tests.waiting import until, workers_remain

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_pushing_never_waits_and_only_the_newest_is_analysed(pipeline):
    busy, go, results = threading.Event(), threading.Event(), []

    def slow(result):
        results.append(result)
        busy.set()
        go.wait()

    with pipeline.feed(slow) as feed:
        assert (feed.latest, feed.link) == (None, "connecting")
        reused = numbered(0)
        feed.push(reused)
        busy.wait()
        for number in range(1, 20):
            reused[:] = numbered(number)
            feed.push(reused)
        reused[:] = 0
        go.set()
    assert [(r.frame.index, number_of(r.frame.image)) for r in results] == [(0, 0), (19, 19)]
    assert feed.latest is results[-1] and feed.dropped == feed.latest.frame.dropped == 18
    assert feed.latest.age_s > 0 and feed.latest.frame.utc.tzinfo


def test_any_threads_may_push_any_layout_to_two_feeds(pipeline):
    picture, results = numbered(3), []
    with pipeline.feed(results.append, bgr=True) as bgr, pipeline.feed() as rgb:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(bgr.push, [picture[..., ::-1]] * 40))
        rgb.push(np.asfortranarray(picture))
    assert len(results) + bgr.dropped == 40
    assert bgr.latest.count == rgb.latest.count == pipeline(picture).count


def test_a_wrong_array_is_the_pushers_error_and_the_feed_goes_on(pipeline):
    with pipeline.feed() as feed:
        with pytest.raises(InputError, match="not float64 of shape"):
            feed.push(np.zeros((8, 8, 3)))
        feed.push(numbered(1))
    assert feed.latest.frame.index == 0


def test_a_failing_callback_closes_the_feed_and_is_raised_once(pipeline):
    feed = pipeline.feed(lambda result: 1 / 0)
    feed.push(numbered(0))
    assert not workers_remain() and feed.link == "closed"
    with pytest.raises(ZeroDivisionError):
        feed.push(numbered(1))
    with pytest.raises(ShoalError, match="closed"):
        feed.push(numbered(1))
    feed.close()


def test_a_callback_may_close_the_pipeline():
    pipeline = Pipeline(backend="cpu")
    feed, other = pipeline.feed(lambda _: pipeline.close()), pipeline.feed()
    feed.push(numbered(0))
    until(lambda: other.link == "closed")
    feed.close(), feed.close(), pipeline.close()
    assert not workers_remain()


def test_an_outage_that_nobody_was_waiting_through_is_still_a_gap():
    inbox = Inbox(Sampler())
    events = inbox.events()
    inbox.put(lambda: numbered(0))
    before = next(events)
    inbox.break_off()
    inbox.put(lambda: numbered(1))
    inbox.close()
    gap, after = events
    assert isinstance(gap, Gap) and before.time_s == gap.start_s < gap.time_s < after.time_s


def test_the_library_is_silent_and_leaves_signals_alone():
    program = (
        "import signal, numpy, shoalrt\n"
        "handlers = lambda: [signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM)]\n"
        "before, feed = handlers(), shoalrt.Pipeline().feed()\n"
        "feed.push(numpy.zeros((9, 9, 3), 'uint8'))\n"
        "assert handlers() == before"  # and it exits with the feed open and busy
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_the_sdk_example_runs():
    command = [sys.executable, EXAMPLES / "sdk_callback.py"]
    assert "fish in view" in subprocess.check_output(command, text=True, timeout=120)
