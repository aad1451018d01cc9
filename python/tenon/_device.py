"""Choosing where new tensors are made."""

from __future__ import annotations

import threading

from . import _private
from ._tenon import get_default_device, set_default_device


class _Thread(threading.local):
    def __init__(self) -> None:
        self.outer: list[str] = []


_thread = _Thread()


class device(str):
    """A device's full name, such as "cuda:0". Inside `with device(...)`, this thread makes new
    tensors there."""

    __slots__ = ()

    def __new__(cls, type: str, index: int | None = None) -> device:
        return super().__new__(
            cls, _private.device_name(type if index is None else f"{type}:{index}")
        )

    @property
    def type(self) -> str:
        """The name without its number."""
        return self.partition(":")[0]

    def __enter__(self) -> device:
        outer = get_default_device()
        set_default_device(self)
        _thread.outer.append(outer)
        return self

    def __exit__(self, *exception: object) -> None:
        set_default_device(_thread.outer.pop())
