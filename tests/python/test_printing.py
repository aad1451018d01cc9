"""The default style prints what NumPy prints."""

import locale
import subprocess

import numpy as np
import pytest

import tenon

pytestmark = pytest.mark.any_device

FLOATS = ["float16", "float32", "float64", "complex64", "complex128"]
SPECIAL = [0.0, -0.0, np.nan, np.inf, -np.inf, 1e-4, 1e3, 1e6, 1e8, 1e16, 0.999999999]


def draw_floats(rng, shape):
    """Values of one of the kinds that take different paths: round, mixed in size, or special."""
    low = rng.choice([-320, -44, -8, -4, -1, 0, 0, 0, 2, 6, 14, 36, 99])
    exponents = low + rng.integers(0, rng.choice([1, 1, 2, 4]), shape)
    digits = rng.uniform(rng.choice([-10, 1]), 10, shape).round(rng.choice([0, 1, 3, 17]))
    values = digits * 10.0**exponents
    if rng.random() < 0.15:
        values = 2.0 ** (3 * exponents + rng.integers(0, 3, shape))
    return np.where(rng.random(shape) < rng.choice([0, 0, 0.3]), rng.choice(SPECIAL, shape), values)


@np.errstate(over="ignore")
def draw(rng, dtype):
    shape = tuple(rng.choice([0, 1, 1, 2, 2, 3, 3, 7, 12], rng.integers(0, 4)))
    if dtype not in FLOATS:
        bits = rng.integers(-(2**63), 2**63, shape) >> rng.integers(0, 64)
        return np.asarray(bits & 1 if dtype == "bool" else bits).astype(dtype)
    values = np.empty(shape, dtype)
    values.real = draw_floats(rng, shape)
    if values.dtype.kind == "c":
        values.imag = draw_floats(rng, shape)
    return values


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", *FLOATS])
def test_rows_are_numpys(dtype):
    rng = np.random.default_rng(0)
    for _ in range(300):
        values = draw(rng, dtype)
        assert str(tenon.asarray(values)) == str(values)


@pytest.mark.parametrize("dtype", ["int16", *FLOATS])
def test_options_mean_what_they_do_in_numpy(dtype):
    rng = np.random.default_rng(0)
    for _ in range(200):
        values = np.atleast_1d(draw(rng, dtype))
        shared = {
            "precision": int(rng.choice([0, 2, 8, 20])),
            "threshold": int(rng.choice([0, 20, 1000])),
            "separator": str(rng.choice([" ", ", ", ",", " | "])),
        }
        edge, width, indent = (int(n) for n in rng.integers([1, 5, 0], [4, 100, 9]))
        text = tenon.to_string(
            tenon.asarray(values), edge_items=edge, line_width=width, indent=indent, **shared
        )
        assert text == np.array2string(
            values, edgeitems=edge, max_line_width=width, prefix=" " * indent, **shared
        )


def test_a_locale_with_a_decimal_comma_changes_nothing(tmp_path, monkeypatch):
    command = ["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "comma"]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("localedef cannot make a German locale; install the package `locales`")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "comma")
        assert str(tenon.asarray([1.5, 0.1])) == "[1.5 0.1]"
        assert tenon.to_string(tenon.asarray([1.5]), "line") == "[1.50000000]"
        assert locale.localeconv()["decimal_point"] == ","
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)
