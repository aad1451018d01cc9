"""Lets workers start, compile and warm up side by side on a GPU, and then times one at a time.

A worker prints "ready" and waits for a line. It then takes its time, prints its report, and stays
idle until its input ends, since leaving a GPU is work that would disturb the next one.
"""

import json
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TypeAlias

from report import Report

Command: TypeAlias = tuple[Sequence[str | Path], dict[str, str]]  # arguments and environment


class Worker(subprocess.Popen[bytes]):
    stdin: IO[bytes]
    stdout: IO[bytes]
    report: Report | None

    def __init__(
        self, arguments: Sequence[str | Path], environment: dict[str, str], patience: float
    ) -> None:
        pipe = subprocess.PIPE
        super().__init__(arguments, env=environment, stdin=pipe, stdout=pipe, bufsize=0)
        self.report, self.patience = None, patience
        self.warming_up = threading.Thread(target=self.listen)
        self.warming_up.start()

    def give_up(self) -> None:
        self.report = {"failed": f"no answer in {self.patience:g} s"}
        self.kill()

    def listen(self) -> None:
        """Waits until it is ready, has reported, or has died."""
        alarm = threading.Timer(self.patience, self.give_up)
        alarm.start()
        line = next((line for line in self.stdout if line.startswith((b"ready", b"{"))), None)
        alarm.cancel()
        if not line:
            self.report = self.report or {"failed": f"exit status {self.wait()}"}
        elif line.endswith(b"}\n"):
            self.report = json.loads(line)

    def take_turn(self, with_kernels: bool) -> Report:
        if not self.report:
            with suppress(BrokenPipeError):
                self.stdin.write(b"kernels\n" if with_kernels else b"\n")
            self.listen()
        return self.report or {"failed": f"exit status {self.wait()}"}


def take(commands: Iterable[Command], patience: float, with_kernels: bool) -> list[Report]:
    """The report of each command."""
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(*command, patience)) for command in commands]
        for worker in workers:
            worker.warming_up.join()
        reports = [worker.take_turn(with_kernels) for worker in workers]
        for worker in workers:
            worker.stdin.close()
        return reports
