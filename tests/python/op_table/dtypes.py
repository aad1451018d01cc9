"""Dtypes by name, and moving values between NumPy and Tenon.

On NumPy's side floating-point values are always wide (float64 or complex128), which makes the
references more exact than what they check, and needs no bfloat16.
"""

import numpy as np

import tenon as tn

BOOL = ("bool",)
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")
FLOAT = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTEGER = SIGNED + UNSIGNED
BITS = BOOL + INTEGER
REAL = INTEGER + FLOAT
ORDERED = BOOL + REAL
INEXACT = FLOAT + COMPLEX
NUMERIC = REAL + COMPLEX
ANY = BOOL + NUMERIC

REAL_PART = {"complex64": "float32", "complex128": "float64"}
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-149, "float64": 5e-324}
NAMES = {getattr(tn, name): name for name in ANY}


class Under:
    """What is under test."""

    device = "cpu"  # set by --device


def name_of(tensor):
    return NAMES[tensor.dtype]


def real_part(dtype):
    return REAL_PART.get(dtype, dtype)


def wide(dtype):
    return "complex128" if dtype in COMPLEX else "float64" if dtype in FLOAT else dtype


def rounded(values, dtype):
    """The nearest values that `dtype` holds, kept wide."""
    values = np.asarray(values)
    if dtype != "bfloat16":
        return values.astype(dtype).astype(wide(dtype), copy=False)
    values = values.astype(np.float64)
    step = np.maximum(np.ldexp(1.0, np.frexp(values)[1] - 8), SMALLEST[dtype])
    return rounded(np.round(values / step) * step, "float32")


def to_tensor(values, dtype, device=None):
    held = np.array(values, "float32" if dtype == "bfloat16" else dtype, order="C")
    tensor = tn.astype(tn.asarray(held, device="cpu"), getattr(tn, dtype))
    return tensor.to(device or Under.device)


def to_numpy(tensor):
    dtype, tensor = name_of(tensor), tensor.detach().cpu()
    return np.array(tn.astype(tensor, tn.float32) if dtype == "bfloat16" else tensor, wide(dtype))
