"""Times Tenon beside its peers, each in its own process. docs/performance.md has the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby, product
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import inputs
import report
import turns
from report import Machine, Report
from workloads import FAMILIES, FAMILY_OF, GPU_STEPS, Case, make_case

HERE = Path(__file__).resolve().parent

Pair: TypeAlias = tuple[str, str]  # a library and a workload


@dataclass(frozen=True)
class Library:
    mode: str  # an adapter, or for the C program "eager" or "compiled"
    home: str  # "python" or "c" for Tenon; for a peer, its name in scripts/peer-python
    skips: tuple[str, ...] = ()  # families


COMPILER_SKIPS = ("tiny", "transforms", "layers")
TENON = {
    "py": Library("tenon", "python"),
    "py-compiled": Library("tenon-compiled", "python", ("tiny", "layers")),
    "c": Library("eager", "c", ("layers",)),
    "c-compiled": Library("compiled", "c", ("tiny", "layers")),
}
PEERS = {
    "torch": Library("torch", "torch"),
    "torch-compiled": Library("torch-compiled", "torch", COMPILER_SKIPS),
    "torch-openblas": Library("torch", "torch-openblas"),
    "torch-openblas-compiled": Library("torch-compiled", "torch-openblas", COMPILER_SKIPS),
    "jax": Library("jax", "jax", ("tiny", "layers")),
    "numpy": Library("numpy", "jax", ("train", "transforms", "layers")),
}
LIBRARIES = TENON | PEERS
CUDA_PEERS = ["torch", "torch-compiled", "jax"]


def parse_arguments() -> argparse.Namespace:
    def some_of(choices: Collection[str]) -> dict[str, Any]:
        def names(text: str) -> list[str]:
            chosen = [] if text == "none" else text.split(",")
            if unknown := set(chosen) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not among the choices")
            return chosen

        return {"type": names, "help": f"none, or some of {','.join(choices)} (default: all)"}

    listing = "\n".join(f"  {family}: {' '.join(cases)}" for family, cases in FAMILIES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"families and their workloads:\n{listing}\n\n"
        "`sweep`, `growth` and `sharing` each have a --help of their own.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads or families (default: all)")
    add("--seed", type=int, help="redraw every size within 40%% from this seed")
    add("--seconds", type=float, help="how long to sample each time (default: 1; on a GPU 0.4)")
    add("--threads", type=int, help="for every library (default: as many as Tenon would use)")
    add("--peers", **some_of(PEERS))
    add("--tenon", default=list(TENON), **some_of(TENON))
    add("--peer-python", metavar="PATH", help="an interpreter for all peers: install nothing")
    add("--reuse", action="store_true", help="take peers' timings from earlier runs, where saved")
    add("--saved", type=Path, metavar="FILE", help="of those timings (default: BUILD/peers.json)")
    add("--build", type=Path, default=Path("build/release"), help="Tenon's build folder")
    add = parser.add_argument_group("on a GPU").add_argument
    add("--device", default="cpu", help="such as cuda or opencl:1, for the steps at GPU sizes")
    add("--at-once", type=int, default=24, metavar="N", help="processes on the GPU (default: 24)")
    add("--patience", type=float, default=240, metavar="S", help="for a warm-up (default: 240)")
    add("--kernels", action="store_true", help="list each step's CUDA kernels; needs PyTorch")
    options = parser.parse_args()
    if unknown := set(options.names) - {*FAMILIES, *FAMILY_OF}:
        parser.error(f"no workload or family is called {', '.join(unknown)}; --help lists them")
    if options.device != "cpu":
        settle_for_gpu(parser, options)
    if options.seconds is None:
        options.seconds = 1 if options.device == "cpu" else 0.4
    if options.peers is None:
        # One interpreter has one build of PyTorch.
        options.peers = [name for name in PEERS if not (options.peer_python and "blas" in name)]
    options.saved = options.saved or options.build / "peers.json"
    return options


def settle_for_gpu(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    peers = CUDA_PEERS if options.device.startswith("cuda") else []
    if options.peers is None:
        options.peers = peers
    if absent := {*options.names, *options.peers} - {"train", *GPU_STEPS, *peers}:
        parser.error(f"{', '.join(sorted(absent))} cannot run on {options.device}")
    if options.at_once < 1:
        parser.error("--at-once must be at least 1")
    options.names = [name for name in GPU_STEPS if name in options.names] or list(GPU_STEPS)
    options.peer_python = options.peer_python or sys.executable


def batches(names: list[str]) -> Iterator[list[str]]:
    """The workloads that share a process: a family, but for a training step, which is alone."""
    for family, cases in FAMILIES.items():
        chosen = [name for name in cases if not names or name in names or family in names]
        if family == "train":
            yield from ([name] for name in chosen)
        elif chosen:
            yield chosen


@cache
def installed_python(home: str) -> str | None:
    command = [str(HERE.parent / "scripts/peer-python"), home]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else None


class Run:
    """What runs on a CPU and on a GPU share."""

    machine: Machine
    batches: Iterable[list[str]]

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.saved = json.loads(options.saved.read_text()) if options.saved.exists() else {}
        self.environment = dict(os.environ)

    def launch(self, pairs: list[Pair]) -> dict[Pair, Report]:
        """The report for each pair."""
        raise NotImplementedError

    def case(self, workload: str) -> Case:
        return make_case(workload, self.options.seed, self.options.device)

    def input_file(self, workload: str) -> Path:
        path = self.scratch / f"{workload}.safetensors"
        if not path.exists():
            case = self.case(workload)
            inputs.write(path, case, {"workload": workload, **case.settings})
        return path

    def command(self, library: Library, workloads: list[str]) -> turns.Command | None:
        """The arguments and environment of a process; None if its library is not installed."""
        options, environment = self.options, dict(self.environment)
        common = [library.mode, options.device, str(options.seconds)]
        worker = [HERE / "worker.py", *common, json.dumps(options.seed)]
        if library.home == "c":
            command = [options.build / "bench/timer", *common]
        elif library.home == "python":
            command = [sys.executable, *worker]
            environment["PYTHONPATH"] = str(options.build.resolve() / "python")
        elif python := options.peer_python or installed_python(library.home):
            command = [python, *worker]
            # A first call includes compiling, so no earlier run's kernels may be found.
            environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.scratch / f"{library.home}-kernels")
        else:
            return None
        return [*command, *map(self.input_file, workloads)], environment

    def key(self, peer: str, workload: str) -> str:
        shapes = [value.shape for _, value in inputs.in_file_order(self.case(workload))]
        return f"{peer} {workload} {self.machine.get('gpu') or self.machine['threads']} {shapes}"

    def peers(self, pairs: list[Pair]) -> dict[Pair, Report]:
        """As `launch`, for peers, whose reports may come from earlier runs."""
        known = [pair for pair in pairs if self.options.reuse and self.key(*pair) in self.saved]
        fresh = self.launch([pair for pair in pairs if pair not in known])
        if timed := {self.key(*pair): entry for pair, entry in fresh.items() if "seconds" in entry}:
            self.saved |= timed
            self.options.saved.write_text(json.dumps(self.saved))
        return {pair: self.saved[self.key(*pair)] | {"reused": True} for pair in known} | fresh

    def rows(self, workloads: list[str]) -> Iterator[report.Row]:
        family = FAMILY_OF[workloads[0]]
        peers = [name for name in self.options.peers if family not in PEERS[name].skips]
        ours = [name for name in self.options.tenon if family not in TENON[name].skips]
        reports = self.peers(list(product(peers, workloads)))
        reports |= self.launch(list(product(ours, workloads)))
        for workload in workloads:
            (self.scratch / f"{workload}.safetensors").unlink(missing_ok=True)
            yield report.Row(
                workload,
                family,
                self.case(workload),
                peers={name: reports[name, workload] for name in peers},
                ours={name: reports[name, workload] for name in ours},
            )


class CpuRun(Run):
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        super().__init__(options, scratch)
        self.batches = batches(options.names)
        # These hold OpenBLAS to the kernels of an older CPU.
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            self.environment.pop(name, None)
        if options.threads:
            self.use_threads(options.threads)
        limits = subprocess.check_output([options.build / "bench/limits"], env=self.environment)
        self.machine = json.loads(limits)
        self.use_threads(self.machine["threads"])

    def use_threads(self, count: int) -> None:
        # JAX has no setting for this, but follows the affinity.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
        for prefix in ("TENON", "OMP", "MKL", "OPENBLAS"):
            self.environment[f"{prefix}_NUM_THREADS"] = str(count)

    def launch(self, pairs: list[Pair]) -> dict[Pair, Report]:
        """A library has one process."""
        reports: dict[Pair, Report] = {}
        for name, group in groupby(pairs, key=itemgetter(0)):
            workloads = [workload for _, workload in group]
            entries = self.run_alone(LIBRARIES[name], workloads)
            reports |= {(name, workload): entries[workload] for workload in workloads}
        return reports

    def run_alone(self, library: Library, workloads: list[str]) -> dict[str, Report]:
        if not (command := self.command(library, workloads)):
            return {workload: {"unavailable": "not installed"} for workload in workloads}
        arguments, environment = command
        done = subprocess.run(arguments, env=environment, stdout=subprocess.PIPE, check=False)
        reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")]
        lost = {workload: {"failed": f"exit status {done.returncode}"} for workload in workloads}
        return lost | {entry["workload"]: entry for entry in reports}


class GpuRun(Run):
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        super().__init__(options, scratch)
        self.batches = [options.names]
        self.machine = {"gpu": self.describe()}
        self.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        # Each torch.compile would start a process for every core.
        self.environment.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")

    def describe(self) -> str:
        if not self.options.tenon:
            return self.options.device
        command = [self.options.build / "bench/timer", "describe", self.options.device]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        return done.stdout.strip() if done.returncode == 0 else sys.exit(1)

    def launch(self, pairs: list[Pair]) -> dict[Pair, Report]:
        """Each pair has its own process."""
        options = self.options
        reports: dict[Pair, Report] = {}
        for start in range(0, len(pairs), options.at_once):
            wave = pairs[start : start + options.at_once]
            commands = (self.command(LIBRARIES[name], [workload]) for name, workload in wave)
            taken = turns.take(filter(None, commands), options.patience, options.kernels)
            reports.update(zip(wave, taken, strict=True))
        return reports


def sweep(arguments: list[str]) -> int:
    """The sweep is a program of its own, which wants an interpreter for its peers."""
    if not any(a.startswith(("--peer-python", "--show", "--help", "-h")) for a in arguments):
        arguments += ["--peer-python", installed_python("torch") or sys.executable]
    return subprocess.call([sys.executable, HERE / "sweep", *arguments])


def check(name: str, arguments: list[str]) -> int:
    """growth.py and sharing.py are programs of their own, which need only Tenon."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    options, rest = parser.parse_known_args([a for a in arguments if a != name])
    environment = os.environ | {"PYTHONPATH": str(options.build.resolve() / "python")}
    return subprocess.call([sys.executable, HERE / f"{name}.py", *rest], env=environment)


def main() -> int:
    for name in ("growth", "sharing"):
        if name in sys.argv[1:]:
            return check(name, sys.argv[1:])
    if "sweep" in sys.argv[1:]:
        return sweep([argument for argument in sys.argv[1:] if argument != "sweep"])
    options, rows = parse_arguments(), []
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as scratch:
        run = (CpuRun if options.device == "cpu" else GpuRun)(options, Path(scratch))
        print(report.heading(run.machine, options.seed), flush=True)
        for workloads in run.batches:
            for row in run.rows(workloads):
                print(report.details(row), flush=True)
                rows.append(row)
    print(report.summary(rows, options.tenon, run.machine))
    return 1 if any(row.faults for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
