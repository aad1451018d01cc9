"""Every public op is in the table, and its other spellings mean the same."""

import inspect

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table import OPS, random
from op_table.dtypes import INEXACT, name_of, to_numpy
from op_table.row import resolve

# Each takes the arguments of the op that it names.
ALIASES = {
    "amax": "max",
    "amin": "min",
    "cat": "concat",
    "clamp": "clip",
    "clone": "copy",
    "concatenate": "concat",
    "cumprod": "cumulative_prod",
    "cumsum": "cumulative_sum",
    "div": "divide",
    "mul": "multiply",
    "neg": "negative",
    "permute": "permute_dims",
    "repeat_interleave": "repeat",
    "sub": "subtract",
    "unbind": "unstack",
    "unique": "unique_values",
    "Tensor.copy_": "Tensor.copy_from",
}

# These compute no tensor from tensors, and have tests of their own.
NOT_OPS = """
    version isa get_num_threads set_num_threads get_default_dtype set_default_dtype memory_stats
    reset_peak_memory set_cache_limit empty_cache manual_seed get_rng_state set_rng_state
    can_cast finfo iinfo isdtype promote_types result_type broadcast_shapes
    enable_grad no_grad set_grad_enabled is_grad_enabled backward requires_grad_ detach_tangent
    grad value_and_grad vjp jvp vmap jacrev jacfwd hessian hvp compile
    grad_and_value functional_call
    devices check_device device_description synchronize get_default_device set_default_device
    set_allow_tf32 get_allow_tf32 add_library_folder run_kernel
    compute_devices prefer cuda pin_memory
    cached_attention is_autocast_enabled get_autocast_dtype
    load save save_png to_string from_dlpack item tolist tobytes numpy cpu to_device
    is_empty is_scalar check_scalar is_conj is_read_only is_contiguous is_floating_point is_complex
    storage iterate shares_storage numel dim stride transpose retain_grad register_hook
""".split()  # noqa: SIM905

HOMES = {"": tn, "F.": F, "Tensor.": tn.Tensor, "linalg.": tn.linalg, "fft.": tn.fft}
# Where Tenon refuses a method because NumPy and PyTorch disagree on it.
REFUSED = {"Tensor.repeat", "Tensor.split", "Tensor.where"}
PUBLIC = [
    prefix + name
    for prefix, home in HOMES.items()
    for name, value in inspect.getmembers(home, callable)
    if not name.startswith("_") and not inspect.isclass(value) and prefix + name not in REFUSED
]
TABLED = {row.path for row in (*OPS, *random.ROWS)}


def base_name(path):
    return path.split(".")[-1]


def rows_for(path):
    """The rows that a path spells otherwise: as an alias, a method, or from another module."""
    name = base_name(ALIASES.get(path) or ALIASES.get(base_name(path), path))
    return [op for op in OPS if base_name(op.path) == name and not op.call]


OTHERS = [path for path in PUBLIC if path not in TABLED and base_name(path) not in NOT_OPS]
SPELLINGS = [path for path in OTHERS if rows_for(path)]
IN_PLACE = [path for path in OTHERS if path not in SPELLINGS and rows_for(path.removesuffix("_"))]
RANDOM_METHODS = [path for path in OTHERS if base_name(path) in {row.path for row in random.ROWS}]


def test_every_public_op_has_a_row():
    missing = set(OTHERS) - {*SPELLINGS, *IN_PLACE, *RANDOM_METHODS}
    assert not missing, f"add rows to op_table for {sorted(missing)}"


def cases_for(path, seed, smooth=False):
    op = rows_for(path)[0]
    for case in op.cases(seed, op.dtypes[::-5], ["small"] * 6, smooth):
        if not path.startswith("Tensor.") or case.arguments[0][0] is case.operands[0]:
            yield case


@pytest.mark.parametrize("path", SPELLINGS)
def test_another_spelling_means_the_same(path, seed):
    for case in cases_for(path, seed):
        with case.named():
            results = case.run(*case.tensors(), function=resolve(path))
            case.check(results, case.expect(*case.values()))


@pytest.mark.parametrize("path", IN_PLACE)
def test_an_in_place_method_writes_the_same_values_with_the_same_gradients(path, seed):
    checked = 0
    for case in cases_for(path.removesuffix("_"), seed, smooth=True):
        (expected,), first = case.expect(*case.values()), case.operands[0]
        if (expected.shape, case.result_dtype(expected)) != (first.shape, first.dtype):
            continue
        with case.named():
            tensors = case.tensors()
            leaves = [t.requires_grad_() for t in tensors if name_of(t) in INEXACT]
            target = tn.copy(tensors[0])
            assert case.run(target, *tensors[1:], function=resolve(path))[0] is target
            case.check([target], [expected])
            if leaves:
                ours, theirs = (
                    tn.autograd.grad([y], leaves, [tn.ones_like(y)], allow_unused=True)
                    for y in (target, *case.run(*tensors))
                )
                for got, wanted in zip(ours, theirs):
                    np.testing.assert_array_equal(to_numpy(got), to_numpy(wanted))
        checked += 1
    assert checked
