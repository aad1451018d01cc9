"""Times data-parallel training on one rank and on several, each with one thread and one batch.

    PYTHONPATH=build/release/python python bench/scaling.py [--ranks 2] [--steps 6] [WORKLOAD...]

It starts the ranks with mpirun. PyTorch's use DistributedDataParallel on Gloo.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np

from adapters import Array, Function, Parameters, Tenon, Torch
from workloads import make_case

LIBRARIES = ["tenon-compiled", "tenon-eager", "torch-eager", "torch-compiled"]
CHECKED_STEPS = 4
ROUNDS = 10


def replicated(
    nn: Any, wrap: Function, loss_of: Function, values: Parameters
) -> tuple[Function, Parameters]:
    """The loss as a module inside `wrap`, and its parameters."""

    class Loss(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.named = {name: nn.Parameter(value) for name, value in values.items()}
            for place, parameter in enumerate(self.named.values()):
                self.register_parameter(f"p{place}", parameter)

        def forward(self, *batch: Array) -> Array:
            return loss_of(self.named, *batch)

    module = Loss()
    return wrap(module), module.named


class TenonRanks:
    def __init__(self, compiled: bool, _folder: str) -> None:
        self.lib = Tenon(compiled)
        self.dist = self.lib.distributed
        self.dist.init()
        self.lib.set_num_threads(1)
        self.rank, self.barrier = self.dist.rank(), self.dist.barrier
        self.bytes_sent = self.dist.bytes_sent

    def training_step(self, loss_of: Function, values: Parameters, together: bool) -> Function:
        wrap = self.dist.DistributedDataParallel if together else lambda module: module
        net, parameters = replicated(self.lib.nn, wrap, loss_of, values)
        return self.lib.training_step(lambda _, *batch: net(*batch), parameters)


class TorchRanks:
    def __init__(self, compiled: bool, folder: str) -> None:
        self.lib = Torch(compiled)
        self.torch = torch = self.lib.torch
        torch.set_num_threads(1)
        self.rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{key}"]) for key in ("RANK", "SIZE"))
        torch.distributed.init_process_group(
            "gloo", f"file://{folder}/store", rank=self.rank, world_size=ranks
        )
        self.barrier = torch.distributed.barrier
        self.bytes_sent = lambda: 0

    def training_step(self, loss_of: Function, values: Parameters, together: bool) -> Function:
        def wrap(module: Any) -> Function:
            if together:
                module = self.torch.nn.parallel.DistributedDataParallel(
                    module, gradient_as_bucket_view=True
                )
            return self.lib.function(module)

        net, parameters = replicated(self.torch.nn, wrap, loss_of, values)
        return super(Torch, self.lib).training_step(lambda _, *batch: net(*batch), parameters)


def times_of(step: Function, batch: list[Array], count: int) -> list[float]:
    ends = [time.perf_counter()]
    for _ in range(count):
        step(*batch)
        ends.append(time.perf_counter())
    return np.diff(ends).tolist()


def measure(ranks: TenonRanks | TorchRanks, name: str, steps: int) -> None:
    """Three ways take turns: all ranks apart, which shows what the host allows; all together; and
    the first alone, while the others sleep."""
    case, lib = make_case(name, None), ranks.lib

    def make_step(together: bool) -> Function:
        rng = np.random.default_rng(0)
        values = {key: lib.from_numpy(value.draw(rng)) for key, value in case.parameters.items()}
        return ranks.training_step(case.build(lib), values, together)

    rng = np.random.default_rng(1 + ranks.rank)
    batch = [lib.from_numpy(value.draw(rng)) for value in case.inputs]
    alone, together = make_step(False), make_step(True)
    losses = [float(together(*batch)) for _ in range(CHECKED_STEPS)]
    times_of(alone, batch, CHECKED_STEPS)
    times: dict[str, list[float]] = {"alone": [], "apart": [], "together": []}
    before = ranks.bytes_sent()
    for _ in range(ROUNDS):
        times["apart"] += times_of(alone, batch, steps)
        ranks.barrier()
        times["together"] += times_of(together, batch, steps)
        if ranks.rank == 0:
            times["alone"] += times_of(alone, batch, steps)
        else:
            time.sleep(sum(times["together"][-steps:]))
        ranks.barrier()
    sent = (ranks.bytes_sent() - before) / (ROUNDS * steps)
    if ranks.rank == 0:
        medians = {key: statistics.median(values) for key, values in times.items()}
        print(json.dumps({"name": name, "loss": losses[-1], "sent": sent, **medians}), flush=True)


def report(library: str, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        launcher = ["mpirun", "-n", str(options.ranks), "--bind-to", options.bind_to]
        worker = [__file__, "--folder", folder, "--steps", str(options.steps), "--only", library]
        output = subprocess.check_output([*launcher, sys.executable, *worker, *options.workloads])
    for row in map(json.loads, output.splitlines()):
        alone, apart, together = (1e3 * row[key] for key in ("alone", "apart", "together"))
        print(
            f"{row['name']:8} {library:15} {alone:8.2f} {apart:8.2f} {together:8.2f} "
            f"{options.ranks * alone / together:7.2f}x {row['sent'] / 1e6:8.2f} {row['loss']:9.5f}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=["cnn", "chargpt"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=6, help=f"in each of {ROUNDS} rounds")
    parser.add_argument("--only", action="append", choices=LIBRARIES)
    parser.add_argument("--bind-to", default="none", help="for mpirun")
    parser.add_argument("--folder", help=argparse.SUPPRESS)  # given to the ranks
    options = parser.parse_args()
    if options.folder:
        library, mode = options.only[0].split("-")
        ranks = (TenonRanks if library == "tenon" else TorchRanks)(
            mode == "compiled", options.folder
        )
        for name in options.workloads:
            measure(ranks, name, options.steps)
        return
    print(" " * 25 + "alone ms    apart together speed-up  MB sent  4th loss")
    for library in options.only or LIBRARIES:
        report(library, options)


if __name__ == "__main__":
    main()
