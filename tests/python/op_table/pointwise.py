"""Rows for the functions of each element."""

import math
import operator

import numpy as np

from .dtypes import (
    ANY,
    BITS,
    COMPLEX,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMERIC,
    ORDERED,
    REAL,
    real_part,
    rounded,
)  # fmt: skip
from .row import ROUNDED, SUMMED, Dtype, Op, args

POSITIVE = (0.1, 8)


def unary(low=-3, high=3):
    return lambda d: args(d.tensor(within=(low, high)))


def binary(first=(-3, 3), second=(-3, 3)):
    return lambda d: args(*map(d.tensor, d.broadcastable(2), [first, second]))


def with_zeros(count):
    return lambda d: args(*map(d.sparse, d.broadcastable(count)))


def with_specials(d):
    def sample(shape):
        values = d.values(shape, d.dtype)
        if d.dtype not in INEXACT:
            return values
        specials = [np.nan, np.inf, -np.inf, -0.0]
        if d.dtype in COMPLEX:
            specials += [complex(1, np.nan), complex(1, np.inf), complex(np.nan, np.inf)]
        return np.where(d.rng.random(shape) < 0.4, d.rng.choice(specials, shape), values)

    return args(d.operand(d.shape(), sample))


def real_with_complex(d):
    dtypes = d.choice((d.dtype, real_part(d.dtype)), (real_part(d.dtype), d.dtype))
    shapes = d.broadcastable(2)
    return args(*(d.tensor(shape, POSITIVE, dtype) for shape, dtype in zip(shapes, dtypes)))


def with_number(d):
    pair = d.tensor(), d.number()
    return args(*pair[:: d.choice(1, -1)])


def shifts(d):
    x, counts = d.broadcastable(2)
    least = -2 if d.dtype.startswith("int") else 0
    return args(d.tensor(x), d.between(counts, least, np.iinfo(d.dtype).bits + 2, d.dtype))


def powers(d):
    base, exponent = d.broadcastable(2)
    if d.dtype in INTEGER:
        return args(d.tensor(base), d.between(exponent, 0, 70, d.dtype))
    return args(d.tensor(base, within=(0.2, 3)), d.tensor(exponent, within=(-2, 2)))


def clip(d):
    x = d.tensor()
    low, high = (d.choice(None, *[d.tensor(d.shrunk(x.shape))] * 3) for _ in range(2))
    return args(x, min=low, max=high)


def where(d):
    condition, x, y = d.broadcastable(3)
    return args(d.mask(condition), d.tensor(x), d.tensor(y))


def isclose(d):
    return args(*map(d.tensor, d.broadcastable(2)), rtol=d.choice(0, 0.5), atol=d.choice(0, 0.25))


def nearly_equal(d):
    """Equal, or different in one element."""
    x = d.tensor()
    values = x.values.copy()
    if values.size and d.flag():
        place = d.integer(0, values.size - 1)
        values.flat[place] = not values.flat[place]
    return args(x, d.operand(x.shape, lambda _: values, broadcast=False))


def in_place(d):
    x = d.target(within=(0.2, 3))
    if d.dtype in INTEGER:
        return args(x, d.between(d.shrunk(x.shape), 0, 9, d.dtype))
    return args(x, d.tensor(d.shrunk(x.shape), within=(0.2, 2)))


def astype_to(dtype):
    def arguments(d):
        return args(d.tensor(within=(-300, 300)), Dtype(dtype))

    return Op(f"astype to {dtype}", ANY, arguments, astype, result=lambda case: dtype,
              differentiable=dtype in ("float64", "complex128"))  # fmt: skip


SHORTHANDS = {
    "bool": "bool",
    "int": "int32",
    "long": "int64",
    "half": "float16",
    "bfloat16": "bfloat16",
    "float": "float32",
    "double": "float64",
}


def shorthand(method):
    dtype = SHORTHANDS[method]
    return Op(f"Tensor.{method}", ("float64",), unary(), lambda x: astype(x, dtype),
              result=lambda case: dtype, differentiable=False, all_dtypes=False)  # fmt: skip


def astype(x, dtype):
    if dtype == "bool":
        return x != 0
    x = x if dtype in COMPLEX else x.real
    if dtype in INTEGER and x.dtype.kind == "f":
        x = np.clip(x, max(np.iinfo(dtype).min, -1000), min(np.iinfo(dtype).max, 1000))
    return rounded(x, dtype)


def nextafter_in(dtype):
    def reference(x, y):
        if dtype != "bfloat16":
            return np.nextafter(x.astype(dtype), y.astype(dtype)).astype(float)
        just_past = np.nextafter(x, y)
        step = np.maximum(np.ldexp(1.0, np.frexp(just_past)[1] - 8) * (x != 0), 2.0**-133)
        return x + np.sign(y - x) * step

    return Op(f"nextafter in {dtype}", (dtype,), binary(), reference, all_dtypes=False)


def erfc(x):
    return np.asarray(np.frompyfunc(math.erfc, 1, 1)(x), float)


def erf(x):
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), float)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x, approximate="none"):
    if approximate == "tanh":
        return x * sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return x * erfc(-x / math.sqrt(2)) / 2


def clamp(x, min, max):
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def updates(name, dtypes, error=ROUNDED):
    return Op(f"Tensor.__{name}__", dtypes, in_place, getattr(operator, name), error, writes=True)


ROWS = [
    Op("positive", NUMERIC, unary()),
    Op("negative", NUMERIC, unary()),
    Op("abs", NUMERIC, unary(), error=ROUNDED),
    Op("sign", NUMERIC, unary(), error=ROUNDED, in_torch="sgn"),
    Op("square", NUMERIC, unary(), error=ROUNDED),
    Op("reciprocal", INEXACT, unary(), error=ROUNDED),
    Op("add", ANY, binary()),
    Op("subtract", NUMERIC, binary()),
    Op("multiply", ANY, binary(), error=ROUNDED),
    Op("chain", INEXACT, binary(), np.multiply, ROUNDED, in_torch="mul"),
    Op("divide", INEXACT, binary(), error=ROUNDED),
    *(Op(f"{name} real with complex", COMPLEX, real_with_complex, error=ROUNDED, all_dtypes=False)
      for name in ("add", "subtract", "multiply", "divide")),
    *(Op(f"{name} with a number", NUMERIC, with_number, error=ROUNDED, all_dtypes=False)
      for name in ("add", "subtract", "multiply", "equal")),
    Op("floor_divide", REAL, binary(), error=ROUNDED),
    Op("remainder", REAL, binary(), error=ROUNDED),
    Op("maximum", ORDERED, binary()),
    Op("minimum", ORDERED, binary()),
    Op("clip", REAL, clip, clamp, all_dtypes=False),
    Op("floor", REAL, unary()),
    Op("ceil", REAL, unary()),
    Op("trunc", REAL, unary()),
    Op("round", NUMERIC, unary()),
    Op("copysign", FLOAT, binary()),
    *map(nextafter_in, FLOAT),
    Op("sqrt", INEXACT, unary(*POSITIVE), error=ROUNDED),
    Op("rsqrt", INEXACT, unary(*POSITIVE), lambda x: 1 / np.sqrt(x), ROUNDED),
    Op("hypot", FLOAT, binary(), error=ROUNDED),
    Op("pow", NUMERIC, powers, error=ROUNDED),
    Op("exp", INEXACT, unary(), error=ROUNDED),
    Op("expm1", INEXACT, unary(), error=ROUNDED),
    Op("log", INEXACT, unary(*POSITIVE), error=ROUNDED),
    # NumPy's complex log1p rounds 1 + x first, so the reference takes more bits.
    Op("log1p", INEXACT, unary(-0.9, 8),
       lambda x: np.log1p(x * np.longdouble(1)).astype(x.dtype), ROUNDED),
    Op("log2", INEXACT, unary(*POSITIVE), error=ROUNDED),
    Op("log10", INEXACT, unary(*POSITIVE), error=ROUNDED),
    Op("logaddexp", FLOAT, binary(), error=SUMMED),
    Op("sin", INEXACT, unary(-7, 7), error=ROUNDED),
    Op("cos", INEXACT, unary(-7, 7), error=ROUNDED),
    Op("tan", INEXACT, unary(-1.4, 1.4), error=ROUNDED),
    Op("asin", INEXACT, unary(-0.95, 0.95), error=ROUNDED),
    Op("acos", INEXACT, unary(-0.95, 0.95), error=ROUNDED),
    Op("atan", INEXACT, unary(), error=ROUNDED),
    Op("atan2", FLOAT, binary(), error=ROUNDED),
    Op("sinh", INEXACT, unary(), error=ROUNDED),
    Op("cosh", INEXACT, unary(), error=ROUNDED),
    Op("tanh", INEXACT, unary(), error=ROUNDED),
    Op("asinh", INEXACT, unary(), error=ROUNDED),
    Op("acosh", INEXACT, unary(1.1, 8), error=ROUNDED),
    Op("atanh", INEXACT, unary(-0.95, 0.95), error=ROUNDED),
    Op("erf", FLOAT, unary(), erf, ROUNDED),
    Op("sigmoid", FLOAT, unary(-9, 9), sigmoid, ROUNDED),
    Op("F.relu", REAL, unary(), lambda x: np.maximum(x, 0)),
    Op("F.softplus", FLOAT, unary(-9, 9), lambda x: np.logaddexp(x, 0), ROUNDED),
    Op("F.silu", FLOAT, unary(-9, 9), lambda x: x * sigmoid(x), ROUNDED),
    Op("F.gelu", FLOAT, unary(), gelu, SUMMED),
    Op("F.gelu by tanh", FLOAT, lambda d: args(d.tensor(), approximate="tanh"), gelu, SUMMED),
    Op("gelu_tanh", FLOAT, unary(), lambda x: gelu(x, "tanh"), SUMMED,
       in_torch="F.gelu({0}, approximate='tanh')"),
    Op("bitwise_invert", BITS, unary(), in_torch="bitwise_not"),
    Op("bitwise_and", BITS, binary()),
    Op("bitwise_or", BITS, binary()),
    Op("bitwise_xor", BITS, binary()),
    Op("bitwise_left_shift", INTEGER, shifts, all_dtypes=False),
    Op("bitwise_right_shift", INTEGER, shifts, all_dtypes=False),
    Op("logical_not", ANY, with_zeros(1)),
    Op("logical_and", ANY, with_zeros(2)),
    Op("logical_or", ANY, with_zeros(2)),
    Op("logical_xor", ANY, with_zeros(2)),
    Op("isnan", ANY, with_specials),
    Op("isinf", ANY, with_specials),
    Op("isfinite", ANY, with_specials),
    Op("signbit", REAL, with_specials),
    Op("equal", ANY, with_zeros(2)),
    Op("not_equal", ANY, with_zeros(2)),
    Op("less", ORDERED, binary()),
    Op("less_equal", ORDERED, binary()),
    Op("greater", ORDERED, binary()),
    Op("greater_equal", ORDERED, binary()),
    Op("where", ANY, where),
    Op("isclose", ("float64", "complex128"), isclose, all_dtypes=False),
    Op("allclose", NUMERIC, nearly_equal, dynamic=True, all_dtypes=False),
    Op("array_equal", ANY, nearly_equal, dynamic=True),
    *map(astype_to, ANY),
    Op("Tensor.to", ANY, lambda d: args(d.tensor(), Dtype("complex128")), astype,
       result=lambda case: "complex128"),
    *map(shorthand, SHORTHANDS),
    updates("iadd", ANY),
    updates("isub", NUMERIC),
    updates("imul", ANY),
    updates("itruediv", INEXACT),
    updates("ifloordiv", REAL),
    updates("imod", REAL),
    updates("ipow", NUMERIC),
    updates("iand", BITS),
    updates("ior", BITS),
    updates("ixor", BITS),
    updates("ilshift", INTEGER),
    updates("irshift", INTEGER),
]  # fmt: skip
