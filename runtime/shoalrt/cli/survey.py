"""Taking `run` through its files or its live source, and telling the user how it goes."""

import math
import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from uuid import uuid4

import filelock
from tqdm import tqdm

from shoalrt.cli.audience import Audience
from shoalrt.cli.progress import progress_bar
from shoalrt.cli.status import Exit
from shoalrt.errors import InputError
from shoalrt.live.address import Address
from shoalrt.pipeline import Pipeline
from shoalrt.report.index import PAGE, check_names_are_free, write_index
from shoalrt.stream import Event
from shoalrt.survey.discovery import Clip, discover
from shoalrt.survey.job import job_id, settings_id
from shoalrt.survey.options import Options
from shoalrt.survey.recording import Recording
from shoalrt.survey.rows import Row
from shoalrt.survey.store import FRAMES, REPORT, Store, Summary

BAR = "{percentage:3.0f}%|{bar}| [{elapsed}, {remaining} left] {desc}"
LIVE_BAR = "[{elapsed}] {desc}"


class Survey:
    def __init__(
        self, pipeline: Pipeline, output: Path, options: Options, audience: Audience
    ) -> None:
        check_names_are_free(output)
        self._pipeline, self._options, self._audience = pipeline, options, audience
        self._store, self._settings = Store(output), settings_id(pipeline, options)
        self._refused: dict[Path, str] = {}
        self._folders: list[Path] = []
        self._damaged = False

    def files(self, sources: Sequence[str]) -> Exit:
        found = discover(sources)
        for path, message in found.refused.items():
            self._refuse(path, message)
        try:
            self._work_through(found.clips)
        except BaseException:
            with suppress(OSError):
                self._conclude()
            raise
        self._conclude()
        return Exit.FAILED if self._refused else Exit.DAMAGED if self._damaged else Exit.COMPLETE

    def live(self, source: str, address: Address) -> Exit:
        self._audience.warn(f"Connecting to {address.name}. Ctrl-C stops.")
        place = re.sub(r"\W+", "-", address.name).strip("-")
        job, name = uuid4().hex, f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{place}"
        with closing(Recording(self._pipeline, source, self._options)) as recording:
            with (
                self._store.claim(job, name, wait=True) as folder,
                progress_bar("", bar_format=LIVE_BAR) as bar,
            ):

                def show(_: Event, row: Row) -> None:
                    count = row["count_smooth"]
                    text = row["status"] if count is None else f"{count:.0f} fish in view"
                    bar.set_description_str(text, refresh=False)
                    bar.update()

                watchers = self._audience.watchers(address.name, recording.stream)
                summary = recording.analyse(folder, job, [show, *watchers])
            self._tell(address.name, folder, summary)
            self._conclude()
        return Exit.COMPLETE

    def _work_through(self, clips: list[Clip]) -> None:
        """A clip that another run is busy with goes to the back of the queue, to be waited for."""
        queue: deque[tuple[Clip, str, bool]] = deque()
        for clip in clips:
            try:
                job = job_id(clip.path, self._settings)
            except OSError as error:
                self._refuse(clip.path, f"{clip.path}: {error.strerror}.")
                continue
            if not self._skip(clip, job):
                queue.append((clip, job, False))
        if not queue:
            return
        total, done = len(queue), 0
        with progress_bar("", total=sum(c.size for c, *_ in queue) or 1, bar_format=BAR) as bar:
            while queue:
                clip, job, wait = queue.popleft()
                bar.set_description_str(f"{total - len(queue)}/{total} {clip.name}", refresh=False)
                try:
                    self._analyse(clip, job, bar, wait=wait)
                except filelock.Timeout:
                    self._audience.warn(f"{clip.path}: another run is analysing it.")
                    queue.append((clip, job, True))
                    continue
                except InputError as error:
                    self._refuse(clip.path, str(error))
                done += clip.size
                bar.update(done - bar.n)

    def _skip(self, clip: Clip, job: str) -> bool:
        if earlier := self._store.finished(job):
            self._tell(str(clip.path), *earlier, earlier=True)
            self._audience.replay(str(clip.path), earlier[0] / FRAMES)
        return bool(earlier)

    def _analyse(self, clip: Clip, job: str, bar: tqdm, *, wait: bool) -> None:
        with (
            closing(Recording(self._pipeline, clip.path.absolute(), self._options)) as recording,
            self._store.claim(job, clip.name, wait=wait) as folder,
        ):
            if self._skip(clip, job):
                return
            if (folder / FRAMES).exists():
                self._audience.warn(f"{folder}: is incomplete, so it is analysed again.")
            start_s, before = self._options.start_s, bar.n
            end_s = min(recording.stream.duration_s or math.inf, self._options.end_s or math.inf)

            def advance(_: Event, row: Row) -> None:
                share = (row["time_s"] - start_s) / max(end_s - start_s, 1e-3)
                bar.update(before + clip.size * min(max(share, 0), 1) - bar.n)

            watchers = self._audience.watchers(str(clip.path), recording.stream)
            try:
                summary = recording.analyse(folder, job, [advance, *watchers])
            except KeyboardInterrupt:
                self._folders.append(folder)
                self._audience.warn(f"The results so far are in {folder}, marked partial.")
                raise
        self._tell(str(clip.path), folder, summary)

    def _refuse(self, path: Path, message: str) -> None:
        self._refused[path] = message
        self._audience.warn(f"Error: {message}")

    def _tell(self, name: str, folder: Path, summary: Summary, *, earlier: bool = False) -> None:
        self._folders.append(folder)
        self._audience.say(f"{name}: {_describe(summary, earlier)}")
        if problems := summary["problems"]:
            self._damaged = True
            self._audience.warn(
                f"{name}: damaged: {'; '.join(problems)}. The frames that survive were analysed."
            )

    def _conclude(self) -> None:
        if self._folders:
            write_index(self._store, self._settings, self._refused)
        if len(self._folders) == 1 and not self._refused:
            self._audience.say(f"Report: {self._folders[0] / REPORT}")
        elif self._folders:
            counts = f"{len(self._folders)} analysed, {len(self._refused)} refused"
            self._audience.say(f"{counts}. Reports: {self._store.root / PAGE}")


def _describe(summary: Summary, earlier: bool) -> str:
    frames = summary["frames"]
    text = "done already." if earlier else f"{frames} frames at {summary['fps']:.0f} FPS."
    if summary["max_n"] is not None:
        text += (
            f" Fish in view: mean {summary['mean_count']:.1f},"
            f" most {summary['max_n']:.1f} at {summary['max_n_time_s']:.1f} s."
        )
    left_out = [f"{count} {status}" for status, count in summary["frames_unusable"].items()]
    text += f" Frames left out: {', '.join(left_out)}." if left_out else ""
    return text + (f" Gaps: {len(summary['gaps'])}." if summary["gaps"] else "")
