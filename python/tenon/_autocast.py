"""Mixed precision."""

from __future__ import annotations

import threading
from contextlib import ContextDecorator

from . import _private
from ._tenon import bfloat16, float32, get_autocast_dtype
from ._typing import DTypeLike


class _Thread(threading.local):
    def __init__(self) -> None:
        self.outer: list[DTypeLike] = []


_thread = _Thread()


class autocast(ContextDecorator):
    """Inside it, this thread's matrix products, convolutions and attention work in `dtype`, which
    is bfloat16 unless it is given, and losses give float32. Weights and their gradients keep their
    own dtype. It holds on every device, whatever `device_type` says."""

    def __init__(
        self, device_type: str = "cpu", dtype: DTypeLike | None = None, enabled: bool = True
    ) -> None:
        _private.device_name(device_type)
        self._dtype = (dtype or bfloat16) if enabled else float32

    def __enter__(self) -> None:
        outer = get_autocast_dtype()
        _private.set_autocast(self._dtype)
        _thread.outer.append(outer)

    def __exit__(self, *exception: object) -> None:
        _private.set_autocast(_thread.outer.pop())
