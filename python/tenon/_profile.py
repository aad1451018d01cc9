"""The profiler."""

from __future__ import annotations

from . import _private
from ._files import Path


class Profile:
    """Times every kernel that any thread runs inside a `with` block, eager or compiled."""

    def __init__(self) -> None:
        self._events: _private.Profile | None = None

    def __enter__(self) -> Profile:
        self._events = _private.Profile()
        return self

    def __exit__(self, *exception: object) -> None:
        self._started().end()

    def _started(self) -> _private.Profile:
        if self._events is None:
            raise RuntimeError("Profile: nothing was timed; use it in a `with` statement")
        return self._events

    def table(self, *, by_shape: bool = False) -> str:
        """A line for each op, or for each shape of each op, the slowest first."""
        return self._started().table(by_shape)

    def save(self, path: Path) -> None:
        """Writes the JSON that Chrome's and Perfetto's trace viewers open."""
        self._started().save(path)
