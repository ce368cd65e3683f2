"""From videos to a folder of pictures and LabelMe files."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from shoalrt.arrays import Floats
from shoalrt.cli.progress import progress_bar
from shoalrt.errors import BundleError, InputError
from shoalrt.files import MAX_NAME, write_atomically, write_json
from shoalrt.overlay import jpeg
from shoalrt.pipeline import Pipeline
from shoalrt.result import Result
from shoalrt.video.file import VideoFile
from shoalrt_export.labelling.selection import MostVaried, appearance
from shoalrt_export.labelling.shapes import shapes_of

CANDIDATES_PER_PICK = 20
MIN_GAP_S = 0.25
LABELME_VERSION = "5.9.1"


@dataclass(frozen=True)
class Draft:
    name: str
    """The video's, then the frame's number, which is how training keeps a video together."""
    jpeg: bytes
    size: tuple[int, int]
    """Width and height."""
    scores: Floats
    density: Floats

    @classmethod
    def of(cls, name: str, result: Result) -> "Draft":
        """Compressed, since hundreds may be held."""
        assert result.scores is not None and result.density is not None
        frame = result.frame
        return cls(name, jpeg(frame.image, 95), frame.size, result.scores, result.density)


def pick_frames(
    pipeline: Pipeline, videos: Sequence[str], count: int
) -> tuple[list[Draft], list[str]]:
    """The most varied frames, and the videos that were damaged. Every video is opened first."""
    if pipeline.outputs != {"mask", "density"}:
        raise BundleError(f"{pipeline.name} does not both segment and count. Add a second --model.")
    total_s = 0.0
    for video in videos:
        with closing(VideoFile(video)) as file:
            total_s += file.duration_s or 0
    every_s = max(MIN_GAP_S, total_s / (CANDIDATES_PER_PICK * count))
    chosen, damaged = MostVaried[Draft](count), []
    with progress_bar("label", total=int(total_s / every_s) or None, unit="frame") as bar:
        for video, name in zip(videos, _distinct_names(videos), strict=True):
            stream = pipeline.stream(video, every_s=every_s)
            for result in stream:
                if result.status == "ok":
                    chosen.offer(
                        Draft.of(f"{name}_{result.frame.index:06}", result), appearance(result)
                    )
                bar.update()
            damaged += [video] if stream.damage else []
    if not chosen.items:
        raise InputError("Every frame is blank or damaged, so there is nothing to label.")
    return chosen.items, damaged


def _distinct_names(videos: Sequence[str]) -> list[str]:
    names = [Path(video).stem[: MAX_NAME - 5].lstrip(".") for video in videos]
    if len({name.casefold() for name in names}) == len(names):
        return names
    return [f"{number}-{name}" for number, name in enumerate(names, 1)]


def write_draft(draft: Draft, classes: Sequence[str], folder: Path) -> None:
    picture = f"{draft.name}.jpg"
    labels: dict[str, object] = {
        "version": LABELME_VERSION,
        "flags": {},
        "shapes": shapes_of(draft.scores, draft.density, draft.size, classes),
        "imagePath": picture,
        "imageData": None,
        "imageHeight": draft.size[1],
        "imageWidth": draft.size[0],
    }
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / picture, draft.jpeg)
    write_json(folder / f"{draft.name}.json", labels)
