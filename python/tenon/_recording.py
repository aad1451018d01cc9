"""The recording that this thread is making, for the parts of the package that keep state."""

from __future__ import annotations

import math
import operator
import threading
from typing import TYPE_CHECKING, Any

from . import _private
from ._floats import FloatInput, Tape, plain

if TYPE_CHECKING:
    from ._watch import Watcher

# Any value above 0 will do for these, and gives the same program.
_FREE_OPTIONS = ("lr", "weight_decay", "eps")


class Recording:
    def __init__(self, watcher: Watcher, tape: Tape) -> None:
        self.watcher, self.tape = watcher, tape
        self.identity = object()  # which keeps nothing alive
        self.options: dict[tuple[_private.Optimizer, int, str], Any] = {}  # that it has set

    def keep_options(self) -> None:
        """After a failure, when no tensor has been written but the host's copies have been set."""
        for (optimizer, group, name), value in self.options.items():
            optimizer.set_option(group, name, value)


class _Thread(threading.local):
    recording: Recording | None = None


this_thread = _Thread()


def get_option(optimizer: _private.Optimizer, group: int, name: str) -> Any:
    recording = this_thread.recording
    if recording is None:
        return optimizer.option(group, name)
    if (optimizer, group, name) in recording.options:
        return recording.options[optimizer, group, name]
    read = operator.methodcaller("option", group, name)
    return recording.watcher.probe(optimizer, read, f"param_groups[{group}][{name!r}]")


def set_option(optimizer: _private.Optimizer, group: int, name: str, value: Any) -> None:
    """A plan writes the tensor that steps read. The host's copy is set after each replay."""
    recording = this_thread.recording
    if recording is None:
        optimizer.set_option(group, name, value)
        return
    is_own = type(value) is FloatInput and value._tape is recording.tape
    if is_own and name in _FREE_OPTIONS and 0 < value < math.inf:
        optimizer.set_option(group, name, recording.tape.values[value._place])
        _private.feed_option(optimizer, group, name, value._operand())
    else:
        optimizer.set_option(group, name, plain(value))
        value = optimizer.option(group, name)
    recording.options[optimizer, group, name] = value
