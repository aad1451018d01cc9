"""The FFT at each kind of length and layout. The op table has its options and derivatives."""

import numpy as np
import pytest

import tenon as tn

PRECISIONS = pytest.mark.parametrize("dtype", ["complex64", "complex128"])
# Every radix and tail, primes past the largest radix, and both sides of each choice of method.
LENGTHS = [*range(1, 70), 127, 128, 134, 243, 257, 512, 539, 1000, 1009, 1024, 3721, 4096, 4100]


def noise(shape, dtype):
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    return (parts[0] + 1j * parts[1]).astype(dtype)


def check(name, x, **options):
    """Against NumPy in extended precision, by the norm of the error."""
    got = np.asarray(getattr(tn.fft, name)(tn.asarray(x), **options))
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, np.longdouble)), **options)
    assert got.shape == expected.shape
    error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
    assert error <= 4 * np.finfo(x.dtype).eps, (name, x.shape, options)


@PRECISIONS
@pytest.mark.parametrize("shape, axis", [((1, -1), 1), ((19, -1), 1), ((-1, 19), 0)])
def test_each_length(dtype, shape, axis):
    for n in LENGTHS:
        z = noise([n if size < 0 else size for size in shape], dtype)
        check("ifft" if n % 3 else "fft", z, axis=axis)
        check("ihfft" if n % 3 == 1 else "rfft", z.real.copy(), axis=axis)
        check("hfft" if n % 3 == 2 else "irfft", z, n=n, axis=axis)


@PRECISIONS
@pytest.mark.parametrize("n", [2**17, 3**10 * 2, 50021])
def test_threads_share_a_long_line(dtype, n):
    z = noise([n], dtype)
    check("fft", z)
    check("rfft", z.real)


def test_a_line_does_not_affect_its_neighbours():
    x = np.ones((20, 12), np.float32)
    x[3, 5] = np.nan
    for transform in (tn.fft.fft, tn.fft.rfft, tn.fft.irfft):
        spoiled = np.isnan(np.asarray(transform(x))).any(axis=1)
        assert spoiled.tolist() == [row == 3 for row in range(20)]


@pytest.mark.parametrize("n", [6, 7])
def test_imaginary_parts_that_a_real_signal_cannot_have_are_ignored(n):
    z = noise([4], "complex128")
    spoiled = z.copy()
    spoiled.imag[[0, 3] if n == 6 else 0] = np.nan
    np.testing.assert_allclose(tn.fft.irfft(spoiled, n), np.fft.irfft(z, n), atol=1e-15)


def test_lengths_and_axes_may_be_left_out():
    z = noise([3, 4, 5], "complex128")
    np.testing.assert_allclose(tn.fft.fftn(z), np.fft.fftn(z), atol=1e-13)
    np.testing.assert_allclose(tn.fft.fftn(z, (-1, 7)), np.fft.fft2(z, (4, 7)), atol=1e-13)
    np.testing.assert_allclose(tn.fft.irfft2(z, dim=(0, 1)), np.fft.irfft2(z, axes=(0, 1)))
    np.testing.assert_array_equal(tn.fft.fftn(z, axes=()), z)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x: tn.fft.fft(x, n=0), ValueError, "fft: the length must be at least 1, not 0"),
        (lambda x: tn.fft.irfft(x[:, :1]), ValueError, "irfft: the length"),
        (lambda x: tn.fft.ifft(x, axis=2), IndexError, "ifft"),
        (lambda x: tn.fft.rfft(x * 1j), TypeError, "rfft"),
        (lambda x: tn.fft.fft(x, norm="unit"), ValueError, "ortho"),
        (lambda x: tn.fft.fftn(x, (2, 2, 2)), ValueError, r"\[2, 2, 2\] do not fit 2 axes"),
        (lambda x: tn.fft.fftn(x, axes=(0, -2)), ValueError, "fftn"),
        (lambda x: tn.fft.rfftn(x, axes=()), ValueError, "needs an axis"),
        (lambda x: tn.fft.fftfreq(0), ValueError, "fftfreq"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call(tn.ones((2, 3)))
