"""The measures of memory and of queued work that several programs take."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def resident_bytes() -> int:
    return _status_bytes("VmRSS")


def peak_bytes() -> int:
    """The most that has been resident since `reset_peak`."""
    return _status_bytes("VmHWM")


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def trim_heap() -> None:
    """Gives the C heap's free pages back, so that using them again counts."""
    ctypes.CDLL(None).malloc_trim(0)


def queued_seconds(run: Callable[[], object], wait: Callable[[], object], calls: int) -> float:
    """The mean time of a call whose work a device does behind the host."""
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - start) / calls
