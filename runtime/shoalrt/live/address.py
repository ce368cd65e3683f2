"""Telling a live source from a file, and naming it without its password."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from shoalrt.errors import InputError

LISTENING = ("udp", "rtp")
SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", *LISTENING)
CAMERA = "camera"


@dataclass(frozen=True)
class Address:
    scheme: str
    """One of `SCHEMES`, or `CAMERA`."""
    name: str
    """Safe to show and to store."""
    target: str = field(repr=False)
    """The URL, or a capture device's number or path. It may hold a password."""


def live_address(source: str | os.PathLike[str]) -> Address | None:
    """None for a path. No message repeats a URL, as any part of a mistyped one may be secret."""
    text = os.fspath(source).strip()
    if device := re.fullmatch(r"camera:(\d{1,3})|(/dev/(?:video\d+|v4l/.+))", text):
        return Address(CAMERA, text, device[1] or device[2])
    url = re.search(r"^([a-zA-Z][\w+.-]+):[/\\]|:(?![/\\]).*@", text)
    if not url or os.path.exists(source):  # noqa: PTH110 (Path.exists raises for a long name)
        return None
    scheme = (url[1] or "").lower()
    if scheme not in SCHEMES or not text[len(scheme) :].startswith("://"):
        starts = ", ".join(f"{known}://" for known in SCHEMES)
        raise InputError(f"No such file, and a live source must start with {starts} or camera:.")
    try:
        parts = urlsplit(text)
        if "@" in parts.path + parts.query + parts.fragment:
            raise ValueError
        port = parts.port
    except ValueError:
        raise InputError(
            f"{scheme}://...: not a valid address. Check its port. In a password, write / as %2F, "
            "? as %3F, # as %23, [ as %5B and @ as %40."
        ) from None
    if not (port if scheme in LISTENING else parts.hostname):
        raise InputError(f"{scheme}://...: give it as {scheme}://HOST:PORT.")
    # Some cameras take their password in the path, as /user=admin&password=secret.
    path = "" if re.search("[=&;:%]", parts.path) else parts.path
    name = f"{scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    return Address(scheme, name, scheme + text[len(scheme) :])
