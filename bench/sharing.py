"""Checks that Tenon does not collapse when it has to share its cores.

`python bench/sharing.py [WORKLOAD...]` times each workload alone, and then with a share of the
processors: beside other processes, and under a quota of half. It prints each time over what that
share should give, and fails if one is over the limit.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

LIMIT = 2
PERIOD = 0.1  # seconds, of the quota
OVERSUBSCRIPTION = 4

Work: TypeAlias = Callable[[], object]
Process: TypeAlias = subprocess.Popen[str]


def training_step(wrap: Callable[[Callable[..., None]], Callable[..., None]]) -> Work:
    net = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = tn.optim.SGD(net.parameters(), lr=1e-4)

    def step(x: tn.Tensor, labels: tn.Tensor) -> None:
        optimizer.zero_grad()
        F.cross_entropy(net(x), labels).backward()
        optimizer.step()

    return partial(wrap(step), tn.randn((64, 784)), tn.arange(64) % 10)


def on_square(function: Callable[..., object], size: int, operands: int = 1) -> Work:
    return partial(function, *[tn.randn((size, size)) for _ in range(operands)])


# From microseconds between the threads' meetings, to milliseconds. The last three call OpenBLAS.
WORKLOADS: dict[str, Callable[[], Work]] = {
    "add": partial(on_square, tn.add, 256, 2),
    "eager_step": partial(training_step, lambda step: step),
    "compiled_step": partial(training_step, tn.compile),
    "matmul": partial(on_square, tn.matmul, 1024, 2),
    "solve": partial(on_square, tn.linalg.solve, 700, 2),
    "cholesky": lambda: partial(tn.linalg.cholesky, tn.eye(1000) + 1),
    "eigh": partial(on_square, tn.linalg.eigh, 700),
    "svd": partial(on_square, tn.linalg.svdvals, 700),
}


def serve() -> None:
    """The child: given a name it warms that workload up, and given seconds it times it."""
    for line in sys.stdin:
        if line.strip() in WORKLOADS:
            run = WORKLOADS[line.strip()]()
            run()
            print(tn.get_num_threads(), flush=True)
            continue
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(line):
            run()
            calls += 1
        print(elapsed / calls, flush=True)


@contextlib.contextmanager
def child(threads: int | None = None) -> Iterator[Process]:
    environment = os.environ | ({"TENON_NUM_THREADS": str(threads)} if threads else {})
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, __file__, "--serve"], env=environment, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(processes: list[Process], request: str | float) -> list[float]:
    for process in processes:
        print(request, file=process.stdin, flush=True)
    return [float(process.stdout.readline()) for process in processes if process.stdout]


def make_control_group(cores: float) -> Path | None:
    """A new group within this process's own, with a quota; None if the system allows none."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        quota, period = round(cores * PERIOD * 1e6), round(PERIOD * 1e6)
        files: dict[str, int | str]
        if "cpu" in controllers.split(","):
            mount, files = "cpu", {"cpu.cfs_period_us": period, "cpu.cfs_quota_us": quota}
        elif not controllers:
            mount, files = "", {"cpu.max": f"{quota} {period}"}
        else:
            continue
        group = Path("/sys/fs/cgroup", mount, own.lstrip("/"), f"tenon-sharing-{os.getpid()}")
        if not (group.parent / "cgroup.procs").exists():
            continue
        with contextlib.suppress(OSError):
            group.mkdir()
            try:
                for name, value in files.items():
                    (group / name).write_text(str(value))
                return group
            except OSError:
                group.rmdir()
    return None


@contextlib.contextmanager
def stopped_half_the_time(process: Process) -> Iterator[None]:
    done = threading.Event()

    def throttle() -> None:
        while not done.wait(PERIOD / 2):
            process.send_signal(signal.SIGSTOP)
            time.sleep(PERIOD / 2)
            process.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def side_by_side(count: int) -> Iterator[list[Process]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(child()) for _ in range(count)]


@contextlib.contextmanager
def under_quota(cores: float, threads: int | None = None) -> Iterator[list[Process]]:
    """A child counts its cores when it first computes, which is after it has joined the group."""
    group = make_control_group(cores)
    with contextlib.ExitStack() as stack:
        if group:
            stack.callback(group.rmdir)
        process = stack.enter_context(child(threads))
        if group:
            (group / "cgroup.procs").write_text(str(process.pid))
        else:
            print("No control group can be made, so signals stand in for the quota.")
            stack.enter_context(stopped_half_the_time(process))
        yield [process]


def measure(
    setting: contextlib.AbstractContextManager[list[Process]], names: list[str], seconds: float
) -> tuple[int, list[float]]:
    """The thread count, and the mean time of a call of each workload in the slowest process."""
    with setting as processes:
        rows = [(ask(processes, name)[0], max(ask(processes, seconds))) for name in names]
    return int(rows[0][0]), [each for _, each in rows]


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=1, help="for each time")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
        return None
    names = options.names or list(WORKLOADS)
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    cores, base = measure(side_by_side(1), names, options.seconds)
    print(f"{'':<16}{'threads':>8}", *(f"{name:>13}" for name in names))
    print(f"{'alone, ms':<16}{cores:>8}", *(f"{each * 1e3:>13.3g}" for each in base), flush=True)
    settings = {
        "two processes": (2, side_by_side(2)),
        "four processes": (4, side_by_side(4)),
        "quota": (2, under_quota(cores / 2)),
        "quota, all cores": (2, under_quota(cores / 2, cores)),
        "quota, too many": (2, under_quota(cores / 2, OVERSUBSCRIPTION * cores)),
    }
    failed = []
    for title, (shares, setting) in settings.items():
        threads, times = measure(setting, names, options.seconds)
        factors = [each / (shares * own) for each, own in zip(times, base)]
        print(f"{title:<16}{threads:>8}", *(f"{factor:>12.2f}x" for factor in factors), flush=True)
        failed += [f"{name} ({title})" for name, factor in zip(names, factors) if factor > LIMIT]
    return f"collapsed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
