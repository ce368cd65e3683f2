"""Waiting for another thread or process, with limits that only a hang reaches."""

import threading
import time


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def workers_remain():
    deadline = time.monotonic() + 20
    while alive := any(thread.name.startswith("shoalrt") for thread in threading.enumerate()):
        if time.monotonic() > deadline:
            break
        time.sleep(0.01)
    return alive
