"""Calling a function in a process of its own, which may crash without ending ours.

`multiprocessing` would run the caller's main script again, or fork a process that holds CUDA.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from shoalrt.errors import BackendError, ShoalError

Outcome = TypeVar("Outcome")


def isolated(function: Callable[[], Outcome], what: str, timeout_s: float | None = None) -> Outcome:
    """Return what a picklable function returns, or raise the `ShoalError` that it raises.

    Any other end is a `BackendError` that names `what`. The process's output is not shown.
    """
    with tempfile.TemporaryDirectory(prefix="shoalrt-", ignore_cleanup_errors=True) as scratch:
        answer, log = Path(scratch, "answer"), Path(scratch, "log")
        try:
            with log.open("wb") as output:
                status = subprocess.run(
                    [sys.executable, "-P", "-m", __name__, answer],
                    input=pickle.dumps(function),
                    stdout=output,
                    stderr=output,
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                    timeout=timeout_s,
                ).returncode
        except subprocess.TimeoutExpired:
            raise BackendError(f"{what} did not finish within {timeout_s:g} s.") from None
        if status or not answer.exists():
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            last_words = log.read_text("utf-8", "replace").strip().splitlines()[-1:]
            raise BackendError(": ".join([f"{what} crashed ({cause})", *last_words]))
        outcome = pickle.loads(answer.read_bytes())
    if isinstance(outcome, ShoalError):
        raise outcome
    return outcome


def _answer(path: Path) -> None:
    try:
        outcome = pickle.load(sys.stdin.buffer)()
    except ShoalError as error:
        outcome = error
    path.write_bytes(pickle.dumps(outcome))
    os._exit(0)  # the work is done, and a native library may yet crash while it is unloaded


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
