"""make_wheel.py FOLDER [PIP OPTION...]: builds a wheel that carries the system libraries it needs.

Their licences go with them. Those are the packages' own files, so this needs Debian or Ubuntu.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What a wheel may carry. The two under the GPL and the LGPL are GCC's runtime libraries.
LICENCES = {
    "libbz2": "bzip2-1.0.6",
    "libcrypto": "Apache-2.0",
    "libgfortran": "GPL-3.0-or-later WITH GCC-exception-3.1",
    "libjansson": "MIT",
    "libopenblas": "BSD-3-Clause",
    "libquadmath": "LGPL-2.1-or-later",
    "libsleef": "BSL-1.0",
    "libstb": "MIT",
    "libzip": "BSD-3-Clause",
}


def run_module(*arguments: str | Path) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for patchelf
    command = [sys.executable, "-m", *arguments]
    if subprocess.run(command, env=os.environ | {"PATH": path}, check=False).returncode:
        sys.exit(f"{arguments[0]} failed")


def package_of(library: Path) -> str:
    """The system package that a bundled library came from. auditwheel put a hash in its name."""
    name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name, count=1)
    return subprocess.check_output(["dpkg-query", "--search", f"*/{name}"], text=True).split(":")[0]


def add_licences(tree: Path) -> None:
    (info,) = tree.glob("*.dist-info")
    licences, files = {"MIT"}, {}
    for library in sorted(tree.glob("*.libs/*")):
        name = next((name for name in LICENCES if library.name.startswith(name)), None)
        if name is None:
            sys.exit(f"The wheel would carry {library.name}: check its licence, and list it here.")
        licences.add(LICENCES[name])
        files[name] = Path("/usr/share/doc", package_of(library), "copyright")
        for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", files[name].read_text()):
            if Path(cited).exists():
                files[Path(cited).name] = Path(cited)

    (info / "licenses/bundled").mkdir()
    for name, source in files.items():
        shutil.copyfile(source, info / "licenses/bundled" / name)
    fields = [f"License-Expression: {' AND '.join(sorted(licences))}"]
    fields += [f"License-File: bundled/{name}" for name in sorted(files)]
    metadata = (info / "METADATA").read_text()
    (info / "METADATA").write_text(metadata.replace("License-Expression: MIT", "\n".join(fields)))


def main(folder: str, *pip_options: str) -> None:
    if not shutil.which("dpkg-query"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        plain, repaired, unpacked = (Path(scratch, name) for name in ("plain", "repaired", "tree"))
        run_module("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", plain, *pip_options, ROOT)
        run_module("auditwheel", "repair", "--wheel-dir", repaired, *plain.iterdir())
        run_module("wheel", "unpack", "--dest", unpacked, *repaired.iterdir())
        (tree,) = unpacked.iterdir()
        add_licences(tree)
        Path(folder).mkdir(parents=True, exist_ok=True)
        run_module("wheel", "pack", "--dest-dir", folder, tree)


if __name__ == "__main__":
    main(*sys.argv[1:])
