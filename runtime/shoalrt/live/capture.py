"""One connection to a capture card. It uses OpenCV, as PyAV's Linux wheel has no V4L2."""

from functools import partial

import cv2

from shoalrt.live.address import Address
from shoalrt.live.inbox import Inbox

WANTED = {
    # Over USB 2, a card has no room for uncompressed 1080p30. A card ignores what it cannot do.
    cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*"MJPG"),
    cv2.CAP_PROP_FRAME_WIDTH: 1920,
    cv2.CAP_PROP_FRAME_HEIGHT: 1080,
    cv2.CAP_PROP_FPS: 30,
}


def read_capture(address: Address, inbox: Inbox) -> str:
    """Fill `inbox` until it closes or the card stops, and say why it stopped."""
    capture = _open_silently(address.target)
    try:
        if not capture.isOpened():
            return "there is no such device, or it is in use"
        for setting, value in WANTED.items():
            capture.set(setting, value)
        while not inbox.closed and (image := capture.read()[1]) is not None:
            inbox.put(partial(cv2.cvtColor, image, cv2.COLOR_BGR2RGB))
        return "no picture came"
    finally:
        capture.release()


def _open_silently(device: str) -> cv2.VideoCapture:
    logging = cv2.utils.logging
    level = logging.setLogLevel(logging.LOG_LEVEL_SILENT)
    try:
        if device.isdecimal():
            return cv2.VideoCapture(int(device))
        return cv2.VideoCapture(device, cv2.CAP_V4L2)
    finally:
        logging.setLogLevel(level)
