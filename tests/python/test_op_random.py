"""Every random op: its distribution, and that a seed fixes its draws."""

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from op_table import random
from op_table.dtypes import to_numpy

pytestmark = pytest.mark.any_device

each_distribution = pytest.mark.parametrize("row", random.ROWS, ids=repr)


def drawn(row, ones, seed):
    tn.manual_seed(seed)
    result = row.draw(ones)
    assert result.shape == ones.shape
    return to_numpy(result)


@each_distribution
def test_distribution(row, seed):
    points = np.arange(-4, 5, 1 / 8) + 1 / 16
    for dtype in row.dtypes:
        values = drawn(row, tn.ones((201, 199), dtype=getattr(tn, dtype)), seed).ravel()
        for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
            below = np.searchsorted(np.sort(part), points, side="right") / part.size
            # Chance passes 0.015 less than once in 1e7 runs, by the DKW inequality.
            assert np.abs(below - row.cdf(points)).max() < 0.015, dtype
            assert abs(np.corrcoef(part[1:], part[:-1])[0, 1]) < 0.03, dtype


@each_distribution
def test_a_seed_fixes_the_draws_whatever_the_threads_or_layout(row, seed):
    dtype, threads = getattr(tn, row.dtypes[-1]), tn.get_num_threads()
    expected = drawn(row, tn.ones((401, 399), dtype=dtype), seed)
    assert not np.array_equal(drawn(row, tn.ones((401, 399), dtype=dtype), seed + 1), expected)
    try:
        for count in (1, 3):
            tn.set_num_threads(count)
            odd = tn.ones((399, 802), dtype=dtype).T[::-2]
            np.testing.assert_array_equal(drawn(row, odd, seed), expected)
    finally:
        tn.set_num_threads(threads)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("samples", "replacement"), [(8, True), (1, False)])
def test_a_few_samples_of_long_rows(samples, replacement, dtype, seed):
    places, shares = [0, 127, 128, 130, 4098], np.array([1, 2, 1, 8, 4]) / 16
    weights = np.zeros(4099)
    weights[places] = shares * 2.0**128  # their sum overflows f32
    rows = tn.broadcast_to(tn.asarray(weights, dtype=getattr(tn, dtype)), (2000 // samples, 4099))
    tn.manual_seed(seed)
    drawn = to_numpy(tn.multinomial(rows, samples, replacement))
    assert drawn.shape == (2000 // samples, samples)
    found, counts = np.unique(drawn, return_counts=True)
    assert found.tolist() == places
    # Chance passes 0.06 less than once in 1e6 runs.
    np.testing.assert_allclose(counts / drawn.size, shares, atol=0.06)


def test_dropout_passes_the_gradient_through_what_it_kept():
    x = tn.ones((50, 70), requires_grad=True)
    y = F.dropout(x.T, 0.5)
    y.backward(tn.full(y.shape, 3.0))
    np.testing.assert_array_equal(to_numpy(x.grad.T), 3 * to_numpy(y))
