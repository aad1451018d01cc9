"""Compiles the kernels that TENON_DUMP_KERNELS wrote with NVRTC, which needs no GPU.

    TENON_DUMP_KERNELS=kernels pytest --device opencl
    python scripts/compile_kernels.py kernels

A source that has compiled before, with the same compiler, is remembered in --cache and skipped.
"""

import argparse
import ctypes
import hashlib
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

# As in src/backend/cuda/nvrtc.c.
OPTIONS = ["--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"]
TARGETS = ["sm_80", "sm_90a"]


@cache
def nvrtc() -> ctypes.CDLL:
    spec = find_spec("nvidia")
    roots = [*((spec and spec.submodule_search_locations) or []), "/usr/local"]
    for name in ["libnvrtc.so.13", "libnvrtc.so.12"]:
        for path in (path for root in roots for path in Path(root).glob(f"cu*/lib*/{name}")):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(str(builtins))
            return ctypes.CDLL(str(path))
        with suppress(OSError):
            return ctypes.CDLL(name)
    sys.exit("NVRTC is missing; pip's nvidia-cuda-nvrtc has it")


def version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def errors_of(path: Path, target: str, optimize: bool) -> str | None:
    """The compiler's log if the source does not compile."""
    library, program, size = nvrtc(), ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), path.read_bytes(), bytes(path), 0, None, None)
    options = [f"-arch={target}", *OPTIONS]
    if not optimize and version() >= (12, 9):
        options.append("--Ofast-compile=max")
    array = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    failed = library.nvrtcCompileProgram(program, len(options), array)
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    library.nvrtcDestroyProgram(ctypes.byref(program))
    return f"{path} for {target}:\n{log.value.decode()}" if failed else None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder to remember successes in")
    parser.add_argument("--optimize", action="store_true", help="as at run time, which is slower")
    args = parser.parse_args()
    sources = sorted(args.folder.glob("*.cu"))
    if not sources:
        sys.exit(f"{args.folder} has no kernels")
    settings = repr((version(), OPTIONS, TARGETS, args.optimize)).encode()

    def mark(path: Path) -> Path:
        return Path(args.cache) / hashlib.sha256(settings + path.read_bytes()).hexdigest()

    if args.cache:
        args.cache.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = {
            path: [pool.submit(errors_of, path, target, args.optimize) for target in TARGETS]
            for path in sources
            if not (args.cache and mark(path).exists())
        }
        failures = 0
        for path, results in jobs.items():
            if logs := [log for result in results if (log := result.result())]:
                failures += 1
                print(logs[0], file=sys.stderr)
            elif args.cache:
                mark(path).touch()
    print(
        f"{len(sources) - failures} of {len(sources)} kernels compile for {' and '.join(TARGETS)}"
    )
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
