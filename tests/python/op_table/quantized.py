"""Rows for quantized weights. The gguf package is the reference."""

import numpy as np
import pytest

from .dtypes import FLOAT, rounded
from .row import RUNNING, Dtype, Op, args

BLOCK_BYTES = {"Q4_0": 18, "Q4_1": 20, "Q5_0": 22, "Q5_1": 24, "Q8_0": 34}
BLOCK_BYTES |= {"Q4_K": 144, "Q5_K": 176, "Q6_K": 210}


def blocks(d):
    name = d.choice(*BLOCK_BYTES)
    *rows, count = d.shape(1, 3, work=0.05 if d.extent in ("tiles", "threads") else 1)
    return args(d.tensor((*rows, count * BLOCK_BYTES[name]), dtype="uint8"), name, Dtype(d.dtype))


def dequantize(data, name, dtype):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType[name]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    shape = (*data.shape[:-1], data.shape[-1] // size * values)
    if not data.size:
        return np.zeros(shape)
    return gguf.dequantize(data.reshape(-1, size).copy(), kind).reshape(shape)


def values(d):
    *rows, count = d.shape(1, 3, work=0.05 if d.extent in ("tiles", "threads") else 1)
    shape = (*rows, 32 * count)
    x = d.operand(shape, lambda s: rounded(d.rng.uniform(-3, 3, s), d.dtype))
    return args(x, d.choice("Q8_0", "Q4_0"))


def quantize(x, name):
    gguf = pytest.importorskip("gguf")
    shape = (*x.shape[:-1], x.shape[-1] // 32 * BLOCK_BYTES[name])
    if not x.size:
        return np.zeros(shape, np.uint8)
    rows = x.astype("f4").reshape(-1, 32)
    return gguf.quantize(rows, gguf.GGMLQuantizationType[name]).reshape(shape)


def matrix(d, rows):
    """Small bytes, so that any two of them are a small scale."""
    name = d.choice(*BLOCK_BYTES)
    count = 1 if "K" in name else d.integer(0 if d.extent == "empty" else 1, 3)
    shape = rows, count * BLOCK_BYTES[name]
    table = d.operand(shape, lambda s: d.rng.integers(0, 0x1C, s), "uint8")
    return table, name, count * (256 if "K" in name else 32)


def linear(d):
    *rows, out = d.shape(1, 3, work=0.01 if d.extent in ("tiles", "threads") else 1)
    table, name, width = matrix(d, out)
    return args(d.tensor((*rows, width)), table, name, d.tensor((out,)) if d.flag() else None)


def exact_linear(x, data, name, bias):
    return x @ dequantize(data, name, None).astype("f8").T + (0 if bias is None else bias)


def round_runs(x):
    """Rounds each run of 32 values to 255 even steps."""
    runs = x.astype("f4").reshape(-1, 32)
    largest = np.abs(runs).max(1, keepdims=True, initial=2.0**-119)
    return (np.rint(runs * (127 / largest)) * (largest.astype("f8") / 127)).reshape(x.shape)


def lookup(d):
    rows = d.integer(1, 9)
    table, name, _ = matrix(d, rows)
    return args(d.indices(d.shape(0, 2, work=0.01), rows), table, name, Dtype(d.dtype))


def own_dtype(case):
    return case.dtype


ROWS = [
    Op("dequantize", FLOAT, blocks, dequantize, result=own_dtype, all_dtypes=False),
    Op("quantize", FLOAT, values, quantize, differentiable=False),
    Op("F.quantized_linear", ("float64",), linear, exact_linear, RUNNING, all_dtypes=False),
    Op(
        "F.quantized_linear that rounds",
        tuple(dtype for dtype in FLOAT if dtype != "float64"),
        linear,
        lambda x, *rest: exact_linear(round_runs(x), *rest),
        RUNNING,
        differentiable=False,  # by differences; test_quantized.py has the derivatives
        all_dtypes=False,
    ),
    Op(
        "F.quantized_embedding",
        FLOAT,
        lookup,
        lambda indices, data, name, dtype: dequantize(data[indices], name, dtype),
        result=own_dtype,
        all_dtypes=False,
    ),
]
