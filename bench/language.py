"""Times a language model beside llama.cpp, on the same GGUF files and threads.

A folder is first converted to F16, and quantized to Q8_0 and Q4_0 by llama.cpp. Each figure is the
median of all repetitions, which take turns in rounds. llama.cpp's is its better, with or without
flash attention.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import TypeAlias

PHASES = "prompt", "generation"

# By the phase, and "tenon" or llama.cpp's setting of flash attention.
Times: TypeAlias = dict[tuple[str, object], list[float]]


def output_of(*command: object, **environment: str) -> str:
    words = list(map(str, command))
    done = subprocess.run(
        words, capture_output=True, text=True, check=False, env=os.environ | environment
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def llama_program(name: str, options: argparse.Namespace) -> str:
    return shutil.which(name, path=options.llama_cpp) or sys.exit(
        f"{name} is not found: install llama.cpp, as from conda-forge, or give --llama-cpp FOLDER"
    )


def gguf_files(model: Path, options: argparse.Namespace) -> list[Path]:
    if not model.is_dir():
        return [model]
    files = [model / f"{name}.gguf" for name in ("Q8_0", "Q4_0")]
    if not all(file.exists() for file in files):
        wide, part = model / "F16.gguf", model / "quantized.part"
        convert = Path(__file__).with_name("to_gguf.py")
        output_of(sys.executable, convert, model, wide, PYTHONPATH=str(options.build / "python"))
        for file in files:
            output_of(llama_program("llama-quantize", options), wide, part, file.stem)
            part.replace(file)
        wide.unlink()
    return files


def time_tenon(file: Path, options: argparse.Namespace, seconds: Times) -> None:
    timer = options.build / "bench" / "language_timer"
    counts = options.prompt, options.generation, options.repetitions
    for line in output_of(
        timer, file, *counts, TENON_NUM_THREADS=str(options.threads)
    ).splitlines():
        for phase, taken in json.loads(line).items():
            seconds[phase, "tenon"].append(taken)


def time_llama_cpp(file: Path, options: argparse.Namespace, seconds: Times) -> None:
    flags = f"-p {options.prompt} -n {options.generation} -r {options.repetitions} "
    flags += f"-t {options.threads} -fa 0,1 -ngl 0 -o json"
    program = llama_program("llama-bench", options)
    for test in json.loads(output_of(program, "-m", file, *flags.split())):
        phase = "prompt" if test["n_prompt"] else "generation"
        seconds[phase, test["flash_attn"]] += [taken / 1e9 for taken in test["samples_ns"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files or Hugging Face folders")
    parser.add_argument("--build", type=Path, default=Path("build/release"))
    parser.add_argument("--llama-cpp", metavar="FOLDER", help="its programs, if not on the path")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=256, help="tokens to read")
    parser.add_argument("--generation", type=int, default=64, help="tokens to generate")
    parser.add_argument("--repetitions", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print(f"tokens a second, on {options.threads} threads")
    print(f"{'file':16} {'phase':16} {'Tenon':>8} {'llama.cpp':>10} {'ratio':>6}")
    for file in [file for model in options.models for file in gguf_files(model, options)]:
        seconds: Times = defaultdict(list)
        for _ in range(options.rounds):
            time_tenon(file, options, seconds)
            time_llama_cpp(file, options, seconds)
        for phase in PHASES:
            count = getattr(options, phase)
            rates = {
                who: count / statistics.median(s) for (p, who), s in seconds.items() if p == phase
            }
            ours, theirs = rates.pop("tenon"), max(rates.values())
            what = f"{phase} {count}"
            print(
                f"{file.name:16} {what:16} {ours:8.0f} {theirs:10.0f} {ours / theirs:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
