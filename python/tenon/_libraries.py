"""Tells the library where pip has put NVIDIA's libraries."""

import os
from importlib.util import find_spec

from ._tenon import add_library_folder

# CUDA 13's packages share a folder, and CUDA 12's have one each.
FOLDERS = ["cu13", "cuda_nvrtc", "cublas", "cudnn", "nccl"]


def add_pip_folders() -> None:
    spec = find_spec("nvidia")
    for root in (spec and spec.submodule_search_locations) or []:
        for name in FOLDERS:
            if os.path.isdir(folder := os.path.join(root, name, "lib")):
                add_library_folder(folder)
