"""Linear algebra on hard matrices: singular, repeated, badly scaled, not finite, and large."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn
from tenon import linalg

# The first goes to the kernels for small matrices, and the second to LAPACK.
both_kernels = pytest.mark.parametrize("n", [4, 10])
both_kinds = pytest.mark.parametrize("kind", [np.float64, np.complex128])


def noise(shape, kind=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape)
    return (values + 1j * rng.normal(size=shape) if np.dtype(kind).kind == "c" else values).astype(
        kind
    )


def adjoint(x):
    return x.conj().mT


def with_values(values, rows, kind, hermitian=False):
    u = np.linalg.qr(noise((rows, len(values)), kind, 1))[0]
    v = u if hermitian else np.linalg.qr(noise((len(values),) * 2, kind, 2))[0]
    return u * values @ adjoint(v)


def repeated(n):
    """Rising, with the two least values equal and the two greatest too."""
    return np.array([1, 1, *np.linspace(1.5, 2.5, n - 4), 3, 3])


def close(got, expected, tolerance=1e-12):
    scale = np.abs(expected).max(initial=0) or 1
    np.testing.assert_allclose(np.asarray(got), expected, rtol=0, atol=tolerance * scale)


def check_slope(function, x, direction=None):
    """Both modes, eager and compiled, against a central difference."""
    direction = noise(x.shape, x.dtype, 3) if direction is None else direction

    def loss(x):
        y = function(x)
        return tn.sum(tn.real(y * tn.asarray(noise(y.shape, seed=4)))) if y.ndim else tn.real(y)

    ends = [loss(tn.asarray(x + step * direction)).item() for step in (1e-6, -1e-6)]
    slope = pytest.approx((ends[0] - ends[1]) / 2e-6, rel=1e-6, abs=1e-7)
    assert tn.jvp(loss, (tn.asarray(x),), (tn.asarray(direction),))[1].item() == slope
    for gradient in tn.grad(loss), tn.compile(tn.grad(loss)):
        assert np.vdot(np.asarray(gradient(tn.asarray(x))), direction).real == slope


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(
    "shape",
    [(37, 5, 3), (20, 3, 9), (9, 16, 16), (2, 70, 20), (30, 90), (140, 131), (67, 75), (99, 1)],
)
@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_factors_multiply_back_at_any_rank_and_scale(kind, shape, size):
    x = noise(shape, kind)
    x[..., -1] = x[..., 0]
    x[..., -1, :] = 0
    if x.ndim > 2:
        x[0] = 0
    x, k, tolerance = x * kind(size), min(shape[-2:]), 100 * np.finfo(kind).eps

    def unitary(q):
        close(adjoint(q) @ q - np.eye(q.shape[-1]), 0, tolerance)

    p, lower, upper = map(np.asarray, linalg.lu(x))
    close(p @ lower @ upper, x, tolerance)
    for complete in False, True:
        q, r = map(np.asarray, linalg.qr(x, mode="complete" if complete else "reduced"))
        close(q @ r, x, tolerance)
        u, s, vh = map(np.asarray, linalg.svd(x, full_matrices=complete))
        close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], x, tolerance)
        for factor in q, u, adjoint(vh):
            unitary(factor)
    close(linalg.svdvals(x), np.linalg.svdvals(x.astype(complex)), tolerance)
    h = x[..., :k, :k] + adjoint(x[..., :k, :k])
    w, v = map(np.asarray, linalg.eigh(np.tril(h)))
    close(v * w[..., None, :] @ adjoint(v), h, tolerance)
    unitary(v)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_singular_values_of_blocks_of_very_different_sizes(kind):
    x = np.zeros((310, 290), kind)
    x[:250, :240], x[250:, 240:] = noise((250, 240)), 1e-22 * noise((60, 50), seed=1)
    values, tolerance = linalg.svdvals(x), 100 * np.finfo(kind).eps
    close(values[:240], np.linalg.svdvals(x[:250, :240].astype(float)), tolerance)
    close(values[240:], np.linalg.svdvals(x[250:, 240:].astype(float)), tolerance)


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize(("n", "sides"), [(13, 1), (49, 3), (211, 1), (211, 70)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_larger_systems(kind, n, sides, order):
    a = np.asarray(np.eye(n, dtype=kind) + noise((n, n), kind) / (4 * n**0.5), order=order)
    b, tolerance = noise((n, sides), kind, 1), 100 * np.finfo(kind).eps
    shuffled = np.asarray(a[np.random.default_rng(2).permutation(n)], order=order)
    close(shuffled @ np.asarray(linalg.solve(shuffled, b)), b, tolerance)
    close(linalg.det(shuffled), np.linalg.det(shuffled.astype(complex)), n * tolerance)
    close(np.triu(a) @ np.asarray(linalg.solve_triangular(a, b, upper=True)), b, tolerance)
    x = np.asarray(linalg.solve_triangular(a, b, upper=False, unitriangular=True))
    close(np.tril(a, -1) @ x + x, b, tolerance)


@both_kernels
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (linalg.inv, "inv: .* is singular"),
        (lambda x: linalg.solve(x, x), "solve: .* is singular"),
        (lambda x: linalg.solve_triangular(x, x, upper=True), "is singular"),
        (lambda x: linalg.matrix_power(x, -2), "is singular"),
        (linalg.cholesky, "is not positive definite"),
    ],
)
def test_a_bad_matrix_is_named(n, function, reason):
    good = np.tile(np.eye(n), (2, 20 if n < 8 else 3, 1, 1))
    bad = good.copy()
    bad[1, 2:, -1, -1] = 0
    compiled = tn.compile(function)
    compiled(tn.asarray(good))
    for run in function, compiled, tn.vmap(function):
        with pytest.raises(linalg.LinAlgError, match=reason) as caught:
            run(tn.asarray(bad))
        assert "the matrix at [1, 2] of a batch" in str(caught.value)
        assert caught.value.code == tn.Status.BAD_MATRIX
    close(compiled(tn.asarray(good)), good)


def test_a_compiled_step_that_fails_leaves_its_state():
    count = tn.zeros(())

    @tn.compile
    def step(x):
        count.add_(1)
        linalg.cholesky(x)

    step(tn.eye(2))
    with pytest.raises(linalg.LinAlgError):
        step(-tn.eye(2))
    assert count.item() == 1


@both_kernels
@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(
    "name",
    "eigh eigvalsh eig eigvals svd svdvals pinv polar matrix_sqrt matrix_exp".split(),  # noqa: SIM905
)
def test_a_matrix_that_is_not_finite_spoils_itself_alone(n, poison, name, capfd):
    x = np.tile(with_values(np.arange(1.0, n + 1), n, np.float64, True), (3, 1, 1))
    x[1, 2, 1] = poison
    results, alone = (getattr(linalg, name)(y) for y in (x, x[0]))
    for result, expected in zip(*(r if isinstance(r, tuple) else [r] for r in (results, alone))):
        assert np.isnan(np.asarray(result[1])).all()
        close(result[2], np.asarray(expected))
    assert capfd.readouterr() == ("", "")


@both_kernels
@both_kinds
def test_the_gradient_of_a_singular_determinant(n, kind):
    shift = np.eye(n, k=1, dtype=kind)[::-1]
    dependent = noise((n, n), kind)
    dependent[:, 1] = 0
    for x in shift, dependent, np.zeros((n, n), kind):
        assert linalg.det(x).item() == 0
        assert [part.item() for part in linalg.slogdet(x)] == [0, -np.inf]
        check_slope(linalg.det, x.copy())


@both_kernels
@both_kinds
def test_repeated_eigenvalues(n, kind):
    x = with_values(repeated(n), n, kind, hermitian=True)

    def projector(x):
        v = linalg.eigh((x + adjoint(x)) / 2).eigenvectors[:, :2]
        return v @ adjoint(v)

    def oblique_projector(x):
        w, v = linalg.eig(x)
        return (v * (tn.real(w) < 1.2)) @ linalg.inv(v)

    check_slope(projector, x)
    check_slope(oblique_projector, x)
    check_slope(lambda x: tn.sum(linalg.eigvalsh((x + adjoint(x)) / 2) ** 3), x)
    check_slope(lambda x: tn.sum(linalg.eigvals(x) ** 3), x)


@both_kernels
@both_kinds
@pytest.mark.parametrize("extra", [0, 3])
@pytest.mark.parametrize("wide", [False, True])
def test_repeated_and_zero_singular_values(n, kind, extra, wide):
    values = repeated(n)
    full, low = (with_values(s, n + extra, kind) for s in (values, values * (values > 1)))
    full, low = (x.T.copy() if wide else x for x in (full, low))

    def projectors(x):
        u, _, vh = linalg.svd(x)
        return u[:, :2] @ adjoint(u[:, :2]) @ x @ adjoint(vh[2:]) @ vh[2:] + u[:, :2] @ vh[:2]

    for x in full, low:
        check_slope(projectors, x)
        check_slope(lambda x: tn.sum(linalg.svdvals(x) ** 2), x)
        check_slope(lambda x: linalg.truncated_svd(x, 2).discarded, x)
        check_slope(lambda x: linalg.pinv(x, rtol=0.4), x)
    check_slope(linalg.pinv, full)
    check_slope(lambda x: linalg.polar(x).U, full)
    check_slope(lambda x: linalg.polar(x).P, full)


@both_kernels
@both_kinds
def test_matrix_functions_at_repeated_and_zero_values(n, kind):
    jordan = 2 * np.eye(n, dtype=kind) + np.eye(n, k=1)
    for x in np.eye(n, dtype=kind), with_values(repeated(n), n, kind, True), jordan:
        for function in linalg.matrix_exp, linalg.matrix_sqrt:
            check_slope(function, x)
            check_slope(tn.grad(lambda x, f=function: tn.real(f(x)[0, 1])), x)
    b, g = noise((n, 2), kind), tn.asarray(noise((n, n), kind, 5))

    def by_factor(b):
        """The root of b b^H, by a way that has no zero eigenvalue."""
        return b @ linalg.inv(linalg.matrix_sqrt(adjoint(b) @ b)) @ adjoint(b)

    got, expected = (
        tn.grad(lambda b, f=f: tn.real(tn.sum(f(b) * g)))(tn.asarray(b))
        for f in (lambda b: linalg.matrix_sqrt(b @ adjoint(b)), by_factor)
    )
    close(got, np.asarray(expected), 1e-6)


@both_kernels
@pytest.mark.parametrize("name", ["eigh", "eig", "svd", "truncated_svd"])
def test_a_gradient_that_mixes_a_repeated_group_is_refused(n, name):
    distinct = with_values(np.arange(1.0, n + 1), n, np.float64, True)
    x = tn.asarray(np.stack([distinct, with_values(repeated(n), n, np.float64, True)]))

    def gradient(**options):
        def loss(x):
            vectors = getattr(linalg, name)(x, **options)[1 if name.startswith("eig") else 0]
            return tn.sum(tn.real(vectors) * tn.asarray(noise((n, n))))

        return tn.grad(loss)

    compiled = tn.compile(gradient())
    expected = np.asarray(compiled(tn.asarray(np.stack([distinct] * 2)))[0])
    for run in gradient(), compiled:
        with pytest.raises(RuntimeError, match=rf"{name}: the matrix at \[1\].*broadening"):
            run(x)
    broadened = np.asarray(gradient(broadening=1e-12)(x))
    assert np.isfinite(broadened).all()
    close(broadened[0], expected, 1e-9)


def test_other_gradients_that_do_not_exist_are_refused():
    eye, weights = tn.eye(4, dtype=tn.float64), tn.asarray(noise((4, 4)))
    tall = tn.asarray(noise((4, 2)))

    def rebuilt(x):
        w, v = linalg.eigh(x)
        return v * tn.exp(w) @ v.mT

    for function, x, reason in [
        (rebuilt, eye, "repeated"),
        (lambda x: linalg.qr(x, mode="complete").Q, tall, "extra columns"),
        (lambda x: linalg.svd(x).U, tall, "extra columns"),
        (lambda x: linalg.polar(x).U, 0 * eye, "full rank"),
    ]:
        with pytest.raises(RuntimeError, match=reason):
            tn.grad(lambda x, f=function: tn.sum(f(x) * weights))(x)
    for function in linalg.eigvalsh, linalg.svdvals, linalg.pinv:
        for outer in tn.jacfwd, tn.jacrev:
            with pytest.raises(RuntimeError, match="only the first derivative"):
                outer(tn.grad(lambda x, f=function: tn.sum(f(x) ** 2)))(eye)


def by_hand(name, f):
    """A matrix function that is written with a factorization."""

    def function(x):
        if name == "svd":
            u, s, vh = linalg.svd(x, full_matrices=False)
            return u * f(s) @ vh
        w, v = linalg.eig(x) if name == "eig" else linalg.eigh((x + adjoint(x)) / 2)
        return v * f(w)[..., None, :] @ (linalg.inv(v) if name == "eig" else adjoint(v))

    return function


@both_kinds
@pytest.mark.parametrize(
    ("name", "f", "x"),
    [
        ("eigh", tn.exp, np.eye(2)),
        ("eigh", tn.log, np.diag([1.0, 1, 2])),
        ("eigh", tn.sin, np.diag([0.0, 0, *range(1, 8), 7])),
        ("eig", tn.log, np.diag([1.0, 1, 2])),
        ("eig", tn.exp, np.diag([3.0, 3, 1, 2, 1, 3])),
        ("svd", tn.log, np.eye(3)),
        ("svd", tn.sin, np.zeros((2, 2))),
        ("svd", tn.sin, np.eye(10, 8) * [0, 0, 1, 1, 2, 3, 3, 3]),
        ("svd", tn.sin, np.eye(2, 3) * [0, 0, 1]),
        ("svd", tn.sin, np.eye(2, 3) * [0, 1, 0]),
    ],
)
def test_a_matrix_function_built_by_hand_is_right_or_refused(kind, name, f, x):
    """In the basis of the axes, the gradients of these losses would show nothing amiss."""
    function, x = by_hand(name, f), x.astype(kind)
    entry = (0, 1) if np.diag(x)[0] == np.diag(x)[1] else (0, 2)
    for loss in lambda x: tn.real(function(x)[entry]), lambda x: tn.real(tn.sum(function(x))):
        for gradient in tn.grad(loss), tn.compile(tn.grad(loss)):
            with pytest.raises(RuntimeError, match="repeated or zero"):
                gradient(tn.asarray(x))
    direction = noise(x.shape, kind)
    ends = [np.asarray(function(tn.asarray(x + step * direction))) for step in (1e-5, -1e-5)]

    def push(x, direction):
        return tn.jvp(function, (x,), (direction,))

    for run in push, tn.compile(push):
        value, slope = run(tn.asarray(x), tn.asarray(direction))
        close(value, np.asarray(function(tn.asarray(x))))
        close(slope, (ends[0] - ends[1]) / 2e-5, 1e-7)


def test_eig_finds_repeated_values_through_its_rounding():
    x = tn.asarray(with_values(np.arange(100) // 4 / 25, 100, np.float64, True))
    direction = tn.asarray(noise(x.shape))
    got, expected = (
        tn.jvp(f, (x,), (direction,))[1] for f in (by_hand("eig", tn.exp), linalg.matrix_exp)
    )
    close(got, np.asarray(expected), 1e-9)


def test_the_forward_jacobian_of_a_function_built_by_hand():
    x = tn.asarray(np.stack([np.diag([1.0, 2, 3]), np.diag([1.0, 2, 1])]))
    expected = tn.jacfwd(lambda x: linalg.matrix_exp((x + x.mT) / 2))(x)
    jacobian = tn.jacfwd(lambda x: (by_hand("eigh", tn.exp)(x),) * 2, has_aux=True)
    for run in jacobian, tn.compile(jacobian):
        slopes, value = run(x)
        close(slopes, np.asarray(expected))
        close(value, np.asarray(linalg.matrix_exp(x)))


@both_kinds
def test_values_and_subspaces_together_in_one_loss(kind):
    def loss(x):
        w, v = linalg.eigh((x + adjoint(x)) / 2)
        return tn.sum(w**3) + tn.sum(v[:, :2] @ adjoint(v[:, :2])) * w[2] + tn.sum(v[:, 2])

    check_slope(loss, np.diag([1, 1, 2, 3, 3]).astype(kind))


def test_derivatives_that_a_defective_or_singular_matrix_lacks():
    jordan, corner = tn.asarray([[1.0, 1], [0, 1]]), tn.asarray([[1.0, 0], [0, 0]])
    for transform in tn.grad, tn.jacfwd:
        for values in linalg.eigvals, lambda x: linalg.eig(x).eigenvalues:
            with pytest.raises(RuntimeError, match="too few vectors"):
                transform(lambda x, f=values: tn.real(tn.sum(f(x) ** 3)))(jordan)
    with pytest.raises(RuntimeError, match="raises its rank"):
        tn.jvp(linalg.matrix_sqrt, (corner,), (tn.eye(2),))
    close(
        tn.jvp(linalg.matrix_sqrt, (corner,), (jordan * corner[0, :, None],))[1], [[0.5, 1], [0, 0]]
    )
    with pytest.raises(RuntimeError, match="full rank"):
        tn.jvp(linalg.polar, (0 * corner,), (jordan,))


def test_columns_that_are_dependent_but_for_rounding_have_no_derivative():
    x = tn.asarray(np.outer([0.1, 0.7, 0.3], [1, 3]))
    for transform in tn.jacrev, tn.jacfwd:
        for factor in linalg.qr, linalg.lu:
            with pytest.raises(RuntimeError, match="dependent leading columns"):
                transform(lambda x, f=factor: f(x)[-2])(x)


@pytest.mark.parametrize("outer", [tn.jacfwd, tn.jacrev])
@pytest.mark.parametrize(
    ("loss", "x"),
    [
        (lambda x: linalg.eigh(x).eigenvectors[0, 2], np.diag([1.0, 1, 2])),
        (lambda x: tn.sum(linalg.eigvalsh(x) ** 2), np.diag([0.0, 0, 2])),
        (lambda x: tn.sum(linalg.svdvals(x) ** 2), np.eye(3, 2) * [1, 0]),
        (lambda x: linalg.svd(x).U[1, 0], np.eye(3, 2) * [1, 0]),
        (lambda x: linalg.pinv(x, rtol=0.6)[0, 2], np.diag([1.0, 1, 2])),
    ],
)
def test_a_second_derivative_has_repeated_values_in_it_that_the_loss_hides(outer, loss, x):
    with pytest.raises(RuntimeError, match="repeated or zero"):
        outer(tn.grad(loss))(tn.asarray(x))


def test_the_second_derivative_of_a_simple_eigenvalue_beside_repeated_ones():
    x = with_values(np.array([1.0, 2, 2, 2]), 4, np.float64, True)
    check_slope(tn.grad(lambda x: linalg.eigvalsh((x + x.mT) / 2)[0]), x)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_the_exponential_at_any_norm(kind):
    angles, tolerance = np.array([0, 1e-3, 1, 40]), 100 * np.finfo(kind).eps
    turn = np.array([[0, -1], [1, 0]])
    expected = [np.cos(angle) * np.eye(2) + np.sin(angle) * turn for angle in angles]
    close(linalg.matrix_exp((angles[:, None, None] * turn).astype(kind)), expected, tolerance)
    # Halving by the norm alone would take 27 squarings here, in place of 9.
    lopsided = linalg.matrix_exp(np.array([[1, 1e8], [0, -1]], kind))
    expected = [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]]
    np.testing.assert_allclose(lopsided, expected, 2**9 * np.finfo(kind).eps)


@both_kinds
def test_a_determinant_whose_partial_products_leave_the_range(kind):
    pivots = [[1e200, 1e200, 1e-200, -1e-200], [1e-200, 1e-200, 1e200, 1e200], [1e200] * 3 + [0]]
    x = tn.asarray(np.stack([np.diag(row) for row in pivots]).astype(kind))
    for det in linalg.det, tn.compile(linalg.det):
        close(det(x), [-1, 1, 0])


def test_small_eigenvalues_beside_a_large_one():
    x = np.array([[1e9, 0, 0], [0, 2, 1], [0, 1, 2]], np.float32)
    np.testing.assert_allclose(linalg.eigvalsh(x), [1, 3, 1e9], 1e-6)


def test_least_squares_fits_an_ill_conditioned_system():
    a = np.vander(np.linspace(0, 1, 50), 14)
    close(a @ np.asarray(linalg.lstsq(a, a.sum(1))[0]), a.sum(1), 1e-14)


@both_kinds
@pytest.mark.parametrize("shape", [(45, 13), (13, 45), (21, 21)])
@pytest.mark.parametrize("ranks", [(99, 99), (99, 5), (0, 7)])
@pytest.mark.parametrize("size", [1, 1e-200, 1e200])
def test_least_squares_of_larger_matrices_at_any_rank(kind, shape, ranks, size):
    m, n = shape
    a = size * np.stack([noise((m, k), kind) @ noise((k, n), kind, 1) for k in ranks])
    b = noise((m, 3), kind, 2)
    x, residuals, rank, values = map(np.asarray, linalg.lstsq(a, b))
    for i in range(2):
        expected, _, expected_rank, expected_values = np.linalg.lstsq(a[i], b)
        close(x[i] * size, expected * size)
        misses = np.sum(np.abs(a[i] @ expected - b) ** 2, 0)
        np.testing.assert_allclose(residuals[i], misses, rtol=1e-12, atol=1e-24)
        close(values[i] / size, expected_values / size)
        assert rank[i] == expected_rank


def test_least_squares_finds_a_low_rank_that_the_diagonal_hides():
    a, b = np.eye(30) - np.triu(np.ones((30, 30)), 1), noise(30)
    x, _, rank, _ = linalg.lstsq(a, b, rtol=1e-6)
    close(x, np.linalg.lstsq(a, b, 1e-6)[0])
    assert rank == 29


def test_square_roots_that_are_complex_or_missing():
    close(linalg.matrix_sqrt(np.diag([-4 + 0j, 9])), np.diag([2j, 3]))
    close(linalg.matrix_sqrt(np.array([[0.0, -2], [2, 0]])), [[1, -1], [1, 1]])
    for x, reason in [
        ([[-4, 0], [0, 9]], "real"),
        ([[-4, 1], [0, 9]], "real"),
        ([[0, 1], [0, 0]], "no square root"),
    ]:
        with pytest.raises(linalg.LinAlgError, match=reason):
            linalg.matrix_sqrt(np.array(x, float))


def test_eigenvectors_of_conjugate_pairs():
    x = noise((3, 7, 7))
    w, v = map(np.asarray, linalg.eig(x))
    assert (w.imag != 0).any()
    close(x @ v, v * w[:, None, :])


def test_truncation_by_tolerance():
    x = tn.asarray(np.stack([np.diag([4.0, 1, 0.01]), np.diag([4.0, 0.02, 0.01])]))
    _, s, _, discarded = linalg.truncated_svd(x, rtol=0.1)
    close(s, [[4, 1], [4, 0.02]])
    close(discarded, [1e-4, 1e-4])
    assert linalg.truncated_svd(x, 1, rtol=0.1).S.shape == (2, 1)
    assert linalg.matrix_rank(x, rtol=tn.asarray([0.1, 0.003])).tolist() == [2, 2]
    with pytest.raises(ValueError, match="inside a compiled function"):
        tn.compile(lambda x: linalg.truncated_svd(x, rtol=0.1).S)(x)


@pytest.mark.parametrize("order", [2, 3, 0.5, -1])
def test_complex_norms_of_infinities_and_at_the_ends_of_the_range(order):
    rows = np.array([[np.inf, 1j], [complex(1, -np.inf), 2], [3e30, 4e30j], [3e-30, 4e-30j]])
    found = linalg.vector_norm(tn.asarray(rows, dtype=tn.complex64), axis=1, ord=order)
    np.testing.assert_allclose(found, np.linalg.norm(np.abs(rows), order, axis=1), 1e-6)


def test_norms_stay_in_range_and_have_a_gradient_at_zero():
    for size in 1e-30, 1, 1e30:
        x = tn.asarray([3.0 * size, 4.0 * size])
        assert linalg.vector_norm(x).item() == pytest.approx(5 * size, rel=1e-6, abs=0)
        assert linalg.vector_norm(x, ord=-2).item() == pytest.approx(2.4 * size, rel=1e-6, abs=0)
        close(tn.grad(linalg.vector_norm)(x), [0.6, 0.8], 1e-6)
    assert linalg.vector_norm(tn.asarray([1, np.inf])).item() == np.inf
    for order in 1, 2, 3:
        assert not tn.grad(lambda x, p=order: linalg.vector_norm(x, ord=p))(tn.zeros(2)).any()


def test_one_matrix_with_a_batch_of_right_sides():
    a, b = noise((12, 12)), noise((3, 2, 12, 4), seed=1)
    for solve in linalg.solve, tn.vmap(linalg.solve, (None, 0)):
        close(solve(tn.asarray(a), tn.asarray(b)), np.linalg.solve(a, b))


def test_threads_call_lapack_at_once():
    matrices = [noise(shape) for shape in [(150, 150), (6, 20, 20)] * 4]
    with ThreadPoolExecutor(4) as pool:
        for x, values in zip(matrices, pool.map(linalg.svdvals, matrices)):
            close(values, np.linalg.svdvals(x))


PROCESS = """
import os, tenon as tn
def loaded(): return "openblas" in open("/proc/self/maps").read()
tn.linalg.solve(tn.eye(4), tn.ones(4))
assert not loaded() and len(os.listdir("/proc/self/task")) == 1
x = tn.randn(300, 300, dtype=tn.float64)
expected = tn.linalg.svdvals(x)
if os.fork() == 0:
    os._exit(not tn.allclose(tn.linalg.svdvals(x), expected))
assert os.wait()[1] == 0 and tn.allclose(tn.linalg.svdvals(x), expected)
"""


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads /proc")
def test_lapack_loads_late_and_works_after_a_fork():
    subprocess.run([sys.executable, "-c", PROCESS], check=True, timeout=60)
