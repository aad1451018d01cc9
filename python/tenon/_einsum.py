"""The two ways to call einsum."""

import array
from collections.abc import Sequence
from typing import Any

from . import _private
from ._tenon import Tensor

_ELLIPSIS = -(2**63)  # TN_ELLIPSIS_LABEL


def _pack(lists: Sequence[Any]) -> bytes:
    """Each list of labels, after its length."""
    packed = array.array("q")
    for labels in lists:
        try:
            packed.append(len(labels))
            for label in labels:
                packed.append(_ELLIPSIS if label is ... else label)
        except TypeError:
            raise TypeError(
                f"einsum: labels are a list of integers and perhaps ..., not {labels!r}; "
                "subscripts come first, as a string"
            ) from None
    return packed.tobytes()


def einsum(*arguments: Any, optimize: bool | str = True) -> Tensor:
    """A sum of products in Einstein's notation: `einsum("ij,jk->ik", a, b)`.

    A letter that is repeated in an operand takes a diagonal, `...` stands for any other axes, and a
    size of 1 broadcasts. With no `->` the result has those axes, and then the letters that occur
    once, in order. For labels that are integers, write `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    The order of contraction is always planned, whatever NumPy's `optimize` says.
    """
    if arguments and isinstance(arguments[0], str):
        operands: Sequence[Any] = arguments[1:]
        if len(operands) == 1 and "," in arguments[0] and isinstance(operands[0], list | tuple):
            operands = operands[0]
        return _private.einsum(arguments[0], operands)
    count = len(arguments) // 2
    lists = arguments[1::2] + arguments[2 * count :]
    return _private.einsum_labels(arguments[: 2 * count : 2], _pack(lists))
