"""One recording's folder: the rows, the summary and the overlay, written as results arrive."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from shoalrt import __version__
from shoalrt.enhance import VideoEnhancer
from shoalrt.errors import OutputError
from shoalrt.files import new_folder, write_json
from shoalrt.overlay import draw, overlay_size
from shoalrt.pipeline import Pipeline
from shoalrt.resize import resize
from shoalrt.result import Result
from shoalrt.survey.frames_csv import DECIMALS, FramesCsv
from shoalrt.video.writer import VideoWriter

FORMAT = 1
SUMMARY_EVERY_S = 1.0


@dataclass(frozen=True)
class Options:
    every_s: float | None = None
    overlay: bool = False
    enhance: bool = False
    simulated: bool = False


class Recording:
    """Opening one refuses an unusable video before anything is written."""

    def __init__(self, pipeline: Pipeline, source: str, output: Path, options: Options) -> None:
        self._pipeline, self._options = pipeline, options
        self._started = time.perf_counter()
        self._stream = pipeline.stream(source, every_s=options.every_s)
        self._first = next(self._stream)
        self._source = Path(source).absolute()
        self.duration_s = self._stream.duration_s
        try:
            self.folder = new_folder(output, self._source.stem)
            self._rows = FramesCsv(self.folder / "frames.csv")
        except OSError as error:
            self._stream.close()
            raise OutputError(f"{output}: {error.strerror}. Choose another folder.") from error

    def analyse(self, on_result: Callable[[Result], None]) -> dict[str, Any]:
        """Write every result and return the summary, which says `partial` until all is done."""
        try:
            with ExitStack() as stack:
                stack.enter_context(self._stream)
                stack.enter_context(closing(self._rows))
                sinks = [self._rows.write, on_result]
                if self._options.overlay:
                    sinks.append(self._overlay_sink(stack))
                summarised_at = -SUMMARY_EVERY_S
                for result in chain([self._first], self._stream):
                    if (now := time.monotonic()) - summarised_at >= SUMMARY_EVERY_S:
                        with suppress(PermissionError):  # on Windows, a reader has it open
                            self._summarise(["the analysis did not finish"])
                        summarised_at = now
                    for sink in sinks:
                        sink(result)
            return self._summarise([])
        except BaseException as error:
            cause = error.strerror if isinstance(error, OSError) else str(error) or "interrupted"
            with suppress(OSError):  # on a full disk, the last summary stands
                self._summarise([f"the analysis did not finish: {cause}"])
            if isinstance(error, OSError):
                raise OutputError(
                    f"{self.folder}: {cause}. The results so far are kept and marked partial. "
                    "Free some space or choose another folder."
                ) from error
            raise

    def _overlay_sink(self, stack: ExitStack) -> Callable[[Result], None]:
        size = overlay_size(self._first.frame.image)
        writer = stack.enter_context(closing(VideoWriter(self.folder / "overlay.mp4", *size)))
        enhancer = VideoEnhancer() if self._options.enhance else None
        note = "SIMULATED" if self._options.simulated else ""

        def write(result: Result) -> None:
            picture, time_s = resize(result.frame.image, *size), result.frame.time_s
            writer.write(
                draw(enhancer(picture, time_s) if enhancer else picture, result, note), time_s
            )

        return write

    def _summarise(self, problems: list[str]) -> dict[str, Any]:
        pipeline, tally = self._pipeline, self._rows.tally
        problems = problems + self._stream.damage
        height, width = self._first.frame.image.shape[:2]
        summary: dict[str, Any] = {
            "format": FORMAT,
            "source": str(self._source),
            "simulated": self._options.simulated,
            "status": "partial" if problems else "complete",
            "problems": problems,
            "width": width,
            "height": height,
            "every_s": self._options.every_s,
            **{k: v if v is None else round(v, DECIMALS) for k, v in asdict(tally).items()},
            "fps": round(tally.frames / (time.perf_counter() - self._started), 2),
            "backend": pipeline.backend,
            "device": pipeline.sessions[0].device,
            "model": pipeline.name,
            "weights_sha256": [bundle.manifest.weights.sha256 for bundle in pipeline.bundles],
            "shoalrt": __version__,
        }
        write_json(self.folder / "summary.json", summary)
        return summary
