"""Every op against its reference: on each dtype, layout and extent, as meta tensors, in vmap."""

import numpy as np
import pytest

import tenon as tn
from op_table import each_op
from op_table.dtypes import ANY, BITS, INEXACT, name_of, to_numpy
from op_table.row import EXACT, assert_near

pytestmark = pytest.mark.any_device

# As many small cases as there are layouts, with the edges and the vector tails between them.
SMALL_EXTENTS = ["single", "empty", "empty", *["small"] * 4, *["vectors"] * 3]
# One dtype of each kind and size. The others share their loops.
LARGE_DTYPES = {"bool", "uint8", "int32", "int64", "bfloat16", "float32", "float64", "complex64"}


def check_values(case):
    expected, tensors = case.expect_or_none(), case.tensors()
    if expected is None:
        with pytest.raises((ValueError, IndexError)):
            case.run(*tensors)
        return
    results = case.run(*tensors)
    case.check(results, expected)
    for tensor, operand in list(zip(tensors, case.operands))[case.op.writes :]:
        assert_near(tensor, operand.values, EXACT)
    if case.op.view:
        assert all(result.shares_storage(tensors[0]) for result in results)


@each_op()
def test_small(op, seed):
    for case in op.cases(seed, op.dtypes, SMALL_EXTENTS):
        with case.named():
            check_values(case)


@each_op()
def test_large(op, seed):
    dtypes = [dtype for dtype in op.dtypes if dtype in LARGE_DTYPES] or op.dtypes
    # A view moves no data, so nothing in it depends on the size.
    extents = ["tiles"] if op.view else ["tiles", "tiles", "threads"]
    for case in op.cases(seed + 1000, dtypes, extents):
        with case.named():
            check_values(case)


@each_op(lambda op: op.all_dtypes and op.dtypes != ANY)
def test_other_dtypes_are_refused_or_become_floats(op, seed):
    for case in op.cases(seed, [dtype for dtype in ANY if dtype not in op.dtypes], ["small"]):
        try:
            results = case.run(*case.tensors())
        except TypeError:
            continue
        with case.named():
            assert case.dtype in BITS and set(op.dtypes) <= set(INEXACT), "the row lacks this dtype"
            floats = [tn.astype(t, tn.float32) for t in case.tensors()]
            for result, expected in zip(results, case.run(*floats)):
                assert result.dtype == expected.dtype != tn.float64
                assert_near(result, to_numpy(expected), EXACT)


def described(tensors):
    return [(tuple(tensor.shape), name_of(tensor)) for tensor in tensors]


@each_op(lambda op: not op.dynamic)
def test_meta(op, seed):
    for case in op.cases(seed, op.dtypes[::-3], ["single", "empty", "small", "small"]):
        expected = case.expect_or_none()
        if expected is None or not case.operands:
            continue
        with case.named():
            tensors = case.tensors("meta")
            inexact = [t for t in tensors if name_of(t) in INEXACT]
            leaves = [t.requires_grad_() for t in inexact if op.differentiable]
            results = case.run_pure(*tensors)
            assert described(results) == [(e.shape, case.result_dtype(e)) for e in expected]
            assert all(result.is_meta for result in results)
            if tracked := [result for result in results if result.requires_grad]:
                seeds = [tn.ones_like(result) for result in tracked]
                grads = tn.autograd.grad(tracked, leaves, seeds, allow_unused=True)
                for leaf, grad in zip(leaves, grads):
                    assert grad is None or (grad.is_meta and described([grad]) == described([leaf]))


@each_op(lambda op: op.dynamic and not op.writes)
def test_a_shape_that_depends_on_data_needs_data(op, seed):
    for case in op.cases(seed, op.dtypes[-1:], ["vectors"]):
        with case.named(), pytest.raises(RuntimeError, match="meta"):
            case.run(*case.tensors("meta"))


def batch_of(case, size):
    """Tensors of which some are batched, along which axes, and the values of each sample."""
    d, tensors, axes, columns = case.draw, [], [], []
    # A write needs a target for each sample.
    always = 0 if case.op.writes else d.integer(0, len(case.operands) - 1)
    for place, operand in enumerate(case.operands):
        axis = d.integer(0, len(operand.shape)) if place == always or d.flag() else None
        column = [operand.values if axis is None else operand.sample() for _ in range(size)]
        if axis is not None:
            stacked = np.stack(column, axis)
            operand = d.operand(
                stacked.shape, lambda _, v=stacked: v, operand.dtype, broadcast=False
            )
        tensors.append(operand.tensor())
        axes.append(axis)
        columns.append(column)
    return tensors, tuple(axes), list(zip(*columns))


@each_op(lambda op: not op.dynamic)
def test_vmap_is_a_loop(op, seed):
    dtypes = [dtype for dtype in ("int32", "float32", "complex128") if dtype in op.dtypes]
    for case in op.cases(seed, dtypes or op.dtypes[-1:], ["single", "empty", *["small"] * 5]):
        if not case.operands or case.expect_or_none() is None:
            continue
        tensors, axes, samples = batch_of(case, size=3)
        with case.named(f"batched along {axes}"):
            results = tn.vmap(case.run_pure, axes)(*tensors)
            for i, sample in enumerate(samples):
                case.check([result[i] for result in results], case.expect(*sample))
