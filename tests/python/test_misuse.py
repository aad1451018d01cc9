"""Every public name of the package, called with random arguments, returns or raises.

The calls are made by a child, which is this file as a script, so that a crash names its call.
TENON_TEST_SEED and TENON_TEST_ROUNDS choose other calls and more of them.
"""

import contextlib
import faulthandler
import gc
import inspect
import operator
import os
import random
import subprocess
import sys
import warnings

import numpy as np

import tenon as tn
import tenon.nn.functional as F

# These change the process, or wait for others.
LEFT_OUT = {
    "set_num_threads",
    "set_default_dtype",
    "set_default_device",
    "set_printoptions",
    "set_grad_enabled",
    "set_detect_anomaly",
    "set_cache_limit",
}
OPERATORS = ["getitem", "setitem", "delitem", "contains", "iadd", "ipow", "imatmul", "pow", "lt"]


class Hostile:
    def __index__(self):
        raise KeyError("index")

    __float__ = __len__ = __bool__ = __iter__ = __index__


def tensor(rng):
    shape = rng.choice(
        [(), (0,), (3,), (3,), (3, 3), (3, 3), (2, 0), (2, 3), (2, 3, 3), (1, 3, 4, 4)]
    )
    dtype = rng.choice([tn.float32] * 6 + [tn.int64, tn.int64, tn.bool, tn.bfloat16, tn.complex64])
    x = tn.ones(shape, dtype=dtype, device=rng.choice(["cpu"] * 9 + ["meta"]))
    if dtype == tn.float32 and rng.random() < 0.3:
        x.requires_grad_()
    return x.mT if x.ndim > 1 and rng.random() < 0.3 else x


def value(rng, depth=2):
    kind = rng.random()
    if kind < 0.35:
        return tensor(rng)
    if kind < 0.6:
        return rng.choice([-2, -1, 0, 0, 1, 1, 2, 3, True, 0.5])
    if kind < 0.75 and depth:
        items = [value(rng, depth - 1) for _ in range(rng.randrange(4))]
        return rng.choice([items, tuple(items), iter(items), dict(zip("abc", items, strict=False))])
    return rng.choice(
        [
            None,
            ...,
            -(2**63),
            2**64,
            10**400,
            float("nan"),
            float("inf"),
            1j,
            "",
            "mean",
            "cpu",
            "ij,jk",
            "a\0b",
            "\udc80",
            b"bytes",
            slice(None, None, -1),
            slice(2**70),
            slice("a"),
            [1] * 65,
            tn.float64,
            tn.int8,
            int,
            tn.sin,
            lambda *a: a,
            lambda *a: None,
            object(),
            Hostile(),
            np.ones((3, 3))[::-1],
            np.array([2, 0]),
            np.array(["text"]),
            np.ones(3, ">f4"),
            np.float16(1),
            tn.Generator(),
            tn.nn.Linear(3, 3),
        ]
    )


def public_callables():
    spaces = [tn, tn.linalg, tn.fft, tn.autograd, tn.nn, tn.nn.init, F, tn.optim, tn.Tensor]
    for space in spaces:
        for name in sorted(dir(space)):
            member = getattr(space, name)
            is_imported = getattr(member, "__module__", None) in sys.stdlib_module_names
            if name.startswith("_") or name in LEFT_OUT or is_imported:
                continue
            if callable(member):
                yield name, member, space is tn.Tensor
            elif inspect.isdatadescriptor(member):
                yield (
                    name,
                    lambda x, *a, name=name: setattr(x, name, *a) if a else getattr(x, name),
                    True,
                )
    operators = [getattr(operator, name) for name in OPERATORS]
    for function in [*operators, int, float, complex, len, list, repr, format, np.asarray]:
        yield function.__name__, function, True


def parameters_of(function):
    try:
        return inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []


def call(rng, function, is_method):
    parameters = parameters_of(function)
    required = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
    count = required if parameters and rng.random() < 0.7 else rng.randrange(1, 5)
    args = [
        tensor(rng) if i == 0 and (is_method or rng.random() < 0.6) else value(rng)
        for i in range(count)
    ]
    names = [p.name for p in parameters if p.default is not p.empty]
    kwargs = {name: value(rng) for name in names if rng.random() < 0.2}
    try:
        result = function(*args, **kwargs)
        if isinstance(result, tn.Tensor):
            result.tolist()
        elif callable(result):
            result(tensor(rng))
    except SystemError:
        raise
    except Exception:
        return False
    return True


def main():
    seed, rounds = (
        os.environ.get("TENON_TEST_SEED", 1),
        int(os.environ.get("TENON_TEST_ROUNDS", 20)),
    )
    warnings.simplefilter("ignore")
    faulthandler.enable()
    tn.manual_seed(0)
    before, returned, calls = tn.memory_stats()["live_bytes"], 0, 0
    for name, function, is_method in public_callables():
        print(name, flush=True)
        faulthandler.dump_traceback_later(120, exit=True)
        with contextlib.redirect_stdout(None):
            for turn in range(rounds):
                returned += call(random.Random(f"{seed} {name} {turn}"), function, is_method)
                calls += 1
    gc.collect()
    tn.empty_cache()
    assert tn.memory_stats()["live_bytes"] <= before
    assert calls / 10 < returned < calls, (returned, calls)


def test_any_call_returns_or_raises(tmp_path):
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    child = subprocess.run(
        [sys.executable, __file__],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": paths},
    )
    assert child.returncode == 0, f"in {child.stdout.split()[-1:]}: {child.stderr[-2000:]}"


if __name__ == "__main__":
    main()
