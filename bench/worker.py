"""worker.py ADAPTER DEVICE SECONDS SEED FILE...: times workloads in one library.

It prints a line of JSON for each input file, which is named after its workload. timer.c does the
same for the C API, by the same method. On a GPU it takes turns with others: see turns.py.
"""

from __future__ import annotations

import gc
import json
import statistics
import sys
import time
import timeit
import traceback
from pathlib import Path

import numpy as np

import inputs
import meters
from adapters import ADAPTERS, Adapter, Array, Function, UnavailableError
from gpu_adapters import GPU_ADAPTERS
from report import Kernel, Report
from workloads import FAMILY_OF, make_case

CHECKED_STEPS = 4
DIGEST_SIZE = 1021
# A sample of a short op repeats it for this long, so that reading the clock does not count.
SAMPLE_SECONDS = 1e-3
# On a GPU a sample queues steps for this long, and at least this many, before it waits for them.
QUEUE_SECONDS, LEAST_QUEUED = 0.02, 3
# Long training on one batch would end in subnormal moments, which real training does not have.
MOST_WARM_UP_SAMPLES, MOST_SAMPLES = 100, 500


def digest(arrays: list[np.ndarray]) -> list[float]:
    """The sums of the elements by their place modulo a prime: every element counts."""
    values = np.concatenate([np.ravel(array) for array in arrays])
    if values.dtype.kind == "c":
        values = values.view(values.real.dtype)
    rows = np.pad(values, (0, -values.size % DIGEST_SIZE)).reshape(-1, DIGEST_SIZE)
    return rows.sum(axis=0, dtype=np.float64)[: values.size].tolist()


def samples(
    timer: timeit.Timer | Queue, calls: int, seconds: float, least: int, most: int
) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < least or (len(times) < most and time.perf_counter() < end):
        times.append(timer.timeit(calls) / calls)
    return times


def median_time(
    function: Function, arguments: list[Array], seconds: float, repeat_short_calls: bool
) -> float:
    names = {f"a{place}": value for place, value in enumerate(arguments)}
    timer = timeit.Timer(f"f({', '.join(names)})", globals={"f": function, **names})
    fastest = min(samples(timer, 1, seconds / 4, 1, MOST_WARM_UP_SAMPLES))
    calls = max(1, int(SAMPLE_SECONDS / fastest)) if repeat_short_calls else 1
    return statistics.median(samples(timer, calls, seconds, 3, MOST_SAMPLES))


def measure(lib: Adapter, path: Path, seconds: float, seed: int | None) -> Report:
    case, training = make_case(path.stem, seed), FAMILY_OF[path.stem] == "train"
    function = case.build(lib)
    gc.collect()
    lib.empty_cache()
    meters.trim_heap()
    before = meters.resident_bytes()
    arguments, parameters = inputs.read(path, case, lib.from_numpy)
    meters.reset_peak()
    if training:
        function = lib.training_step(function, parameters)
    else:
        function = lib.function(function)
        arguments = [parameters, *arguments] if parameters else arguments

    start = time.perf_counter()
    result = function(*arguments)
    first = time.perf_counter() - start
    results = (
        [result, *(function(*arguments) for _ in range(CHECKED_STEPS - 1))] if training else []
    )
    del result
    median = median_time(function, arguments, seconds, repeat_short_calls=not training)
    peak = meters.peak_bytes() - before
    if not training:
        result = function(*arguments)
        results = [result[key] for key in sorted(result)] if isinstance(result, dict) else [result]
    arrays = [lib.to_numpy(result) for result in results]
    return {
        "seconds": median,
        "first": first,
        "peak": peak,
        "bytes": sum(array.nbytes for array in arrays),
        "digest": digest(arrays),
    }


class Queue:
    """Like timeit.Timer, for steps that a device runs behind the host."""

    def __init__(self, lib: Adapter, step: Function, batch: list[Array]) -> None:
        self.lib, self.step, self.batch = lib, step, batch

    def timeit(self, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.step(*self.batch)
        self.lib.synchronize()
        return time.perf_counter() - start


def measure_on_gpu(lib: Adapter, path: Path, seconds: float, seed: int | None) -> Report:
    case = make_case(path.stem, seed, lib.device)
    batch, parameters = inputs.read(path, case, lib.from_numpy)
    step = lib.training_step(case.build(lib), parameters)
    start = time.perf_counter()
    losses = [lib.to_numpy(step(*batch))]
    first = time.perf_counter() - start
    losses += [lib.to_numpy(step(*batch)) for _ in range(CHECKED_STEPS - 1)]
    lib.synchronize()
    print("ready", flush=True)
    with_kernels = sys.stdin.readline().strip() == "kernels"

    queue = Queue(lib, step, batch)
    fastest = min(samples(queue, LEAST_QUEUED, seconds / 4, 1, MOST_WARM_UP_SAMPLES))
    calls = max(LEAST_QUEUED, int(QUEUE_SECONDS / fastest))
    median = statistics.median(samples(queue, calls, seconds, 3, MOST_SAMPLES))
    report = {"seconds": median, "first": first, "peak": lib.peak(), "digest": digest(losses)}
    return report | ({"kernels": kernel_times(queue)} if with_kernels else {})


def kernel_times(queue: Queue) -> list[Kernel]:
    """Each CUDA kernel's name, runs and seconds in a step. PyTorch sees every library's."""
    from torch import profiler

    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        queue.timeit(LEAST_QUEUED)
    return [
        (kernel.key, kernel.count / LEAST_QUEUED, kernel.device_time_total / LEAST_QUEUED / 1e6)
        for kernel in profile.key_averages()
        if kernel.device_type.name == "CUDA"
    ]


def main(adapter: str, device: str, seconds: str, seed: str, *files: str) -> None:
    on_gpu = device != "cpu"
    lib = GPU_ADAPTERS[adapter](device) if on_gpu else ADAPTERS[adapter]()
    for path in map(Path, files):
        try:
            method = measure_on_gpu if on_gpu else measure
            report = method(lib, path, float(seconds), json.loads(seed))
        except UnavailableError as error:
            report = {"unavailable": str(error)}
        except Exception as error:
            traceback.print_exc(limit=-3)
            report = {"failed": f"{type(error).__name__}: {error}".splitlines()[0]}
        print(json.dumps({"workload": path.stem, "version": lib.version, **report}), flush=True)
    if on_gpu:
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
