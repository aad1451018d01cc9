"""Rows for reductions, scans, sorting, searching and sets."""

import numpy as np

from .dtypes import ANY, FLOAT, INEXACT, INTEGER, ORDERED, REAL, real_part
from .row import IN_ORDER, SUMMED, Dtype, Op, args


def reduced(d, x=None, **options):
    x = x or d.tensor()
    return args(x, axis=d.some_axes(x.shape), keepdims=d.flag(), **options)


def reduced_sparse(d):
    return reduced(d, d.sparse())


def reduced_spread(d):
    return reduced(d, correction=d.choice(0, 1, 0.5))


def reduced_deviation(d):
    """The square root has no derivative at a variance of 0, which is that of a single value."""
    if not d.smooth:
        return reduced_spread(d)
    x = d.tensor(tuple(size + 1 if size else 0 for size in d.shape(1)))
    axes = d.axes(x.shape, d.integer(1, len(x.shape)))
    return args(x, axis=axes, keepdims=d.flag(), correction=d.choice(0, 1, 0.5))


def along_one_or_all(d):
    x = d.tensor()
    return args(x, axis=d.choice(None, d.axis(x.shape)) if x.shape else None, keepdims=d.flag())


def along(d, x=None, **options):
    x = x or d.tensor(d.shape(1))
    return args(x, axis=d.axis(x.shape), **options)


def factors(d, least=0):
    """Values whose products stay in range. A long product's rounding errors would pile up, so
    all but a few of its factors are 1 or -1. Small cases have zeros too."""

    def sample(shape):
        share = min(1, 20 / max(np.prod(shape), 1))
        values = d.values(shape, d.dtype, 0.6, 1.5)
        if d.dtype in INEXACT:
            values = values / np.abs(values) ** 0.5
            values = values * (d.rng.random(shape) > 0.1 * (share > 0.3))
        return np.where(
            d.rng.random(shape) < share,
            values,
            d.rng.choice([1, 1, -1], shape).astype(values.dtype),
        )

    return d.operand(d.shape(least), sample, broadcast=False)


def spread(function):
    """The standard has NaN where no degrees of freedom are left; NumPy may have infinity."""

    def reference(x, axis, keepdims, correction):
        if x.dtype.kind in "iub":
            # Far from 0, NumPy's mean of equal values can miss them.
            x = x * 1.0 - np.max(x * 1.0, axis=axis, keepdims=True, initial=-np.inf)
        result = function(x, axis=axis, keepdims=keepdims, correction=correction)
        return result if x.size > correction * result.size else np.full(np.shape(result), np.nan)

    return reference


def logsumexp(x, axis, keepdims):
    return np.log(np.sum(np.exp(x), axis=axis, keepdims=keepdims))


def median(x, axis, keepdims):
    np.max(x, axis=axis)  # refuses an empty axis
    if x.size == 0 or axis == ():
        return np.mean(x, axis=axis, keepdims=keepdims)
    return np.median(x * 1.0, axis=axis, keepdims=keepdims)


def diff(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    ends = {}
    for end in ("prepend", "append"):
        sizes = list(shape)
        sizes[axis] = d.integer(1, 2)
        ends[end] = d.choice(None, d.tensor(tuple(sizes)))
    return args(
        d.tensor(shape), axis=axis, n=d.integer(1, 2), **{k: v for k, v in ends.items() if v}
    )


def argsort(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, stable=True)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def sort(x, axis, descending):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def topk_arguments(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    k = d.choice(min(shape[axis], 3), d.integer(0, shape[axis]))
    return args(d.tensor(shape), k, axis=axis, largest=d.flag())


def topk(x, k, axis, largest):
    indices = np.take(argsort(x, axis, largest), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def searchsorted(d):
    rising = d.operand(d.shape(1, 1), lambda shape: np.sort(d.values(shape, d.dtype)))
    return args(rising, d.tensor(), side=d.choice("left", "right"))


def searchsorted_by_sorter(d):
    order = np.array(d.order(d.shape(1, 1)[0]), int)
    x = d.operand(
        order.shape, lambda shape: np.sort(d.values(shape, d.dtype))[order], broadcast=False
    )
    sorter = d.operand(order.shape, lambda _: np.argsort(order), "int64", broadcast=False)
    return args(x, d.tensor(), sorter=sorter)


def unique(*fields):
    def reference(x):
        values, indices, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
        found = {"indices": indices, "inverse": inverse.reshape(x.shape), "counts": counts}
        return values, *(found[field] for field in fields)

    return reference


def bincount(d):
    return args(d.between(d.shape(1, 1), 0, 40, d.dtype), minlength=d.choice(0, 50))


def weighted_bincount(d):
    shape = d.shape(1, 1)
    return args(d.between(shape, 0, 9), weights=d.tensor(shape), minlength=d.choice(0, 12))


def sums_by_bin(x, weights, minlength):
    sums = np.zeros(len(np.bincount(x.astype(int), minlength=minlength)), weights.dtype)
    np.add.at(sums, x.astype(int), weights)
    return sums


def running(name, dtypes, *rest, **options):
    """Rows for a running sum, which has a wider accumulator in every precision but f64."""
    widest = tuple(dtype for dtype in dtypes if real_part(dtype) == "float64")
    others = tuple(dtype for dtype in dtypes if dtype not in widest)
    yield Op(name, others, *rest, error=SUMMED, all_dtypes=False, **options)
    yield Op(f"{name} in f64", widest, *rest, error=IN_ORDER, all_dtypes=False, **options)


def one(d):
    return args(d.tensor())


ROWS = [
    Op("sum", ANY, reduced, error=SUMMED),
    Op("sum in float64", REAL, lambda d: reduced(d, dtype=Dtype("float64")), error=SUMMED,
       result=lambda case: "float64", all_dtypes=False),
    Op("prod", ANY, lambda d: reduced(d, factors(d)), error=SUMMED),
    Op("max", ORDERED, reduced),
    Op("min", ORDERED, reduced),
    Op("any", ANY, reduced_sparse),
    Op("all", ANY, reduced_sparse),
    Op("count_nonzero", ANY, reduced_sparse),
    Op("argmax", ORDERED, along_one_or_all),
    Op("argmin", ORDERED, along_one_or_all),
    Op("mean", ANY, reduced, error=SUMMED),
    Op("var", ANY, reduced_spread, spread(np.var), SUMMED),
    Op("std", ANY, reduced_deviation, spread(np.std), SUMMED),
    Op("logsumexp", FLOAT, reduced, logsumexp, SUMMED),
    Op("median", ORDERED, reduced, median, SUMMED),
    *running("cumulative_sum", ANY, lambda d: along(d, include_initial=d.flag())),
    Op("cumulative_prod", ANY, lambda d: along(d, factors(d, 1), include_initial=d.flag()),
       error=SUMMED),
    Op("diff", ANY, diff, error=SUMMED),
    Op("sort", ORDERED, lambda d: along(d, descending=d.flag()), sort),
    Op("argsort", ORDERED, lambda d: along(d, descending=d.flag()), argsort),
    Op("topk", ORDERED, topk_arguments, topk),
    Op("searchsorted", ORDERED, searchsorted),
    Op("searchsorted by a sorter", ORDERED, searchsorted_by_sorter),
    Op("isin", ANY, lambda d: args(d.tensor(), d.tensor(), invert=d.flag())),
    Op("unique_values", ANY, one, unique(), dynamic=True),
    Op("unique_counts", ANY, one, unique("counts"), dynamic=True),
    Op("unique_inverse", ANY, one, unique("inverse"), dynamic=True),
    Op("unique_all", ANY, one, unique("indices", "inverse", "counts"), dynamic=True),
    Op("bincount", INTEGER, bincount,
       lambda x, minlength: np.bincount(x.astype(int), minlength=minlength),
       dynamic=True, all_dtypes=False),
    *running("bincount with weights", FLOAT, weighted_bincount, sums_by_bin, dynamic=True),
]  # fmt: skip
