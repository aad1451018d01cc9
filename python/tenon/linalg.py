"""Linear algebra on batches of matrices: the Array API standard's extension, and more."""

import math
import typing

from . import _linalg, _tenon
from ._linalg import *  # noqa: F403
from ._tenon import LinAlgError as LinAlgError
from ._tenon import matmul as matmul
from ._tenon import matrix_transpose as matrix_transpose
from ._tenon import outer as outer
from ._tenon import tensordot as tensordot
from ._tenon import vecdot as vecdot
from ._typing import ArrayLike

_Order = float | typing.Literal["fro", "nuc"]
_ORDERS = ("fro", "nuc", 2, -2, 1, -1, math.inf, -math.inf)  # as in tn_matrix_norm


def matrix_norm(
    x: ArrayLike, /, *, keepdims: bool = False, ord: _Order | None = "fro"
) -> _tenon.Tensor:
    """A real norm of each matrix.

    `ord` is "fro", "nuc" (the sum of the singular values), 2 (the largest of them), 1 (the largest
    sum of moduli down a column) or inf (along a row). A negative one takes the smallest.
    """
    if ord is not None and ord not in _ORDERS:
        raise ValueError(f"matrix_norm: ord must be one of {_ORDERS}, not {ord!r}")
    return _linalg._matrix_norm(x, _ORDERS.index(ord or "fro"), keepdims)


def norm(
    x: ArrayLike,
    /,
    ord: _Order | None = None,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    *,
    dim: int | tuple[int, ...] | None = None,
    keepdim: bool = False,
) -> _tenon.Tensor:
    """NumPy's norm: `vector_norm` over one axis, and `matrix_norm` over two.

    With neither `ord` nor `axis` it is the 2-norm of all the elements.
    """
    x = x if isinstance(x, _tenon.Tensor) else _tenon.asarray(x)
    axis, keepdims = dim if axis is None else axis, keepdims or keepdim
    if ord is None:
        return _linalg.vector_norm(x, axis=axis, keepdims=keepdims)
    axes = tuple(range(x.ndim)) if axis is None else (axis,) if isinstance(axis, int) else axis
    if len(axes) == 1 and not isinstance(ord, str):
        return _linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord {ord!r} does not fit the axes {axes}; use vector_norm")
    result = matrix_norm(_tenon.moveaxis(x, axes, (-2, -1)), ord=ord)
    return _tenon.expand_dims(result, axes) if keepdims else result
