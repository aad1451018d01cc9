"""worker.py LIBRARY BUILD MEMORY: times lines of Python in one library, as processes.py asks.

MEMORY is the descriptor of the file that holds the operands.
"""

import ctypes
import gc
import importlib.util
import mmap
import os
import pickle
import re
import signal
import statistics
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from math import inf, prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

# A sample repeats a short call for this long, so that reading the clock does not count.
SAMPLE_SECONDS = 1e-4
SLOW_SECONDS = 0.015  # a call that takes this long gets one sample, after its warm-up
PROBES = 19
PR_SET_PDEATHSIG = 1
SEED_PATTERN = 1 + np.cos(np.arange(1021, dtype=np.float32) ** 2) / 2

Digest: TypeAlias = list[float]  # of one result: see `digest`
Timer: TypeAlias = Callable[[int], float]  # from a number of calls to their seconds


class NotInC(Exception):
    """The line calls no public C function: it gives back its argument, or only Python has it."""


class NumPy:
    xp: Any

    def __init__(self) -> None:
        self.xp, self.permute = np, np.transpose
        self.names = {"np": np, "rng": np.random.default_rng(0)}

    def own(self, array: np.ndarray, dtype: Any) -> Any:
        """A dense copy in memory from the library's allocator."""
        return array.astype(getattr(np, dtype) if isinstance(dtype, str) else dtype)

    def timer(self, line: str, names: dict[str, Any]) -> Timer:
        """Functions and operands are local variables, so that no library pays for a look-up."""
        names = self.names | {"inf": inf} | names
        for path in set(re.findall(r"(?<![\w.])(?:np|tn|torch|F)(?:\.\w+)+", line)):
            names[path.replace(".", "_")] = eval(path, self.names)
            line = re.sub(rf"(?<![\w.]){re.escape(path)}(?![\w.])", path.replace(".", "_"), line)
        setup = "; ".join(f"{name} = names[{name!r}]" for name in names if name in line)
        return timeit.Timer(line, setup or "pass", globals={"names": names}).timeit

    def probe(self, x: Any, places: np.ndarray) -> list[complex]:
        x = np.asarray(x)
        return (x[np.unravel_index(places, x.shape)] if x.ndim else x[None]).tolist()


class Torch(NumPy):
    def __init__(self) -> None:
        import torch

        self.xp, self.permute, self.copy = torch, torch.permute, torch.clone
        self.names = {"torch": torch, "F": torch.nn.functional}
        self.grad = "torch.autograd.grad"

    def own(self, array: np.ndarray, dtype: Any) -> Any:
        dtype = getattr(self.xp, dtype) if isinstance(dtype, str) else dtype
        return self.xp.from_numpy(array).to(dtype, copy=True)

    def probe(self, x: Any, places: np.ndarray) -> list[complex]:
        x = self.xp.asarray(x) if isinstance(x, bool) else x.detach()
        if not x.ndim:
            return [x.item()]
        return x[tuple(map(self.xp.asarray, np.unravel_index(places, x.shape)))].tolist()


class Tenon(Torch):
    def __init__(self) -> None:
        import tenon as tn
        import tenon.nn.functional as F

        self.xp, self.permute, self.copy = tn, tn.permute_dims, tn.copy
        self.names = {"tn": tn, "F": F}
        self.grad = "tn.autograd.grad"

    def own(self, array: np.ndarray, dtype: Any) -> Any:
        dtype = getattr(self.xp, dtype) if isinstance(dtype, str) else dtype
        return self.xp.astype(self.xp.asarray(array), dtype, copy=True)


class TenonFromC(Tenon):
    """A build of the binding that repeats and times the public C functions it calls: loops.h."""

    def __init__(self) -> None:
        path = Path(sys.argv[2], "bench/sweep/_tenon.so").resolve()
        spec: Any = importlib.util.find_spec("tenon")
        spec.submodule_search_locations.insert(0, str(path.parent))
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        super().__init__()
        binding = ctypes.CDLL(str(path))
        self.repeats = ctypes.c_int64.in_dll(binding, "sweep_repeats")
        self.seconds = ctypes.c_double.in_dll(binding, "sweep_seconds")

    def timer(self, line: str, names: dict[str, Any]) -> Timer:
        from_python = super().timer(line, names)

        def from_c(calls: int) -> float:
            self.repeats.value, self.seconds.value = calls, 0
            try:
                from_python(1)
            finally:
                self.repeats.value = 0
            if not self.seconds.value:
                raise NotInC
            return self.seconds.value

        return from_c


LIBRARIES = {"numpy": NumPy, "torch": Torch, "py": Tenon, "c": TenonFromC}


def operand(lib: NumPy, memory: mmap.mmap, stored: dict[str, Any]) -> Any:
    block = np.ndarray(stored["block"], stored["carrier"], memory, stored["offset"])
    x = lib.own(block, stored["dtype"])
    if block.ndim:
        x = lib.permute(x, stored["axes"]) if stored["axes"] != tuple(range(x.ndim)) else x
        x = x[stored["window"]] if any(item.step > 1 for item in stored["window"]) else x
    return x if tuple(x.shape) == stored["shape"] else lib.xp.broadcast_to(x, stored["shape"])


def digest(lib: NumPy, results: list[Any], unordered: bool) -> list[Digest]:
    """Of each result, the number of elements and some of them, spread by the golden ratio."""
    digests = []
    for result in results:
        size = prod(getattr(result, "shape", ()))
        spread = (np.arange(PROBES) * 0.6180339887 % 1 * size).astype(np.int64)
        places = np.arange(size) if size <= PROBES or unordered else spread
        values = np.array(lib.probe(result, places) if size else [], complex)
        values = np.sort(np.abs(values))[spread] if unordered else values
        parts = [*values.real, *(values.imag if values.imag.any() else ())]
        digests.append([size, *(float(f"{part:.5g}") for part in parts)])
    return digests


class Job:
    """A case in one library. `forward` and `backward` prepare a timer, and give a digest."""

    def __init__(self, lib: Any, memory: mmap.mmap, order: dict[str, Any]) -> None:
        self.lib, self.memory, self.order = lib, memory, order
        self.timers: dict[str, Timer] = {}

    def operands(self) -> dict[str, Any]:
        stored = enumerate(self.order["operands"])
        return {f"a{place}": operand(self.lib, self.memory, x) for place, x in stored}

    def evaluate(self, names: dict[str, Any]) -> list[Any]:
        order, names = self.order, self.lib.names | {"inf": inf} | names
        if order["writes"]:
            exec(order["line"], names)
            return [names["a0"]]
        result = eval(order["line"], names)
        results = list(result) if isinstance(result, tuple | list) else [result]
        return results if order["deciding"] is None else [results[order["deciding"]]]

    def forward(self) -> list[Digest]:
        self.names = self.operands()
        results = self.evaluate(self.names)
        self.timers["forward"] = self.lib.timer(self.order["line"], self.names)
        return digest(self.lib, results, self.order["unordered"])

    def backward(self) -> list[Digest] | None:
        lib, order = self.lib, self.order
        names = self.operands() if order["writes"] else dict(self.names)
        leaves = {f"a{i}": names[f"a{i}"].detach().requires_grad_() for i in order["leaves"]}
        names |= leaves
        if order["writes"]:
            names["a0"] = lib.copy(names["a0"])
        results = [y for y in self.evaluate(names) if getattr(y, "requires_grad", False)]
        if not results:
            return None
        pattern = SEED_PATTERN[:1] if order["unordered"] else SEED_PATTERN
        seeds = [lib.own(np.resize(pattern, tuple(y.shape)), y.dtype) for y in results]
        names = {"ys": results, "xs": list(leaves.values()), "seeds": seeds}
        line = f"{lib.grad}(ys, xs, seeds, retain_graph=True, allow_unused=True)"
        gradients = eval(line, lib.names | names)
        self.timers["backward"] = lib.timer(line, names)
        zeros = ([prod(x.shape)] for x in leaves.values())
        return [z if g is None else digest(lib, [g], False)[0] for g, z in zip(gradients, zeros)]

    def median_time(self, direction: str, seconds: float) -> float:
        timer = self.timers[direction]
        once = timer(1)
        if once > SLOW_SECONDS:
            return once
        calls = max(
            1, int(SAMPLE_SECONDS / (min(once, timer(1)) if once < SAMPLE_SECONDS else once))
        )
        times, end = [once] * (calls == 1), time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < end:
            times.append(timer(calls) / calls)
        return statistics.median(times)

    def first_time(self, direction: str, seconds: float | None) -> dict[str, Any]:
        found = getattr(self, direction)()
        if found is None or seconds is None:
            return {"digest": found}
        return {"digest": found, "seconds": self.median_time(direction, seconds)}


def main(library: str, _build: str, descriptor: str) -> None:
    # A stopped process would not notice that its pipe has closed.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    lib, memory = LIBRARIES[library](), mmap.mmap(int(descriptor), 0)
    gc.freeze()
    reply: dict[str, Any] = {}
    while True:
        pickle.dump(reply, replies)
        replies.flush()
        order, direction, seconds = pickle.load(sys.stdin.buffer)
        if order:
            job = Job(lib, memory, order)
        try:
            if direction in job.timers:
                reply = {"seconds": job.median_time(direction, seconds)}
            else:
                reply = job.first_time(direction, seconds)
        except NotInC:
            reply = {}
        except Exception as error:
            reply = {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:160]}


if __name__ == "__main__":
    main(*sys.argv[1:])
