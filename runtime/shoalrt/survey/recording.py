"""One recording's folder, written as its results arrive."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path

from shoalrt import __version__
from shoalrt.errors import InputError, OutputError
from shoalrt.files import write_atomically, write_json
from shoalrt.frame import Gap
from shoalrt.live.address import live_address
from shoalrt.overlay import jpeg, overlay_size
from shoalrt.picture.clarity import Quality
from shoalrt.pipeline import Pipeline
from shoalrt.report.recording import recording_page
from shoalrt.stream import Event
from shoalrt.survey import store
from shoalrt.survey.frames_csv import FramesCsv
from shoalrt.survey.highlights import Highlights
from shoalrt.survey.job import settings_id
from shoalrt.survey.options import Options
from shoalrt.survey.rows import Row, rounded, row_of
from shoalrt.survey.sinks import OverlayVideo, save_density, save_mask
from shoalrt.survey.store import Summary
from shoalrt.survey.timeline import Timeline

SUMMARY_EVERY_S = 1.0
UNFINISHED = "the analysis did not finish"

Watcher = Callable[[Event, Row], None]


class Recording:
    """Opening one waits for its first result, so a bad source is refused with nothing written."""

    def __init__(self, pipeline: Pipeline, source: str | Path, options: Options) -> None:
        self._pipeline, self._options = pipeline, options
        self._started = time.perf_counter()
        self._address = live_address(source)
        self._source = self._address.name if self._address else str(Path(source).absolute())
        self._note = "SIMULATED" if options.simulated else ""
        self._timeline, self._highlights = Timeline(options.every_s), Highlights()
        self.stream = pipeline.stream(
            source, every_s=options.every_s, start_s=options.start_s, end_s=options.end_s
        )
        if (first := next(self.stream, None)) is None:
            raise InputError(f"{self._source}: gave no frame between the start and the end.")
        self._first = first

    def close(self) -> None:
        self.stream.close()

    def analyse(self, folder: Path, job: str, watchers: Sequence[Watcher]) -> Summary:
        """Write every result and return the summary, which says `partial` until all is done."""
        store.clear(folder)
        self._folder, self._job, self._rows = folder, job, FramesCsv(folder / store.FRAMES)
        try:
            proper_ends = [KeyboardInterrupt] if self._address else []  # live has no other
            with closing(self._rows), suppress(*proper_ends):
                self._follow(watchers)
            return self._finish(None)
        except BaseException as error:
            cause = error.strerror if isinstance(error, OSError) else str(error) or "interrupted"
            stopped = f"{UNFINISHED}: {cause}"
            with suppress(OSError):  # on a full disk, the last summary stands
                write_json(folder / store.SUMMARY, self._summary(stopped))
                self._finish(stopped)
            if isinstance(error, OSError):
                raise OutputError(
                    f"{folder}: {cause}. The results so far are kept and marked partial. "
                    "Free some space or choose another folder."
                ) from error
            raise

    def _follow(self, watchers: Sequence[Watcher]) -> None:
        thresholds = Quality(self._options.uciqe, self._options.uiqm)
        summarised_at = -SUMMARY_EVERY_S
        with ExitStack() as stack:
            sinks = self._sinks(stack)
            for event in chain([self._first], self.stream.events()):
                if (now := time.monotonic()) - summarised_at >= SUMMARY_EVERY_S:
                    with suppress(PermissionError):  # on Windows, a reader has it open
                        write_json(self._folder / store.SUMMARY, self._summary(UNFINISHED))
                    summarised_at = now
                row = row_of(event, thresholds)
                self._rows.write(row)
                if isinstance(event, Gap):
                    self._timeline.add(row, rounded(event.start_s))
                else:
                    self._timeline.add(row)
                    self._highlights.add(event, row)
                for watcher in watchers:
                    watcher(event, row)
                for sink in sinks:
                    sink(event)

    def _sinks(self, stack: ExitStack) -> list[Callable[[Event], None]]:
        options, folder = self._options, self._folder
        sinks: list[Callable[[Event], None]] = []
        if options.overlay:
            size = overlay_size(self._first.frame)
            video = OverlayVideo(folder / store.OVERLAY, size, self._note, enhance=options.enhance)
            sinks.append(stack.enter_context(closing(video)).write)
        if options.masks:
            sinks.append(partial(save_mask, folder / store.MASKS))
        if options.density:
            sinks.append(partial(save_density, folder / store.DENSITY))
        return sinks

    def _finish(self, stopped: str | None) -> Summary:
        """The summary comes last, so that it vouches for the other files."""
        folder, summary, still = self._folder, self._summary(stopped), None
        if (picture := self._highlights.still(self._note)) is not None:
            write_atomically(folder / store.STILL, still := jpeg(picture))
        page = recording_page(summary, self._timeline, still, self._highlights.mean_density())
        write_atomically(folder / store.REPORT, page)
        summary["files"] = [name for name in store.FILES if (folder / name).exists()]
        write_json(folder / store.SUMMARY, summary)
        return summary

    def _summary(self, stopped: str | None) -> Summary:
        pipeline, first, figures = self._pipeline, self._first.frame, self._rows.tally.figures()
        problems = [stopped, *self.stream.damage] if stopped else self.stream.damage
        return {
            "format": store.FORMAT,
            "source": self._source,
            "live": bool(self._address),
            "started_utc": first.utc and first.utc.isoformat(timespec="milliseconds"),
            "status": "partial" if problems else "complete",
            "finished": not stopped,
            "problems": problems,
            "width": first.size[0],
            "height": first.size[1],
            "first_time_s": rounded(first.time_s),
            **figures,
            **self._timeline.medians(),
            "gaps": self._timeline.gaps,
            "fps": round(figures["frames"] / (time.perf_counter() - self._started), 2),
            "backend": pipeline.backend,
            "device": pipeline.sessions[0].device,
            "model": pipeline.name,
            "weights_sha256": [bundle.manifest.weights.sha256 for bundle in pipeline.bundles],
            "shoalrt": __version__,
            "options": asdict(self._options),
            "region": pipeline.region and asdict(pipeline.region),
            "settings": settings_id(pipeline, self._options),
            "job": self._job,
        }
