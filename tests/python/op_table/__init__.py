"""The table of ops. test_op_*.py check every row, and that every public op has one.

A row (row.py) names an op and its dtypes, draws arguments (draw.py), and gives a reference.
"""

import pytest

from . import (
    create,
    index,
    layers,
    linalg,
    losses,
    pointwise,
    products,
    quantized,
    reduce,
    shape,
    spectral,
    transformer,
)

FAMILIES = (create, pointwise, reduce, shape, index, products, losses, transformer)
FAMILIES += (quantized, layers, linalg, spectral)
OPS = [row for family in FAMILIES for row in family.ROWS]


def each_op(condition=lambda op: True):
    """Runs a test for each row that meets the condition."""
    return pytest.mark.parametrize("op", [op for op in OPS if condition(op)], ids=repr)
