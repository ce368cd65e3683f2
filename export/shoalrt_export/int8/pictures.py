"""The pictures to calibrate on."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from shoalrt.arrays import Image
from shoalrt.errors import InputError
from shoalrt.resize import resize
from shoalrt.video.file import VideoFile
from shoalrt.video.timing import Sampler
from shoalrt_export.data.formats import read_dataset, yolo
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, files_in
from shoalrt_export.data.sample import read_image
from shoalrt_export.data.splits import evenly
from shoalrt_export.simulator.bodies import procedural_body
from shoalrt_export.simulator.school import simulate

LABELS = (".json", *yolo.SUFFIXES)
FEWEST = 10
REAL, SIMULATED = 80, 20
"""Simulated scenes are added, so that one site's frames do not leave the ranges too narrow."""


def calibration_pictures(sources: Sequence[Path], width: int, height: int) -> list[Image]:
    """Spread evenly over each labelled set, folder of pictures or video."""
    each, rng = -(-REAL // len(sources)), np.random.default_rng(0)
    real = [resize(image, width, height) for path in sources for image in _spread(path, each)]
    if len(real) < FEWEST:
        raise InputError(
            f"Calibration needs at least {FEWEST} pictures, and got {len(real)}. "
            "Give --calibrate a video, or a larger set."
        )
    bodies = [procedural_body(rng) for _ in range(16)]
    return real + [simulate(bodies, width, height, rng).image for _ in range(SIMULATED)]


def _spread(source: Path, count: int) -> Iterator[Image]:
    if loose := _loose_pictures(source):
        yield from map(read_image, evenly(loose, count))
    elif source.is_dir() or source.suffix.lower() in LABELS:
        yield from (s.load().image for s in evenly(read_dataset([source]).samples, count))
    else:
        with closing(VideoFile(source)) as video:
            frames = video.decode(Sampler((video.duration_s or count) / count))
            yield from (frame.image for frame in islice(frames, count))


def _loose_pictures(source: Path) -> list[Path]:
    """Those in a folder, unless they are too few to be more than a labelled set's previews."""
    found = files_in(source, IMAGE_SUFFIXES)
    return found if len(found) >= FEWEST else []
