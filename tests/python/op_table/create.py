"""Rows for making tensors."""

import numpy as np

import tenon as tn

from . import dtypes
from .dtypes import ANY, INEXACT, INTEGER, REAL
from .row import SUMMED, Dtype, Op, args


def shaped(d):
    return args(d.shape(), dtype=Dtype(d.dtype))


def like(d):
    return args(d.tensor())


def constant(name, arguments, reference=None, **options):
    return Op(name, ANY, arguments, reference, differentiable=False, **options)


def wide(function):
    """A NumPy function that takes a dtype, which may now be bfloat16."""

    def reference(*arguments, dtype, **options):
        return function(*arguments, dtype=dtypes.wide(dtype), **options)

    return reference


def arange(d):
    (count,), step = d.shape(1, 1), d.choice(1, 3, -2)
    if d.dtype in INTEGER:
        count = min(count, np.iinfo(d.dtype).max // 4)
        ends = (2, 2 + abs(step) * count)
        return args(*ends[:: np.sign(step)], step, dtype=Dtype(d.dtype))
    return args(-1.5, -1.5 + count * step / 8, step / 8, dtype=Dtype(d.dtype))


def linspace(d):
    return args(d.number(), d.number(), *d.shape(1, 1), endpoint=d.flag(), dtype=Dtype(d.dtype))


def eye(d):
    return args(*d.shape(2, 2), k=d.integer(-2, 2), dtype=Dtype(d.dtype))


def one_hot(d):
    classes = d.integer(1, 5)
    return args(d.between(d.shape(0, 3), 0, classes - 1, d.dtype), classes)


ROWS = [
    Op("zeros", ANY, shaped, wide(np.zeros)),
    Op("ones", ANY, shaped, wide(np.ones)),
    Op("full", ANY, lambda d: args(d.shape(), d.number(), dtype=Dtype(d.dtype)), wide(np.full)),
    Op("empty", ANY, shaped, wide(np.zeros), call=lambda *a, **k: tn.zeros_like(tn.empty(*a, **k))),
    constant("zeros_like", like),
    constant("ones_like", like),
    constant("full_like", lambda d: args(d.tensor(), d.number())),
    constant("empty_like", like, np.zeros_like, call=lambda x: tn.zeros_like(tn.empty_like(x))),
    Op("Tensor.fill_", ANY, lambda d: args(d.target(), d.number()), np.ndarray.fill, writes=True),
    Op("Tensor.zero_", ANY, lambda d: args(d.target()), lambda x: x.fill(0), writes=True),
    Op("tensor", ANY, like, np.copy, differentiable=False),
    Op("asarray", ANY, lambda d: args(d.tensor(), copy=d.choice(None, True))),
    Op("arange", REAL, arange, wide(np.arange), all_dtypes=False),
    Op("linspace", INEXACT, linspace, wide(np.linspace), SUMMED, all_dtypes=False),
    Op("eye", ANY, eye, wide(np.eye)),
    Op("F.one_hot", INTEGER, one_hot,
       lambda labels, classes: (labels[..., None] == np.arange(classes)).astype(int)),
]  # fmt: skip
