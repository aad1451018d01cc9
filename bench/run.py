"""Times Tenon beside its peers, each in its own process. docs/performance.md has the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import inputs
import report
from workloads import FAMILIES, FAMILY_OF, make_case

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Library:
    mode: str  # an adapter, or for the C program "eager" or "compiled"
    home: str  # "python" or "c" for Tenon; for a peer, its name in scripts/peer-python
    skips: tuple[str, ...] = ()  # families


COMPILER_SKIPS = ("tiny", "transforms")
TENON = {
    "py": Library("tenon", "python"),
    "py-compiled": Library("tenon-compiled", "python", ("tiny",)),
    "c": Library("eager", "c"),
    "c-compiled": Library("compiled", "c", ("tiny",)),
}
PEERS = {
    "torch": Library("torch", "torch"),
    "torch-compiled": Library("torch-compiled", "torch", COMPILER_SKIPS),
    "torch-openblas": Library("torch", "torch-openblas"),
    "torch-openblas-compiled": Library("torch-compiled", "torch-openblas", COMPILER_SKIPS),
    "jax": Library("jax", "jax", ("tiny",)),
    "numpy": Library("numpy", "jax", ("train", "transforms")),
}


def parse_arguments():
    def some_of(choices):
        def names(text):
            chosen = [] if text == "none" else text.split(",")
            if unknown := set(chosen) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not among the choices")
            return chosen

        return {"type": names, "help": f"none, or some of {','.join(choices)} (default: all)"}

    listing = "\n".join(f"  {family}: {' '.join(cases)}" for family, cases in FAMILIES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"families and their workloads:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads or families (default: all)")
    add("--seed", type=int, help="redraw every size within 40%% from this seed")
    add("--seconds", type=float, default=1, help="how long to sample each time (default: 1)")
    add("--threads", type=int, help="for every library (default: as many as Tenon would use)")
    add("--peers", **some_of(PEERS))
    add("--tenon", default=list(TENON), **some_of(TENON))
    add("--peer-python", metavar="PATH", help="an interpreter for all peers: install nothing")
    add("--reuse", action="store_true", help="take peers' timings from earlier runs, where saved")
    add("--saved", type=Path, metavar="FILE", help="of those timings (default: BUILD/peers.json)")
    add("--build", type=Path, default=Path("build/release"), help="Tenon's build folder")
    options = parser.parse_args()
    if unknown := set(options.names) - {*FAMILIES, *FAMILY_OF}:
        parser.error(f"no workload or family is called {', '.join(unknown)}; --help lists them")
    if options.peers is None:
        # One interpreter has one build of PyTorch.
        options.peers = [name for name in PEERS if not (options.peer_python and "blas" in name)]
    options.saved = options.saved or options.build / "peers.json"
    return options


def batches(names):
    """The workloads that share a process: a family, but for a training step, which is alone."""
    for family, cases in FAMILIES.items():
        chosen = [name for name in cases if not names or name in names or family in names]
        if family == "train":
            yield from ([name] for name in chosen)
        elif chosen:
            yield chosen


@cache
def installed_python(home):
    command = [HERE.parent / "scripts/peer-python", home]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return result.stdout.strip() if result.returncode == 0 else None


class Run:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch
        self.saved = json.loads(options.saved.read_text()) if options.saved.exists() else {}
        self.environment = dict(os.environ)
        # These hold OpenBLAS to the kernels of an older CPU.
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            self.environment.pop(name, None)
        if options.threads:
            self.use_threads(options.threads)
        limits = subprocess.check_output([options.build / "bench/limits"], env=self.environment)
        self.machine = json.loads(limits)
        self.use_threads(self.machine["threads"])

    def use_threads(self, count):
        # JAX has no setting for this, but follows the affinity.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
        for prefix in ("TENON", "OMP", "MKL", "OPENBLAS"):
            self.environment[f"{prefix}_NUM_THREADS"] = str(count)

    def input_file(self, workload):
        path = self.scratch / f"{workload}.safetensors"
        if not path.exists():
            case = make_case(workload, self.options.seed)
            inputs.write(path, case, {"workload": workload, **case.settings})
        return path

    def launch(self, library, workloads):
        """Runs one process, and returns its report on each workload."""
        options, environment = self.options, dict(self.environment)
        worker = [HERE / "worker.py", library.mode, str(options.seconds), json.dumps(options.seed)]
        if library.home == "c":
            command = [options.build / "bench/timer", library.mode, str(options.seconds)]
        elif library.home == "python":
            command = [sys.executable, *worker]
            environment["PYTHONPATH"] = str(options.build.resolve() / "python")
        elif python := options.peer_python or installed_python(library.home):
            command = [python, *worker]
            # A first call includes compiling, so no earlier run's kernels may be found.
            environment["TORCHINDUCTOR_CACHE_DIR"] = str(self.scratch / f"{library.home}-kernels")
        else:
            return {workload: {"unavailable": "not installed"} for workload in workloads}
        command += map(self.input_file, workloads)
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
        reports = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")]
        lost = {workload: {"failed": f"exit status {done.returncode}"} for workload in workloads}
        return lost | {entry["workload"]: entry for entry in reports}

    def peer(self, name, workloads):
        def key(workload):
            case = make_case(workload, self.options.seed)
            shapes = [value.shape for _, value in inputs.in_file_order(case)]
            return f"{name} {workload} {self.machine['threads']} {shapes}"

        reports = {}
        if self.options.reuse:
            known = [workload for workload in workloads if key(workload) in self.saved]
            reports = {workload: self.saved[key(workload)] | {"reused": True} for workload in known}
        if missing := [workload for workload in workloads if workload not in reports]:
            fresh = self.launch(PEERS[name], missing)
            self.saved |= {key(w): entry for w, entry in fresh.items() if "seconds" in entry}
            self.options.saved.write_text(json.dumps(self.saved))
            reports |= fresh
        return reports

    def rows(self, workloads):
        options, family = self.options, FAMILY_OF[workloads[0]]
        peers = {n: self.peer(n, workloads) for n in options.peers if family not in PEERS[n].skips}
        ours = {
            name: self.launch(TENON[name], workloads)
            for name in options.tenon
            if family not in TENON[name].skips
        }
        for workload in workloads:
            (self.scratch / f"{workload}.safetensors").unlink(missing_ok=True)
            yield report.Row(
                workload,
                family,
                make_case(workload, options.seed),
                peers={name: reports[workload] for name, reports in peers.items()},
                ours={name: reports[workload] for name, reports in ours.items()},
            )


def main():
    options, rows = parse_arguments(), []
    with tempfile.TemporaryDirectory(prefix="tenon-bench-") as scratch:
        run = Run(options, Path(scratch))
        print(report.heading(run.machine, options.seed), flush=True)
        for workloads in batches(options.names):
            for row in run.rows(workloads):
                print(report.details(row), flush=True)
                rows.append(row)
    print(report.summary(rows, options.tenon, run.machine))
    return 1 if any(row.faults for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
