"""Rows for quantized weights. The gguf package is the reference."""

import numpy as np
import pytest

from .dtypes import FLOAT
from .row import Dtype, Op, args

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


ROWS = [
    Op("dequantize", FLOAT, blocks, dequantize, result=lambda case: case.dtype, all_dtypes=False)
]
