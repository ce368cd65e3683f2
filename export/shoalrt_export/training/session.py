"""A training run at a terminal: its folder, its progress bar and its clean stop."""

import ctypes
import math
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import filelock
import torch

from shoalrt.cli.progress import progress_bar
from shoalrt.errors import InputError, OutputError
from shoalrt_export.training.trainer import Progress, Trainer

BAR = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]{postfix}"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device. Check the driver, or use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def train_in(folder: Path, make_trainer: Callable[[], Trainer]) -> Progress | None:
    """Run to the end. None if it had ended before. Ctrl-C saves the run before it interrupts."""
    _keep_freed_memory()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise OutputError(f"{folder}: another run is training here.") from error
    with lock:
        trainer = make_trainer()
        if trainer.finished():
            return None
        bar = progress_bar(folder.name, total=1, initial=trainer.progress.share, bar_format=BAR)
        with bar, _deferred_interrupts() as interrupts, closing(trainer.run()) as steps:
            for progress in steps:
                bar.set_postfix_str(_describe(progress), refresh=False)
                bar.update(progress.share - bar.n)
                if interrupts:
                    bar.write("Saved. Repeat the command to resume.", sys.stderr)
                    raise KeyboardInterrupt
    return trainer.progress


def _describe(progress: Progress) -> str:
    text = f"{progress.examples} examples, loss {progress.loss:.4g}"
    validated = not math.isnan(progress.validation_loss)
    return f"{text}, validation {progress.validation_loss:.4g}" if validated else text


@contextmanager
def _deferred_interrupts() -> Iterator[list[int]]:
    """Notes the first signal. A second one interrupts at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _keep_freed_memory() -> None:
    """glibc would hand each large tensor back to the system, and fault it in again every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
