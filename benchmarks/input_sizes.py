"""How small a fish the model counts, and what other input sizes do to its errors. In PyTorch.

python -m benchmarks.input_sizes SET...
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.simulator.bodies import procedural_body
from shoalrt_export.simulator.school import Fish, render
from shoalrt_export.simulator.water import open_water
from shoalrt_export.training.comparison import measure
from shoalrt_export.training.start import adapted

LENGTHS_PX = (6, 8, 12, 16, 24, 48)
SIZES = ((512, 288), (640, 384), (768, 448), (1024, 576))
SCENES = 10


def counted_share(model: Checkpoint, length_px: float) -> float:
    """Of simulated dark fish, well apart in open water."""
    rng, found, drawn = np.random.default_rng(0), 0.0, 0
    width, height = model.network.config.width, model.network.config.height
    for _ in range(SCENES):
        places = [(x, y) for x in range(64, width, 128) for y in range(48, height, 96)]
        school = [
            Fish(
                procedural_body(rng), *rng.normal(at, 10), length_px, rng.normal(0, 0.3), tone=-0.5
            )
            for at in places
        ]
        picture = cv2.convertScaleAbs(render(school, open_water(width, height, rng))[0])
        found, drawn = found + model.predict(picture)["density"].sum(), drawn + len(school)
    return found / drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--model", default="edge")
    given = parser.parse_args()
    model = Checkpoint.load(given.model)
    for length_px in LENGTHS_PX:
        print(f"{length_px} px long: {counted_share(model, length_px):.0%} counted")
    sets = {path.name: read_dataset([path]).samples for path in given.sets}
    for width, height in SIZES:
        sized = adapted(model, replace(model.network.config, width=width, height=height), print)
        errors = (f"{name} {measure(sized, samples)['mae']:.2f}" for name, samples in sets.items())
        print(f"{width}x{height}: MAE", *errors, flush=True)


if __name__ == "__main__":
    main()
