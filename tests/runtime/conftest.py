from hashlib import md5

import pytest

from shoalrt.video import threads
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler


@pytest.fixture
def decoded(monkeypatch):
    def decoded(path, cores, *sampling):
        monkeypatch.setattr(threads, "usable_cores", lambda: cores)
        video = VideoFile(path)
        frames = video.frames(Sampler(*sampling))
        return [
            (f.index, f.time_s, f.damaged or md5(f.image).hexdigest()) for f in frames
        ], video.damage

    return decoded
