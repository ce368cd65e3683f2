import shutil
import sys

import pytest

from tests.live.senders import Link, media_server


def need(program):
    if sys.platform == "win32" or not shutil.which(program):
        pytest.skip(f"needs {program} and POSIX signals")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need("mediamtx")
    with media_server(tmp_path_factory.mktemp("server")) as started:
        yield started


@pytest.fixture
def link(request):
    need("ffmpeg")
    scheme = getattr(request, "param", "udp")
    served = scheme in ("rtsp", "rtmp")
    return Link(scheme, request.getfixturevalue("server")[1][scheme] if served else None)
