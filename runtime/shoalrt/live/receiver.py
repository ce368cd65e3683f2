"""Keeping a live source connected, on a thread of its own."""

import threading
import time
from collections.abc import Generator
from functools import partial

from shoalrt.errors import InputError
from shoalrt.frame import Frame, Gap
from shoalrt.live.address import CAMERA, Address
from shoalrt.live.capture import read_capture
from shoalrt.live.inbox import Inbox
from shoalrt.live.network import FIRST_KEYFRAME_S, SILENCE_S, NetworkReader

FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.05, 0.5
ADVICE = {
    "udp": "Check that MPEG-TS is sent to this port. For bare RTP, as from a BlueROV, use rtp://.",
    "rtp": "Check that H.264 is sent to this port as payload 96, and that no firewall blocks it.",
    CAMERA: "Check its number and its cable.",
}


class Receiver:
    """FFmpeg crashes if a connection is closed during a read, so only its own thread does that."""

    def __init__(self, address: Address, inbox: Inbox) -> None:
        self._address, self._inbox = address, inbox
        camera = address.scheme == CAMERA
        self._read = (
            partial(read_capture, address, inbox) if camera else NetworkReader(address, inbox)
        )
        self._thread = threading.Thread(target=self._run, name="shoalrt-receiver", daemon=True)
        self._cause = "no picture came"
        self._closed_at: float | None = None

    def events(self) -> Generator[Frame | Gap, None, None]:
        """Connects on first use."""
        self._thread.start()
        try:
            if not self._inbox.wait_for_first(FIRST_KEYFRAME_S):
                advice = ADVICE.get(self._address.scheme, "Check the address and the sender.")
                raise InputError(
                    f"{self._address.name}: no frame in {FIRST_KEYFRAME_S:g} s ({self._cause}). "
                    + advice
                )
            yield from self._inbox.events()
        finally:
            self._stop()

    def close(self) -> None:
        """Waits for a silent read to time out. A longer handshake is left to end by itself."""
        deadline = self._stop() + SILENCE_S + 0.2
        if self._thread.is_alive():
            self._thread.join(deadline - time.monotonic())

    def _stop(self) -> float:
        self._inbox.close()
        self._closed_at = self._closed_at or time.monotonic()
        return self._closed_at

    def _run(self) -> None:
        inbox, pause_s = self._inbox, FIRST_PAUSE_S
        try:
            while not inbox.closed:
                arrived, started = inbox.arrived, time.monotonic()
                self._cause = self._read()
                inbox.break_off()
                delivered = inbox.arrived > arrived
                pause_s = FIRST_PAUSE_S if delivered else min(2 * pause_s, LONGEST_PAUSE_S)
                # An attempt that timed out has waited already, and a pause could miss a keyframe.
                time.sleep(0 if inbox.closed else max(started + pause_s - time.monotonic(), 0))
        except Exception as error:
            inbox.close(error)
