"""Cases as differentiable functions."""

import warnings

import numpy as np

from .dtypes import INEXACT

STEP = 1e-6
WIDE_DTYPES = ("float64", "complex128")


def is_differentiable(op):
    """Whether some case of the row leads from floating-point operands to such results."""
    return op.differentiable and any(Smooth.of(op, 0, WIDE_DTYPES, ["single", "small"]))


class Smooth:
    """A case as a function from its floating-point operands to its floating-point results."""

    def __init__(self, case, expected):
        self.case = case
        self.inputs = [i for i, operand in enumerate(case.operands) if operand.dtype in INEXACT]
        self.outputs = [i for i, values in enumerate(expected) if values.dtype.kind in "fc"]
        self.point = [case.operands[i] for i in self.inputs]
        self.results = [expected[i] for i in self.outputs]

    @classmethod
    def of(cls, op, seed, dtypes, extents):
        for case in op.cases(seed, [t for t in dtypes if t in op.dtypes], extents, smooth=True):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                smooth = cls(case, case.expect_or_none() or [])
            if smooth.point and smooth.results and smooth.is_regular():
                yield smooth

    def is_regular(self):
        """Whether the results are finite, and no finite difference will cross a tie or a step."""
        if not all(np.isfinite(result).all() for result in self.results):
            return False
        if self.case.dtype not in WIDE_DTYPES:
            return True
        places = [np.arange(-10, 10, 0.5), *(x.values.real.ravel() for x in self.point)]
        return np.diff(np.unique(np.concatenate(places))).min() > 3 * STEP

    def apply(self, function, constants, variables):
        for i, variable in zip(self.inputs, variables):
            constants[i] = variable
        results = function(*constants)
        return tuple(results[i] for i in self.outputs)

    def __call__(self, *tensors):
        return self.apply(self.case.run_pure, self.case.tensors(), tensors)

    def reference(self, *values):
        return self.apply(self.case.expect, self.case.values(), values)

    def direction(self, shape, dtype):
        return self.case.draw.tensor(shape, (-1, 1), dtype)

    def tangents(self):
        return [self.direction(x.shape, x.dtype) for x in self.point]

    def cotangents(self):
        return [self.direction(y.shape, self.case.result_dtype(y)) for y in self.results]


def tensors(operands):
    return tuple(operand.tensor() for operand in operands)
