"""Draws the runtime's demo clip, from formulas alone.

python -m shoalrt_export.simulator.demo_clip runtime/shoalrt/assets/simulated-school.mp4
"""

import math
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from shoalrt.video.writer import VideoWriter
from shoalrt_export.simulator.bodies import procedural_body
from shoalrt_export.simulator.school import Fish, render

WIDTH, HEIGHT, FPS, SECONDS = 1920, 1080, 30, 5
DRAWN = (960, 540)
"""Bodies have no more detail than this size shows."""
SMALL_FILE = {"preset": "medium", "crf": "27", "bf": "0"}


def write_clip(path: Path) -> None:
    rng = np.random.default_rng(7)
    width, height = DRAWN
    depth = np.linspace(0, 1, height)[:, None, None]
    glow = 1 + 0.25 * np.cos(np.linspace(-1.4, 2.2, width))[:, None] * (1 - depth)
    water = (((1 - depth) * (50, 150, 170) + depth * (8, 60, 95)) * glow).astype(np.float32)
    school = [
        Fish(
            body=procedural_body(rng),
            x=rng.uniform(0, 1.7 * width),
            y=rng.uniform(0.08, 0.9) * height,
            length_px=220 / distance,
            heading=rng.normal(0, 0.12),
            clarity=math.exp(-0.45 * (distance - 1)),
            tone=rng.uniform(-0.5, 0.1),
            own_colour=0.6 / distance,
            defocus_px=0.4 * distance,
        )
        for distance in np.linspace(3.2, 1.1, 40).tolist()
    ]
    with closing(VideoWriter(path, WIDTH, HEIGHT, SMALL_FILE)) as writer:
        for time_s in (np.arange(FPS * SECONDS) / FPS).tolist():
            picture, _, _ = render([_swum(fish, time_s) for fish in school], water)
            image = cv2.resize(cv2.convertScaleAbs(picture), (WIDTH, HEIGHT))
            cv2.putText(image, "SIMULATED", (24, 56), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (255,) * 3, 2)
            writer.write(image, time_s)


def _swum(fish: Fish, time_s: float) -> Fish:
    travelled, sway = 0.9 * fish.length_px * time_s, math.sin(5 * time_s + fish.y)
    return replace(
        fish,
        x=fish.x - travelled * math.cos(fish.heading),
        y=fish.y - travelled * math.sin(fish.heading),
        heading=fish.heading + 0.04 * sway,
    )


if __name__ == "__main__":
    write_clip(Path(sys.argv[1]))
