"""Rows for linear algebra.

Random matrices are too often near singular, or near a tie between values or pivots, for a bound in
ULP. These are built from their factors instead, so every case is well conditioned.
"""

import numpy as np

import tenon as tn
from tenon import linalg

from .dtypes import ANY, BITS, COMPLEX, INEXACT, NUMERIC
from .row import FACTORED, OVER_GAPS, ROUNDED, SUMMED, Op, args

DTYPES = ("float32", "float64", *COMPLEX)


def adjoint(x):
    return np.conj(np.swapaxes(x, -1, -2))


def noise(d, shape):
    return d.rng.normal(size=shape) + (1j * d.rng.normal(size=shape) if d.dtype in COMPLEX else 0)


def unitary(d, batch, rows, columns):
    """Near the identity, so that each column's largest entry stays the largest."""
    near = np.eye(rows, columns) + 0.15 * noise(d, (*batch, rows, columns)) / max(rows, 1) ** 0.5
    return np.linalg.qr(near)[0]


def spread(d, batch, count):
    """Distinct values from 1 to 3."""
    return 1 + 2 * (np.arange(count) + d.rng.uniform(0.4, 0.6, (*batch, 1, count))) / max(count, 1)


def built(d, shape, build):
    """Integers and bools, which become floats, are an identity."""
    *batch, m, n = shape

    def sample(_):
        return np.broadcast_to(np.eye(m, n), shape) if d.dtype in BITS else build(batch, m, n)

    return d.operand(shape, sample, broadcast=False)


def general(d, shape, shuffled=False):
    def build(batch, m, n):
        k = min(m, n)
        x = unitary(d, batch, m, k) * spread(d, batch, k) @ adjoint(unitary(d, batch, n, k))
        return x[..., d.order(m), :] if shuffled else x

    return built(d, shape, build)


def rectangular(d):
    batch, m, n = d.matrices()
    return general(d, (*batch, m, n), shuffled=True)


def square(d):
    batch, n, _ = d.matrices()
    return general(d, (*batch, n, n), shuffled=True)


def positive(d, skew=0.0):
    """Positive definite, or with `skew` only similar to such a matrix."""
    batch, n, _ = d.matrices()

    def build(batch, n, _):
        v = unitary(d, batch, n, n) + skew * noise(d, (*batch, n, n)) / max(n, 1)
        return v * spread(d, batch, n) @ np.linalg.inv(v)

    return built(d, (*batch, n, n), build)


def sides(d, a):
    *batch, m, _ = a.shape
    r = d.integer(1, 3)
    return d.tensor(d.choice((m,), (*d.shrunk(batch), m, r), (2, *batch, m, r)))


def system(matrix):
    def draw(d):
        a = matrix(d)
        return args(a, sides(d, a))

    return draw


def triangular_system(d):
    a, left = positive(d), d.flag()
    b = sides(d, a)
    if not left and len(b.shape) > 1:
        b = d.tensor((*b.shape[:-2], b.shape[-1], b.shape[-2]))
    return args(a, b, upper=d.flag(), left=left, unitriangular=d.flag())


def solve_triangular(a, b, upper, left, unitriangular):
    a = np.triu(a, unitriangular) if upper else np.tril(a, -unitriangular)
    a = a + unitriangular * np.eye(a.shape[-1])
    return np.linalg.solve(a, b) if left else b @ np.linalg.inv(a)


def on_hermitian(function, conj):
    """Derivatives hold along Hermitian matrices, so the finite differences must stay on those."""
    return lambda x, **options: function(x / 2 + conj(x).mT / 2, **options)


def hermitian_row(name, arguments, reference):
    ours, theirs = on_hermitian(getattr(linalg, name), tn.conj), on_hermitian(reference, np.conj)
    return row(name, arguments, theirs, call=ours)


def phases(vectors):
    """What makes the largest entry of each column real and positive."""
    if vectors.size == 0:
        return np.ones((*vectors.shape[:-2], 1, vectors.shape[-1]))
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(-2, keepdims=True), -2)
    return np.abs(largest) / largest


def eigh(x):
    values, vectors = np.linalg.eigh(x)
    return values, vectors * phases(vectors)


def sorted_eig(xp, values, vectors=None):
    order = xp.argsort(xp.real(values), axis=-1)
    values = xp.take_along_axis(values, order, -1)
    if vectors is None:
        return values
    return values, xp.take_along_axis(vectors, order[..., None, :], -1)


def eig(x):
    values, vectors = (part.astype(complex) for part in np.linalg.eig(x))
    return sorted_eig(np, values, vectors * phases(vectors))


def svd(x):
    u, s, vh = np.linalg.svd(x, full_matrices=False)
    return u * phases(u), s, adjoint(phases(u)) * vh


def with_projector(xp, factor, k):
    """The columns that complete a factor matter only as a subspace."""
    return factor[..., :k], factor[..., k:] @ xp.conj(factor[..., k:]).mT


def complete_svd(xp, x):
    (u, s, vh), k = xp.linalg.svd(x), min(x.shape[-2:])
    (u, left), (v, right) = with_projector(xp, u, k), with_projector(xp, xp.conj(vh).mT, k)
    return (u, s, v, left, right) if xp is tn else (u * phases(u), s, v * phases(u), left, right)


def complete_qr(xp, x):
    q, r = xp.linalg.qr(x, mode="complete")
    return *with_projector(xp, q, min(x.shape[-2:])), r


def truncated_svd(x, rank):
    u, s, vh = svd(x)
    return u[..., :rank], s[..., :rank], vh[..., :rank, :], np.sum(s[..., rank:] ** 2, -1)


def lu(x):
    *batch, m, n = x.shape
    k, x, p = min(m, n), x.copy(), np.zeros((*batch, m, m), x.dtype)
    for place in np.ndindex(*batch):
        a, rows = x[place], np.arange(m)
        for j in range(k):
            i = j + np.argmax(np.abs(a[j:, j].real) + np.abs(a[j:, j].imag))
            a[[i, j]], rows[[i, j]] = a[[j, i]], rows[[j, i]]
            a[j + 1 :, j] /= a[j, j]
            a[j + 1 :, j + 1 :] -= np.outer(a[j + 1 :, j], a[j, j + 1 :])
        p[place][rows, np.arange(m)] = 1
    return p, np.tril(x[..., :k], -1) + np.eye(m, k), np.triu(x[..., :k, :])


def dominant(d):
    """Shuffled, with its leading square far from singular."""
    batch, m, n = d.matrices()
    return general(d, (*batch, m, n), shuffled=m >= n)


def pinv(x):
    """By the normal equations, which at this conditioning are more exact than LAPACK's SVD."""
    if x.shape[-1] > x.shape[-2]:
        return adjoint(pinv(adjoint(x)))
    return np.linalg.solve(adjoint(x) @ x, adjoint(x))


def lstsq(a, b):
    s, columns = np.linalg.svdvals(a), b[:, None] if b.ndim == 1 else b
    x = pinv(a) @ columns
    misses = np.sum(np.abs(a @ x - columns) ** 2, -2)
    x, misses = (x[..., 0], misses[..., 0]) if b.ndim == 1 else (x, misses)
    return x, misses, np.count_nonzero(s, axis=-1).astype(np.int64), s


def polar(x):
    """By Newton's iteration."""
    u = x
    for _ in range(7):
        u = (u + adjoint(pinv(u))) / 2
    return u, adjoint(u) @ x


def function_of(f):
    def reference(x):
        values, vectors = np.linalg.eig(x)
        result = vectors * f(values)[..., None, :] @ np.linalg.inv(vectors)
        return result if np.iscomplexobj(x) else result.real

    return reference


def vector_norm(d):
    shape = d.shape()
    order = d.choice(2, 2, 1, 3, 0.5, np.inf, *[0, -1, -np.inf] * (d.extent != "empty"))
    return args(d.tensor(shape), axis=d.some_axes(shape), keepdims=d.flag(), ord=order)


def matrix_norm(d):
    orders = ("fro", "nuc", 1, 2, np.inf, *[-1, -2, -np.inf] * (d.extent != "empty"))
    return args(rectangular(d), ord=d.choice(*orders), keepdims=d.flag())


def norm(d):
    x = rectangular(d)
    order, axis = d.choice((None, None), (None, -1), (1, -2), (1, (-1, -2)), ("nuc", (-2, -1)))
    return args(x, order, axis, d.flag())


def cross(d):
    shape = d.shape(0, 3)
    cut = d.integer(0, len(shape))
    whole, part = (*shape[:cut], 3, *shape[cut:]), (*d.shrunk(shape[:cut]), 3, *shape[cut:])
    return args(d.tensor(whole), d.tensor(part), axis=cut - len(shape) - 1)


def on_diagonal(d):
    return args(d.tensor(d.shape(2)), offset=d.integer(-3, 3))


def power(d):
    x = d.tensor(square(d).shape) if d.dtype not in INEXACT else square(d)
    return args(x, d.integer(-3 if d.dtype in DTYPES else 0, 5 if d.dtype in DTYPES else 2))


def row(name, arguments, reference=None, dtypes=DTYPES, error=FACTORED, **options):
    error = OVER_GAPS if name.split()[0] in ("eigh", "eig", "svd", "truncated_svd") else error
    reference = reference or getattr(np.linalg, name)
    return Op(f"linalg.{name}", dtypes, arguments, reference, error, **options)


def one(matrix):
    return lambda d: args(matrix(d))


def similar(d):
    return args(positive(d, skew=0.1))


ROWS = [
    row("solve", system(square)),
    row("solve_triangular", triangular_system, solve_triangular),
    row("inv", one(square)),
    row("det", one(square)),
    row("slogdet", one(square)),
    hermitian_row("cholesky", lambda d: args(positive(d), upper=d.flag()), np.linalg.cholesky),
    row("lu", one(dominant), lu),
    row("qr", one(dominant)),
    row(
        "qr complete",
        one(dominant),
        lambda x: complete_qr(np, x),
        call=lambda x: complete_qr(tn, x),
    ),
    hermitian_row("eigh", one(positive), eigh),
    hermitian_row("eigvalsh", one(positive), np.linalg.eigvalsh),
    row("eig", similar, eig, call=lambda x: sorted_eig(tn, *linalg.eig(x))),
    row("eigvals", similar, lambda x: eig(x)[0], call=lambda x: sorted_eig(tn, linalg.eigvals(x))),
    row("svd", lambda d: args(rectangular(d), False), lambda x, _: svd(x)),
    row(
        "svd complete",
        one(rectangular),
        lambda x: complete_svd(np, x),
        call=lambda x: complete_svd(tn, x),
    ),
    row("svdvals", one(rectangular)),
    row("truncated_svd", lambda d: args(rectangular(d), d.integer(0, 4)), truncated_svd),
    row("matrix_rank", one(rectangular), lambda x: lstsq(x, x)[2]),
    row("pinv", one(rectangular), pinv),
    row("lstsq", system(rectangular), lstsq),
    row("polar", one(rectangular), polar),
    row("matrix_power", power, dtypes=NUMERIC),
    row("matrix_exp", similar, function_of(np.exp)),
    row("matrix_sqrt", similar, function_of(np.sqrt)),
    row("vector_norm", vector_norm, dtypes=INEXACT),
    row("matrix_norm", matrix_norm, dtypes=INEXACT),
    row("norm", norm, dtypes=INEXACT),
    row("diagonal", on_diagonal, dtypes=ANY, error=ROUNDED, view=True),
    row("trace", on_diagonal, dtypes=ANY, error=SUMMED),
    row("cross", cross, dtypes=NUMERIC, error=SUMMED),
]
