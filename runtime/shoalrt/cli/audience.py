"""Who hears of a run as it goes: the terminal, a program on standard output, and the page."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from shoalrt.cli.progress import write_above_bars
from shoalrt.pipeline import Pipeline
from shoalrt.serve.board import Board
from shoalrt.stream import Stream
from shoalrt.survey.frames_csv import read_rows
from shoalrt.survey.recording import Watcher
from shoalrt.survey.rows import Row


class Audience:
    def __init__(
        self, pipeline: Pipeline, *, jsonl: bool = False, listen: tuple[str, int] | None = None
    ) -> None:
        self._jsonl, self._stack = jsonl, ExitStack()
        self._board = Board(pipeline.name, pipeline.backend) if listen else None
        if self._board and listen:
            from shoalrt.serve.server import TOKEN_VARIABLE, serving

            token = os.environ.get(TOKEN_VARIABLE, "").strip()
            url = self._stack.enter_context(serving(self._board, *listen, token))
            self.warn(f"Watch at {url}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def say(self, text: str) -> None:
        """With JSON on standard output, words go to standard error."""
        write_above_bars(text, err=self._jsonl)

    def warn(self, text: str) -> None:
        write_above_bars(text, err=True)

    def watchers(self, source: str, stream: Stream) -> list[Watcher]:
        watchers: list[Watcher] = []
        if self._board:
            self._board.follow(source, stream)
            watchers.append(self._board.show)
        if self._jsonl:
            watchers.append(lambda _, row: _print_row(source, row))
        return watchers

    def replay(self, source: str, table: Path) -> None:
        """A program gets the rows of a recording that is done already, too."""
        for row in read_rows(table) if self._jsonl else ():
            _print_row(source, row)


def _print_row(source: str, row: Row) -> None:
    """Unbuffered, so that a reader that has stalled cannot also hold up the exit."""
    line = json.dumps(row | {"source": source}).encode() + b"\n"
    try:
        while line:
            line = line[os.write(sys.stdout.fileno(), line) :]
    except BrokenPipeError:  # the reader has had enough, as `head` does
        raise KeyboardInterrupt from None
