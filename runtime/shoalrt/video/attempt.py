"""What came of giving a decoder one packet."""

from typing import NamedTuple

import av


class Attempt(NamedTuple):
    packet: av.Packet | None
    """None for emptying the decoder."""
    failed: bool
    frames: list[av.VideoFrame]
    """Those that it let out."""
