"""Every op, recorded on one set of values and replayed on another, gives what it does eagerly."""

import numpy as np
import pytest

import tenon as tn
from op_table import each_op
from op_table.dtypes import INEXACT, name_of, to_numpy
from op_table.row import OVER_GAPS, SUMMED, assert_near

pytestmark = pytest.mark.any_device

DTYPES = ("bool", "uint8", "int64", "float16", "float32", "complex128")
WIDER = {tn.float32: tn.float64, tn.complex64: tn.complex128}
EXTENTS = ["single", "empty", "small", "small", "vectors", "threads"]


def chosen_dtypes(op):
    return [dtype for dtype in op.dtypes if dtype in DTYPES] or op.dtypes[-1:]


def with_values(tensors, values):
    """The same layouts with other values, wherever those can be written."""
    for tensor, new in zip(tensors, values):
        if 0 not in tensor.strides:
            tensor[...] = tn.asarray(np.array(new), dtype=tensor.dtype)
    return tensors


@each_op(lambda op: not op.dynamic)
def test_values(op, seed):
    for case in op.cases(seed, chosen_dtypes(op), EXTENTS):
        expected = case.expect_or_none()
        if not case.operands or expected is None:
            continue
        with case.named():
            # The copies give the op neighbours to be fused with.
            compiled = tn.compile(lambda *x, run=case.run_pure: [tn.copy(y) for y in run(*x)])
            compiled(*with_values(case.tensors(), [x.sample() for x in case.operands]))
            case.check(compiled(*case.tensors()), expected)


def by_backward(function, places):
    def gradient(*tensors):
        tensors = [x.detach().requires_grad_(i in places) for i, x in enumerate(tensors)]
        leaves, result = [tensors[i] for i in places], function(*tensors)
        if result.requires_grad:
            result.backward()
        return [tn.zeros_like(x) if x.grad is None else x.grad for x in leaves]

    return gradient


@each_op(lambda op: op.differentiable and not op.dynamic and "float32" in op.dtypes)
@pytest.mark.parametrize("inside", [True, False])
def test_gradients(op, seed, inside):
    """Of a compiled gradient, and of a compiled function from outside."""
    extents = ["small", "vectors", "threads"] if inside else ["vectors"]
    for case in op.cases(seed, ["float32"], extents, smooth=True):
        places = tuple(i for i, x in enumerate(case.operands) if x.dtype in INEXACT)
        if not places:
            continue

        def loss(*tensors, run=case.run_pure):
            flat = [tn.reshape(tn.real(y), (-1,)) for y in run(*tensors) if name_of(y) in INEXACT]
            weighted = (tn.sum(y * tn.cos(tn.arange(y.size))) for y in flat)
            return sum(weighted, tn.zeros(()))

        with case.named():
            gradient = tn.grad(loss, places)
            compiled = tn.compile(gradient) if inside else by_backward(tn.compile(loss), places)
            compiled(*with_values(case.tensors(), [x.sample() for x in case.operands]))
            terms = max(x.size for x in (*case.values(), *case.expect(*case.values())))
            precise = [tn.astype(x, WIDER.get(x.dtype, x.dtype)) for x in case.tensors()]
            for got, expected in zip(compiled(*case.tensors()), gradient(*precise)):
                drift = case.terms_and_drift(1)[1] if op.error == OVER_GAPS else 0
                assert_near(got, to_numpy(expected), SUMMED, terms, drift)


@each_op(lambda op: op.dynamic and not op.writes)
def test_a_shape_that_depends_on_data_is_refused(op, seed):
    for case in op.cases(seed, op.dtypes[-1:], ["vectors"]):
        with (
            case.named(),
            pytest.raises((ValueError, IndexError), match="inside a compiled function"),
        ):
            tn.compile(case.run)(*case.tensors())
