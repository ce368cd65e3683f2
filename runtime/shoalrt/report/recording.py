"""report.html: one recording, in one file that needs no network."""

import cv2
import numpy as np

from shoalrt.arrays import Floats
from shoalrt.overlay import jpeg
from shoalrt.picture.clarity import Quality
from shoalrt.report import charts
from shoalrt.report.pages import render
from shoalrt.survey.store import Summary
from shoalrt.survey.timeline import Timeline

MAP_SIDE = 640
FAINTEST_TOP = 0.002
"""Fish per cell. Below it the map stays dark, so that empty water is not stretched into a shoal."""


def recording_page(
    summary: Summary, timeline: Timeline, still: bytes | None, density: Floats | None
) -> bytes:
    options = summary["options"]
    return render(
        "report.html",
        summary=summary,
        timeline=timeline,
        chart=charts.chart,
        gaps=charts.gaps(timeline),
        clarity=charts.clarity(timeline, Quality(options["uciqe"], options["uiqm"])),
        still=still,
        density=None
        if density is None
        else _heat_map(density, summary["width"], summary["height"]),
    )


def _heat_map(density: Floats, width: int, height: int) -> bytes:
    size = [max(round(side * MAP_SIDE / max(width, height)), 1) for side in (width, height)]
    levels = cv2.resize(255 * density / max(density.max(), FAINTEST_TOP), size).astype(np.uint8)
    return jpeg(cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB))
