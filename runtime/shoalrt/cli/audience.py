"""Who hears of a run as it goes: the terminal, a program on standard output, and the page."""

import json
import os
import sys
from contextlib import ExitStack
from typing import Self

from tqdm import tqdm

from shoalrt.pipeline import Pipeline
from shoalrt.serve.board import Board
from shoalrt.stream import Event, Stream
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
        file = sys.stderr if self._jsonl else sys.stdout
        tqdm.write(text, file)
        file.flush()

    def warn(self, text: str) -> None:
        tqdm.write(text, sys.stderr)

    def watchers(self, source: str, stream: Stream) -> list[Watcher]:
        watchers: list[Watcher] = []
        if self._board:
            self._board.follow(source, stream)
            watchers.append(self._board.show)
        if self._jsonl:

            def print_line(_: Event, row: Row) -> None:
                _write(json.dumps(row | {"source": source}).encode() + b"\n")

            watchers.append(print_line)
        return watchers


def _write(line: bytes) -> None:
    """Unbuffered, so that a reader that has stalled cannot also hold up the exit."""
    try:
        while line:
            line = line[os.write(sys.stdout.fileno(), line) :]
    except BrokenPipeError:  # the reader has had enough, as `head` does
        raise KeyboardInterrupt from None
