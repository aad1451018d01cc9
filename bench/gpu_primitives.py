"""Times single lookups, scans, sorts, pools and attention on a GPU, in Tenon and in PyTorch.

Usage: gpu_primitives.py [DEVICE]. Each time is the best of three batches of eager calls, in f32.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import tenon as tn
import tenon.nn.functional
from meters import queued_seconds

Case = tuple[str, Callable[[], object]]


def cases(library: Any, device: str) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    functional = library.nn.functional
    scan = torch.cumsum if library is torch else lambda x, axis: tn.cumulative_sum(x, axis=axis)

    def floats(*shape: int) -> Any:
        return library.randn(shape, device=device)

    def indices(size: int, count: int) -> Any:
        return library.asarray(rng.integers(0, size, count), device=device)

    def both_ways(function: Callable[..., Any], *inputs: Any) -> Callable[[], None]:
        for x in inputs:
            x.requires_grad = True
        seed = floats(*function(*inputs).shape)

        def run() -> None:
            for x in inputs:
                x.grad = None
            function(*inputs).backward(seed)

        return run

    square = floats(4096, 4096)
    line = square.reshape((-1,))
    for count, rows, width in [(8192, 50257, 768), (65536, 50257, 768), (65536, 65, 768)]:
        embed = partial(functional.embedding, indices(rows, count))
        yield f"embed {count} of ({rows},{width}), both ways", both_ways(embed, floats(rows, width))
    yield "running sums of the rows of G", partial(scan, square, 1)
    yield "running sums of the columns of G", partial(scan, square, 0)
    yield "running sum of 16M", partial(scan, line, 0)
    yield "argsort the rows of G", partial(library.argsort, square)
    yield "argsort 16M", partial(library.argsort, line)
    yield "top 50 of 50257", partial(library.topk, floats(1, 50257), 50)
    yield "argwhere of G", partial(library.argwhere, square > 0)
    pool = partial(functional.max_pool2d, kernel_size=3, stride=2, padding=1)
    yield "3x3 max pool of (32,64,112,112), both ways", both_ways(pool, floats(32, 64, 112, 112))
    attend = partial(functional.scaled_dot_product_attention, is_causal=True)
    for shape in [(8, 12, 1024, 64), (128, 4, 64, 32)]:
        operands = [floats(*shape) for _ in range(3)]
        yield f"causal attention {shape}, both ways", both_ways(attend, *operands)


def microseconds(run: Callable[[], object], wait: Callable[[], object], calls: int = 10) -> float:
    times = [queued_seconds(run, wait, calls) for _ in range(4)]
    return min(times[1:]) * 1e6


def main() -> None:
    device = sys.argv[1] if len(sys.argv) > 1 else "cuda"
    print("| op | Tenon, µs | PyTorch, µs |\n|---|---|---|")
    for (name, ours), (_, theirs) in zip(cases(tn, device), cases(torch, "cuda"), strict=True):
        first = microseconds(ours, partial(tn.synchronize, device))
        print(f"| {name} | {first:.0f} | {microseconds(theirs, torch.cuda.synchronize):.0f} |")


if __name__ == "__main__":
    main()
