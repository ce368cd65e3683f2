"""Choosing what runs the models. A backend's own library is imported only when it is chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from shoalrt.errors import BackendError

if TYPE_CHECKING:
    from shoalrt.backends.session import Session
    from shoalrt.bundle import Bundle

BACKENDS = ("cpu",)
"""The best first."""


class Choice(NamedTuple):
    backend: str
    sessions: list[Session]
    passed_over: dict[str, str]


def open_sessions(bundles: Sequence[Bundle], backend: str) -> Choice:
    """One session for each bundle, all on one backend. A named backend never falls back."""
    from shoalrt.backends.onnx_runtime import open_cpu

    if backend not in ("auto", *BACKENDS):
        raise BackendError(f"Unknown backend {backend!r}. Choose auto, {', '.join(BACKENDS)}.")
    return Choice("cpu", [open_cpu(bundle) for bundle in bundles], {})
