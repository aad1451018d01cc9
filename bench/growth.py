"""Checks that ten times the size takes about ten times the time and memory.

`python bench/growth.py [NAME or FAMILY...]` prints both factors for each case, and fails if one is
superlinear. A case is a function that prepares work of size `n` and returns it, ready to run. Each
run has a forked process of its own.
"""

import argparse
import copy
import gc
import multiprocessing
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import meters
import tenon as tn
import tenon.nn.functional as F
from tenon import nn
from tenon.autograd import checkpoint

FACTOR = 10
# Leaving a cache can double the cost of an element. Quadratic work gives a factor near 100.
MOST_TIME, MOST_MEMORY = 25, 15
# Less than this is the noise of the C heap, and counts as this much.
LEAST_BYTES = 2 << 20
MOST_TRIES = 3

Work: TypeAlias = Callable[[], object]
Case: TypeAlias = Callable[[int], Work]

CASES: dict[str, tuple[str, int, Case]] = {}


def case(family: str, size: int) -> Callable[[Case], Case]:
    """Adds a case, with the smaller of its two sizes."""

    def add(function: Case) -> Case:
        CASES[function.__name__] = family, size, function
        return function

    return add


def total(tensors: Iterable[tn.Tensor]) -> Any:
    """Python's `sum`, which makes one addition for each."""
    return sum(tensors)


def vectors(count: int, **options: Any) -> list[tn.Tensor]:
    return [tn.full((4,), 1 + i / count, **options) for i in range(count)]


def variable(*shape: int) -> tn.Tensor:
    return tn.full(shape, 0.5, requires_grad=True)


# Tensor size

TENSOR_OPS: dict[str, Callable[[tn.Tensor], object]] = {
    "pointwise": lambda x: tn.exp(x) + x,
    "transpose": lambda x: x.T.contiguous(),
    "column_sums": lambda x: tn.sum(x, axis=0),
    "running_sum": lambda x: tn.cumulative_sum(x.reshape(-1)),
    "sort": lambda x: tn.sort(x.reshape(-1)),
    "unique": lambda x: tn.unique_counts(tn.floor(x * 1000)),
    "mask": lambda x: x[x > 0],
    "softmax": lambda x: tn.softmax(x, axis=0),
    "product": lambda x: x.T @ x,
    "convolution": lambda x: F.conv2d(x.reshape(1, 4, -1, 16), tn.ones((4, 4, 3, 3))),
    "fft": lambda x: tn.fft.rfft(x.reshape(-1)),
    "gradient": tn.grad(lambda x: tn.sum(tn.tanh(x[1:] * x[:-1]))),
}


def on_rows(op: Callable[[tn.Tensor], object], rows: int) -> Work:
    return partial(op, tn.randn((rows, 64)))


for name, op in TENSOR_OPS.items():
    CASES[name] = "tensor", 16_000, partial(on_rows, op)


# Graph length


def chain(x: tn.Tensor, n: int) -> tn.Tensor:
    for _ in range(n):
        x = tn.sin(x)
    return x


def fill(x: tn.Tensor, n: int) -> tn.Tensor:
    out = tn.zeros((n, 4))
    for i in range(n):
        out[i] = x * i
    return out


@case("graph", 5000)
def backward(n: int) -> Work:
    return lambda: chain(variable(4), n).sum().backward()


@case("graph", 5000)
def freeing(n: int) -> Work:
    return [chain(variable(4), n)].clear


@case("graph", 3000)
def fan_out(n: int) -> Work:
    x = variable(4)
    return lambda: total(tn.sin(x) for _ in range(n)).sum().backward()


@case("graph", 500)
def nested_transforms(n: int) -> Work:
    slope = tn.grad(lambda x: chain(x, n))
    return partial(tn.vmap(lambda x: tn.jvp(tn.grad(slope), (x,), (x,))), tn.ones((4,)))


@case("graph", 2000)
def writes(n: int) -> Work:
    return lambda: fill(variable(4), n).sum().backward()


@case("graph", 2000)
def writes_and_reads(n: int) -> Work:
    def run() -> None:
        states = tn.zeros((n, 4))
        states[0] = variable(4)
        for i in range(1, n):
            states[i] = tn.sin(states[i - 1] + 1)
        states.sum().backward()

    return run


@case("graph", 2000)
def views(n: int) -> Work:
    x = variable(n, 4)
    return lambda: total(x[i] for i in range(n)).sum().backward()


@case("graph", 2000)
def unstack_and_stack(n: int) -> Work:
    x = variable(n, 4)
    return lambda: tn.stack([2 * row for row in tn.unstack(x)]).sum().backward()


@case("graph", 1000)
def views_under_grad(n: int) -> Work:
    return partial(tn.grad(lambda x: total(x[i] for i in range(n)).sum()), tn.ones((n, 4)))


@case("graph", 1000)
def many_variables(n: int) -> Work:
    return partial(tn.grad(lambda xs: total(xs).sum()), vectors(n))


@case("graph", 300)
def checkpoints(n: int) -> Work:
    def run() -> None:
        x = variable(4)
        for _ in range(n):
            x = checkpoint(tn.sin, x)
        x.sum().backward()

    return run


# Parameter count


def layers(n: int) -> nn.Module:
    return nn.Sequential(*(nn.Linear(2, 2) for _ in range(n)))


def with_gradients(n: int) -> nn.Module:
    net = layers(n)
    net(tn.ones((2,))).sum().backward()
    return net


def stepped(n: int) -> tn.optim.Optimizer:
    optimizer = tn.optim.AdamW(with_gradients(n).parameters())
    optimizer.step()
    return optimizer


@case("parameters", 500)
def modules(n: int) -> Work:
    return lambda: list(with_gradients(n).eval().to(tn.float64).named_parameters())


@case("parameters", 500)
def appending(n: int) -> Work:
    def run() -> None:
        blocks = nn.ModuleList()
        for i in range(n):
            blocks.append(nn.Linear(2, 2))[i].eval()

    return run


@case("parameters", 300)
def copying(n: int) -> Work:
    return partial(copy.deepcopy, layers(n))


@case("parameters", 500)
def state_dicts(n: int) -> Work:
    net = layers(n)
    return lambda: net.load_state_dict(net.state_dict())


@case("parameters", 500)
def optimizer_steps(n: int) -> Work:
    net = with_gradients(n)
    return lambda: tn.optim.AdamW(net.parameters()).step()


@case("parameters", 200)
def optimizer_groups(n: int) -> Work:
    groups = [{"params": [p], "lr": 0.1} for p in with_gradients(n).parameters()]

    def run() -> None:
        optimizer = tn.optim.AdamW(groups)
        schedule = tn.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        optimizer.step()
        schedule.step()

    return run


@case("parameters", 300)
def optimizer_state(n: int) -> Work:
    optimizer = stepped(n)
    return lambda: optimizer.load_state_dict(optimizer.state_dict())


@case("parameters", 1000)
def clipping(n: int) -> Work:
    parameters = list(with_gradients(n).parameters())
    return partial(nn.utils.clip_grad_norm_, parameters, 1e-3)


def save_and_load(extension: str, n: int) -> Work:
    state = layers(n).state_dict()

    def run() -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"state.{extension}")
            tn.save(path, state)
            tn.load(path)

    return run


for extension in ("safetensors", "npz"):
    CASES[f"saving_{extension}"] = "parameters", 500, partial(save_and_load, extension)


# Compile time: a recording, its passes and one replay


def compiling(function: Callable[..., Any], *arguments: Any) -> Work:
    def run() -> None:
        compiled = tn.compile(function)
        while not compiled.stats().replays:
            compiled(*arguments)

    return run


@case("compile", 2000)
def long_chain(n: int) -> Work:
    return compiling(chain, tn.ones((4,)), n)


def products(x: tn.Tensor, w: tn.Tensor, n: int) -> tn.Tensor:
    for _ in range(n):
        x = tn.tanh(x @ w)
    return x


@case("compile", 300)
def unrolled_loop(n: int) -> Work:
    gradient = tn.grad(lambda w, x: products(x, w, n).sum())
    return compiling(gradient, tn.eye(16), tn.ones((8, 16)))


@case("compile", 300)
def loop_on_one_thread(n: int) -> Work:
    tn.set_num_threads(1)
    return unrolled_loop(n)


@case("compile", 500)
def wide_graph(n: int) -> Work:
    """Temporaries of many sizes, every other one of which lives long."""

    def function(x: tn.Tensor) -> tn.Tensor:
        pairs = [[tn.cumulative_sum(x[k : k + 1 + i % 200]) for k in (i, n + i)] for i in range(n)]
        early = [tn.sum(first) for first, _ in pairs]
        return tn.stack(early + [tn.sum(second) for _, second in pairs])

    return compiling(function, tn.ones((2 * n + 200,)))


@case("compile", 2000)
def many_arguments(n: int) -> Work:
    return compiling(lambda xs: [tn.sin(x) for x in xs], vectors(n))


@case("compile", 2000)
def arguments_in_one_storage(n: int) -> Work:
    return compiling(lambda xs: total(xs), list(tn.ones((n, 4))))


@case("compile", 1000)
def arguments_from_numpy(n: int) -> Work:
    arrays = [tn.from_dlpack(np.ones(4, np.float32)) for _ in range(n)]
    return compiling(lambda xs: [x.add_(1) for x in xs], arrays)


@case("compile", 1000)
def arguments_with_gradients(n: int) -> Work:
    return compiling(lambda xs: total(xs).sum().backward(), vectors(n, requires_grad=True))


@case("compile", 500)
def many_constants(n: int) -> Work:
    return compiling(lambda x: [x * tn.asarray([1.0, 2, 3, i]) for i in range(n)], tn.ones((4,)))


@case("compile", 1000)
def compiled_writes(n: int) -> Work:
    return compiling(fill, tn.ones((4,)), n)


@case("compile", 500)
def compiled_views(n: int) -> Work:
    return compiling(
        tn.grad(lambda x: total(tn.sin(x[i]) for i in range(n)).sum()), tn.ones((n, 4))
    )


@case("compile", 300)
def many_lookups(n: int) -> Work:
    gradient = tn.grad(lambda table, rows: total(table[rows[i]] for i in range(n)).sum())
    return compiling(gradient, tn.ones((8, 4)), tn.zeros((n, 2), dtype=tn.int64))


@case("compile", 300)
def many_convolutions(n: int) -> Work:
    weights = [tn.ones((16, 16, 1, 1)) / 16 for _ in range(n)]

    def function(x: tn.Tensor) -> tn.Tensor:
        for weight in weights:
            x = F.max_pool2d(F.relu(F.conv2d(x, weight)), 1)
        return x

    return compiling(function, tn.ones((1, 16, 2, 2)))


def differentiating(function: Callable[..., Any]) -> Work:
    def run() -> None:
        compiled, x = tn.compile(function), variable(4)
        for _ in range(2):
            total(compiled(x)).sum().backward()

    return run


@case("compile", 500)
def backward_from_outside(n: int) -> Work:
    return differentiating(lambda x: [chain(x, n)])


@case("compile", 200)
def many_results_with_history(n: int) -> Work:
    return differentiating(lambda x: [x := tn.sin(x) for _ in range(n)])


@case("compile", 100)
def training_step(n: int) -> Work:
    optimizer = tn.optim.AdamW((net := layers(n)).parameters())

    def step(x: tn.Tensor) -> None:
        optimizer.zero_grad()
        net(x).sum().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()

    return compiling(step, tn.ones((8, 2)))


# Measuring


def run_once(name: str, size: int) -> tuple[float, int]:
    """The calling thread's CPU time, which other processes do not add to, and the peak memory."""
    run = CASES[name][2](size)
    gc.disable()
    tn.empty_cache()
    meters.trim_heap()
    meters.reset_peak()
    before, start = meters.resident_bytes(), time.thread_time()
    run()
    return time.thread_time() - start, max(meters.peak_bytes() - before, LEAST_BYTES)


def measure(name: str, size: int) -> tuple[float, int]:
    with multiprocessing.get_context("fork").Pool(1) as process:
        return process.apply(run_once, (name, size))


def check(name: str) -> bool:
    """Prints a case's row. A bad factor is measured again, since noise only adds."""
    family, size, _ = CASES[name]
    small, large = measure(name, size), np.full(2, np.inf)
    for _ in range(MOST_TRIES):
        large = np.minimum(large, measure(name, FACTOR * size))
        time_factor, memory_factor = large / small
        if is_linear := time_factor <= MOST_TIME and memory_factor <= MOST_MEMORY:
            break
    print(
        f"{family:<11}{name:<26}{FACTOR * size:>7}{large[0] * 1e3:>9.1f}{time_factor:>7.1f}x"
        f"{large[1] / 1e6:>8.1f}{memory_factor:>7.1f}x{'' if is_linear else '  SUPERLINEAR'}",
        flush=True,
    )
    return is_linear


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="cases or families; all by default")
    names = parser.parse_args().names
    if unknown := set(names) - set(CASES) - {family for family, _, _ in CASES.values()}:
        parser.error(f"no case or family is called {', '.join(sorted(unknown))}")
    warnings.simplefilter("error", RuntimeWarning)  # such as that a function runs eagerly
    print(f"{'family':<11}{'case':<26}{'size':>7}{'ms':>9}{'growth':>8}{'MB':>8}{'growth':>8}")
    chosen = [name for name, row in CASES.items() if not names or {name, row[0]} & set(names)]
    failed = [name for name in chosen if not check(name)]
    return f"superlinear: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
