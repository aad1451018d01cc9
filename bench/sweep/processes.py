"""A process for each library, and the memory through which they get their operands.

A process is stopped whenever it is not being timed, so its spinning threads disturb no other.
"""

import argparse
import ctypes
import mmap
import os
import pickle
import select
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from cases import LazyOperand
from tables import Reply

MEMORY_BYTES = 1 << 32  # of addresses: only the pages that are used exist
PATIENCE_SECONDS = 60


class Memory:
    def __init__(self) -> None:
        self.descriptor = ctypes.CDLL(None).memfd_create(b"operands", 0)  # not every Python has it
        os.ftruncate(self.descriptor, MEMORY_BYTES)
        self.bytes = mmap.mmap(self.descriptor, 0)

    def store(self, operands: list[LazyOperand]) -> list[dict[str, Any]]:
        """Lays out each operand, over the previous ones, and says how to view it."""
        offset, descriptions = 0, []
        for x in operands:
            sizes = [size * step if step else 1 for size, step in zip(x.shape, x.steps)]
            block = np.ndarray([sizes[i] for i in x.order], x.values.dtype, self.bytes, offset)
            axes = tuple(np.argsort(x.order).tolist())
            window = tuple(slice(None, None, step or 1) for step in x.steps)
            if 2 in x.steps:
                block.fill(1)
            view = (*window, ...)
            block.transpose(axes)[view] = x.values[tuple(map(slice, sizes))]
            descriptions.append(
                {"offset": offset, "block": block.shape, "carrier": block.dtype.name}
                | {"dtype": x.dtype, "axes": axes, "window": window, "shape": x.shape}
            )
            offset += block.nbytes + -block.nbytes % 64
        return descriptions


class Worker:
    """It starts when it is first asked, and again after a crash."""

    process: Any  # a Popen with both pipes, or None

    def __init__(self, library: str, memory: Memory, options: argparse.Namespace) -> None:
        self.memory, self.process = memory, None
        python = options.peer_python if library in ("numpy", "torch") else sys.executable
        script = Path(__file__).with_name("worker.py")
        self.command = [python, script, library, options.build, str(memory.descriptor)]
        self.environment = os.environ | {"PYTHONPATH": str(options.build.resolve() / "python")}
        for prefix in ("TENON", "OMP", "MKL", "OPENBLAS"):
            self.environment[f"{prefix}_NUM_THREADS"] = str(options.threads)
        # These hold OpenBLAS to the kernels of an older CPU.
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            self.environment.pop(name, None)

    def start(self) -> None:
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
            pass_fds=[self.memory.descriptor],
        )
        if self.reply():
            sys.exit(f"sweep: the process for {self.command[2]} did not start")

    def reply(self) -> Reply:
        try:
            if select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
                return pickle.load(self.process.stdout)
            problem = f"no answer in {PATIENCE_SECONDS} s"
        except EOFError:
            problem = f"exit status {self.process.wait()}"
        self.close()
        return {"failed": problem}

    def ask(self, order: dict[str, Any] | None, direction: str, seconds: float | None) -> Reply:
        """Times a direction of a new `order`, or else of the last one; None only prepares it."""
        if not self.process and not order:
            return {"failed": "its process has ended"}
        if not self.process:
            self.start()
        pickle.dump((order, direction, seconds), self.process.stdin)
        self.process.stdin.flush()
        self.process.send_signal(signal.SIGCONT)
        reply = self.reply()
        if self.process:
            self.process.send_signal(signal.SIGSTOP)
        return reply

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None
