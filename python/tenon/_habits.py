"""The methods of Tensor that are natural to write in Python. bindings.def calls them by name."""

from __future__ import annotations

import copy
import importlib
import itertools
import math
import operator
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple, NoReturn

from . import _private
from . import _tenon as tn
from ._array_api import __array_api_version__, result_type
from ._derivatives import register_hook as register_hook
from ._tenon import Generator, Tensor
from ._typing import ArrayLike


class Size(int):
    """The number of elements, which says so to code that calls it as in PyTorch."""

    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("size is the number of elements; for PyTorch's size() use shape")

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


class Element(NamedTuple):
    """What Tensor.iterate yields."""

    coordinates: tuple[int, ...]
    storage_index: int
    value: Any


def iterate(x: Tensor) -> Iterator[Element]:
    if x.is_empty():
        return
    values, offset, strides = x.detach(), x.offset, x.strides
    for place in itertools.product(*map(range, x.shape)):
        index = offset + sum(map(operator.mul, place, strides))
        yield Element(place, index, None if x.is_meta else values[place].item())


def round_item(x: Tensor, digits: int | None) -> Any:
    return round(x.item(), digits)


def whole_item(x: Tensor, function: str) -> Any:
    """Without this, `math.floor` would pass a 64-bit integer through a float."""
    return getattr(math, function)(x.item())


def matmul_in_place(x: Tensor, other: ArrayLike) -> Tensor:
    product = x.copy() @ other
    if product.shape != x.shape:
        raise ValueError(f"matmul: a product of shape {product.shape} cannot replace {x.shape}")
    return x.copy_(product)


def namespace(version: str | None) -> ModuleType:
    if version not in (None, "2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__):
        raise ValueError(f"Tenon has the Array API standard {__array_api_version__}, not {version}")
    return sys.modules["tenon"]


def to_numpy(x: Tensor, dtype: object, copy: bool | None) -> Any:
    """NumPy itself comes here only if the tensor gave it no buffer, and this raises the reason."""
    if x.device.startswith(("cuda", "opencl")):
        if copy is False:
            raise ValueError(f"an array of a tensor on {x.device} is a copy, but copy is False")
        array = to_numpy(x.detach().cpu(), dtype, None)
        array.flags.writeable = bool(copy)  # else a write would seem to reach the tensor
        return array
    if x.dtype is tn.bfloat16:
        if dtype is None or copy is False:
            raise TypeError("NumPy has no bfloat16; convert the tensor with astype")
        x = x.detach().float()
    numpy = importlib.import_module("numpy")
    return (numpy.array if copy else numpy.asarray)(memoryview(x), dtype)


def represent(x: Tensor) -> str:
    start = f"{type(x).__name__}("
    details = ["..." if x.is_meta else x.to_string(indent=len(start), separator=", ")]
    if x.is_meta or (x.is_empty() and x.ndim > 1):
        details.append(f"shape={x.shape}")
    if x.is_meta or x.is_empty() or x.dtype not in map(result_type, (True, 1, 1.0, 1j)):
        details.append(f"dtype={x.dtype.name}")
    if x.device != "cpu":
        details.append(f"device={x.device!r}")
    if x.requires_grad:
        details.append("requires_grad=True" if x.is_leaf else f"grad_fn={x.grad_fn!r}")
    return f"{start}{', '.join(details)})"


def format_tensor(x: Tensor, spec: str) -> str:
    if spec in ("rows", "line", "debug"):
        return x.to_string(spec)  # type: ignore[arg-type]
    if spec and x.ndim:
        raise TypeError(f"only a 0-d tensor has the format {spec!r}; see to_string")
    return format(x.item(), spec) if spec else str(x)


def rebuild(
    kind: type[Tensor],
    data: bytes | None,
    shape: tuple[int, ...],
    dtype: tn.dtype,
    requires_grad: bool,
    device: str,
) -> Tensor:
    if data is None:
        values = tn.empty(shape, dtype=dtype, device=device)
    else:
        values = _private.from_bytes(data, shape, dtype).to(device)
    return Tensor.__new__(kind, values).requires_grad_(requires_grad)


def reduce(x: Tensor) -> tuple[Any, ...]:
    """A pickle holds the values, and neither the layout, the history nor the gradient."""
    data = None if x.is_meta else x.tobytes()
    arguments = type(x), data, x.shape, x.dtype, x.requires_grad, x.device
    return rebuild, arguments, getattr(x, "__dict__", None) or None


def duplicate(x: Tensor, memo: dict[int, Any] | None) -> Tensor:
    """A new leaf with copies of the values and derivatives, and with `memo` of the attributes."""
    if not x.is_leaf:
        raise RuntimeError(
            f"copy: the history of this result of {x.grad_fn} cannot be copied; "
            "use clone() to keep it, or detach() first"
        )
    result = Tensor.__new__(type(x), x.detach().copy()).requires_grad_(x.requires_grad)
    if x.grad is not None:
        result.grad = x.grad.detach().copy()
    if x.tangent is not None:
        result.tangent = x.tangent.copy()
    if attributes := getattr(x, "__dict__", None):
        if memo is not None:
            memo[id(x)] = result
            attributes = copy.deepcopy(attributes, memo)
        vars(result).update(attributes)
    return result


def rebuild_generator(state: Tensor) -> Generator:
    return Generator().set_state(state)


def reduce_generator(generator: Generator) -> tuple[Any, ...]:
    return rebuild_generator, (generator.get_state(),)
