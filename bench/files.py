"""Times loading files beside each format's own library: `python bench/files.py [FORMAT...]`.

Each load runs in a process of its own, on a file in the page cache, and copies it into memory.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import meters
import tenon as tn

Arrays: TypeAlias = dict[str, Any]
Load: TypeAlias = Callable[[Path], object]


def write_gguf(path: Path, arrays: Arrays) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    for name, values in arrays.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_npy(path: Path, arrays: Arrays) -> None:
    np.save(path, np.concatenate(list(arrays.values())))


def write_pytorch(path: Path, arrays: Arrays) -> None:
    torch.save({name: torch.from_numpy(values) for name, values in arrays.items()}, path)


def read_safetensors(path: Path) -> dict[str, Any]:
    return {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}


def read_npz(path: Path) -> dict[str, Any]:
    return dict(np.load(path))


# The extension, the writer, and the library's ways to load, of which the fastest counts.
FORMATS: dict[str, tuple[str, Callable[[Path, Arrays], object], list[Load]]] = {
    "safetensors": (
        "safetensors",
        lambda path, arrays: safetensors.numpy.save_file(arrays, path),
        [safetensors.numpy.load_file, read_safetensors],
    ),
    "npy": ("npy", write_npy, [np.load]),
    "npz": ("npz", lambda path, arrays: np.savez(path, **arrays), [read_npz]),
    "deflated": ("npz", lambda path, arrays: np.savez_compressed(path, **arrays), [read_npz]),
    "gguf": (
        "gguf",
        write_gguf,
        [lambda path: {t.name: np.array(t.data) for t in gguf.GGUFReader(path).tensors}],
    ),
    "pytorch": ("pt", write_pytorch, [torch.load]),
}


def measure_once(load: Load, path: Path) -> tuple[float, ...]:
    """The seconds, and the bytes by which the resident memory peaks above its start."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            meters.reset_peak()
            before, start = meters.resident_bytes(), time.perf_counter()
            _loaded = load(path)
            seconds = time.perf_counter() - start
            os.write(writing, f"{seconds} {meters.peak_bytes() - before}".encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as result:
        return tuple(map(float, result.read().split()))


def measure(load: Load, path: Path, repeats: int) -> tuple[float, ...]:
    """The medians after a warm-up: a virtual machine is slow to give pages that have lain free."""
    runs = [measure_once(load, path) for _ in range(1 + repeats)][1:]
    return tuple(map(statistics.median, zip(*runs)))


def make_arrays(megabytes: float, count: int) -> Arrays:
    rng = np.random.default_rng(0)
    shares = rng.lognormal(size=count)
    sizes = (shares / shares.sum() * megabytes * 250_000).astype(int) + 1
    return {f"layers.{i}.weight": rng.random(size, np.float32) for i, size in enumerate(sizes)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS, help=", ".join(FORMATS))
    parser.add_argument("--megabytes", type=float, default=500)
    parser.add_argument("--tensors", type=int, default=150)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keep the files there, and reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.formats:
            extension, write, theirs = FORMATS[name]
            path = options.folder or Path(temporary)
            path /= f"{name}-{options.megabytes:g}-{options.tensors}.{extension}"
            if not path.exists():
                write(path, make_arrays(options.megabytes, options.tensors))
            ours, peak = measure(tn.load, path, options.repeats)
            best = min(measure(load, path, options.repeats)[0] for load in theirs)
            print(
                f"{name:12} {1e3 * ours:7.1f} ms, its library {1e3 * best:7.1f} ms: "
                f"{best / ours:5.2f}x; peak {peak / options.megabytes / 1e6:.3f} of the data"
            )
            sys.stdout.flush()


if __name__ == "__main__":
    main()
