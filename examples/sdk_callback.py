"""Counting fish in the BGR frames that a vehicle's SDK hands to a callback."""

import threading
import time
from collections.abc import Callable

import shoalrt
from shoalrt.arrays import Image
from shoalrt.demo import demo_picture


def start_sdk(on_frame: Callable[[Image], None]) -> threading.Thread:
    """Stands in for the SDK: one second of simulated fish, on a thread of its own."""
    bgr = demo_picture(1280, 720)[..., ::-1]

    def deliver() -> None:
        for _ in range(30):
            on_frame(bgr)
            time.sleep(1 / 30)

    thread = threading.Thread(target=deliver)
    thread.start()
    return thread


def show(result: shoalrt.Result) -> None:
    if result.status == "ok":
        print(f"{result.count_smooth:.0f} fish in view, {result.age_s:.3f} s after the frame came")


with shoalrt.Pipeline() as pipeline, pipeline.feed(show, bgr=True) as feed:
    start_sdk(feed.push).join()
print(f"{feed.dropped} frames were dropped to keep up")
