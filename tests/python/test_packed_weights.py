"""A compiled function packs its convolutions' weights once, and must notice every change."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def correlate(x, weight, stride=1):
    """With a padding that keeps the size, in f64."""
    taps = weight.shape[2:]
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *[(n // 2, n // 2) for n in taps]])
    windows = np.lib.stride_tricks.sliding_window_view(x, taps, tuple(range(2, x.ndim)))
    windows = windows[(slice(None),) * 2 + (slice(None, None, stride),) * len(taps)]
    summed = [1, *range(x.ndim, windows.ndim)], list(range(1, x.ndim))
    return np.moveaxis(np.tensordot(windows, weight, summed), -1, 1)


def assert_close(actual, expected):
    scale = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=1e-5 * scale)


@pytest.mark.parametrize(
    ("image", "out", "taps", "stride"),
    [
        ((1, 40, 23, 30), 70, 3, 1),  # tiles of 4
        ((1, 130, 7, 7), 200, 3, 1),  # tiles of 2
        ((2, 256, 3, 5), 128, 3, 1),
        ((1, 64, 1, 1), 17, 3, 1),  # panels, from here
        ((1, 3, 33, 31), 64, 7, 2),
        ((1, 70, 13, 9), 150, 3, 2),
        ((1, 600, 2, 4), 129, 1, 1),
        ((1, 20, 50), 33, 5, 1),
        ((1, 5, 4, 6, 5), 48, 3, 1),
    ],
)
def test_values(image, out, taps, stride):
    spatial = len(image) - 2
    x, weight, bias = noise(*image), noise(out, image[1], *[taps] * spatial), noise(out)
    flipped, b = tn.flip(tn.asarray(weight[::-1].copy(), copy=True), axis=0), tn.asarray(bias)
    conv = [F.conv1d, F.conv2d, F.conv3d][spatial - 1]
    f = tn.compile(lambda x: conv(x, flipped, b, stride=stride, padding=taps // 2))
    for _ in range(2):
        assert_close(
            f(tn.asarray(x)), correlate(x, weight, stride) + bias.reshape(-1, *[1] * spatial)
        )
    assert "u8" in f.dump()


def layer(weight):
    return tn.compile(lambda x: F.conv2d(x, weight, padding=1))


def test_every_kind_of_change_is_seen():
    x, values = noise(1, 32, 12, 12), noise(32, 32, 3, 3)
    weight = tn.asarray(values, copy=True)
    f = layer(weight)

    def check(factor):
        assert_close(f(tn.asarray(x)), factor * correlate(x, values))

    check(1)
    weight[:] *= 2
    check(2)
    tn.compile(lambda: weight.mul_(2).sum())()
    check(4)
    lent = np.asarray(weight)
    for factor in 8, 16:
        lent *= 2
        check(factor)
    del lent
    check(16)
    assert f.stats().recordings == 1


def test_memory_that_numpy_owns_is_read_afresh():
    x, values = noise(1, 32, 12, 12), noise(32, 32, 3, 3)
    f = layer(tn.from_dlpack(values))
    for _ in range(3):
        assert_close(f(tn.asarray(x)), correlate(x, values))
        values *= 2


@pytest.mark.parametrize("side", [5, 20])
def test_an_infinity_stays_in_its_windows(side):
    x, values = noise(1, 64, side, side), noise(64, 64, 3, 3)
    x[0, 3, 1, 2] = np.inf
    assert_close(layer(tn.asarray(values, copy=True))(tn.asarray(x)), correlate(x, values))


def test_plans_share_one_copy_which_goes_with_them():
    weight, images = tn.randn((64, 64, 3, 3)), [tn.randn((1, 64, n, n)) for n in (20, 24, 28)]
    gc.collect()
    before, f, held = tn.memory_stats()["live_bytes"], layer(weight), []
    for x in images:
        f(x)
        held.append(tn.memory_stats()["live_bytes"] - before)
    assert 4 * 4 * weight.size <= held[0] <= held[-1] < 5 * 4 * weight.size
    f.reset()
    assert tn.memory_stats()["live_bytes"] == before


def test_threads_may_find_it_stale_together():
    x, values = noise(1, 32, 12, 12), noise(32, 32, 3, 3)
    weight, image = tn.asarray(values, copy=True), tn.asarray(x)
    f, expected = layer(weight), correlate(x, values)
    with ThreadPoolExecutor(4) as pool:
        for turn in range(10):
            for y in list(pool.map(f, [image] * 4)):
                assert_close(y, expected * 2**turn)
            weight.mul_(2)
