"""Starts the `tenon` command, which an installed package holds beside this file."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and a program inherits that
    os.execv(Path(__file__).with_name("tenon"), sys.argv)
