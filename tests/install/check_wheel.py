"""check_wheel.py MODULE...: imports the modules in that order, and has each invert a matrix.

Alone, Tenon must have loaded no library that its wheel does not carry, but those of every system.
"""

import importlib
import re
import sys
from importlib.metadata import distribution
from pathlib import Path

SIZE = 200  # large enough for LAPACK
EVERYWHERE = r"(ld-linux.*|lib(c|m|dl|rt|util|pthread|gcc_s|z))\.so"


def invert(module):
    """The inverse of I + J is I - J / (SIZE + 1), where J is all ones."""
    identity = module.eye(SIZE, dtype=module.float64)
    inverse = module.linalg.inv(identity + 1)
    assert float(abs(inverse - (identity - 1 / (SIZE + 1))).max()) < 1e-12
    assert abs(float(module.sin(identity).sum()) - SIZE * 0.8414709848078965) < 1e-10
    return inverse


def loaded_libraries():
    return set(re.findall(r"/\S+\.so\S*", Path("/proc/self/maps").read_text()))


def check_alone(before):
    package = distribution("tenon-tensor")
    own = {str(Path(file.locate()).resolve()) for file in package.files}
    for path in loaded_libraries() - before - own:
        is_pythons = "/lib-dynload/" in path or path.startswith(sys.base_prefix + "/lib/lib")
        assert is_pythons or re.match(EVERYWHERE, Path(path).name), f"{path} is not the wheel's"
    licences = package.metadata.get_all("License-File")
    assert {"bundled/libopenblas", "bundled/libsleef", "bundled/libzip"} <= set(licences), licences


before = loaded_libraries()
modules = [importlib.import_module(name) for name in sys.argv[1:]]
inverses = [invert(module) for module in modules]
for module in modules:
    for inverse in inverses:
        assert float(module.from_dlpack(inverse)[0, 0]) == float(inverse[0, 0])
if len(modules) == 1:
    check_alone(before)
