"""Writes the simulated test set: 100 scenes of 30 to 214 procedural fish, for `shoalrt eval`.

python -m benchmarks.simulated_scenes FOLDER
"""

import argparse
import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from shoalrt_export.data.sample import Example
from shoalrt_export.simulator.bodies import procedural_body
from shoalrt_export.simulator.school import simulate

SEED = [20270102, 9]
"""Training draws only from streams whose second number is 0 to 3."""
SCENES = 100
FISH = range(30, 215)
"""The range of the counting paper's own images."""


def scenes() -> Iterator[Example]:
    rng = np.random.default_rng(SEED)
    bodies = [procedural_body(rng) for _ in range(100)]
    while True:
        if len((scene := simulate(bodies, 640, 384, rng)).points) in FISH:
            yield scene


def write_set(folder: Path, named: Iterable[tuple[str, Example]]) -> Path:
    points = {}
    for name, scene in named:
        points[name] = scene.points.tolist()
        for kind, array in (("images", scene.image[..., ::-1]), ("masks", scene.mask * 255)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(folder / kind / f"{name}.png"), array)
    (folder / "points.json").write_text(json.dumps(points))
    return folder


def write_test_set(folder: Path) -> Path:
    return write_set(folder, ((f"{n:03}", s) for n, s in enumerate(islice(scenes(), SCENES))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_test_set(parser.parse_args().folder)
