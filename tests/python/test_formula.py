"""Users' pointwise formulas: their values, derivatives and errors."""

import pickle
import re

import numpy as np
import pytest

import tenon as tn
from op_table.dtypes import rounded, to_numpy, to_tensor

pytestmark = pytest.mark.any_device

X, Z = np.array([[-1.5], [0.25], [2.0]]), np.array([0.5, 3.0])

SWISH = """
    x, beta:
    gate = sigmoid(beta * x)  # from 0 to 1
    y = x * gate
    dy/dx = gate + beta * y * (1 - gate)
    dy/dbeta = x * y * (1 - gate)
"""


def doubles(*arrays):
    return [to_tensor(array, "float64") for array in arrays]


@pytest.mark.parametrize(
    "expression",
    [
        "x - z - 1 + 2 * x / z / 4",
        "-z ** 2 + 2 ** -z ** x",
        "x // z + x % z * +3",
        "(x + 1e-1) * .5 - -z * pi / e",
        "(x > 0) * z + (x <= z) * 2",
        "where((x < 1) & ~(z == 3) | (x >= 2), x, -z)",
        "clip(x, -1, z) + maximum(x, z) * tanh(abs(x))",
        "x",
    ],
)
def test_an_expression_means_what_it_does_in_python(expression):
    expected = eval(expression, {**vars(np), "x": X, "z": Z}) + np.zeros((3, 2))
    got = tn.Formula("x, z: " + expression)(*doubles(X, Z))
    np.testing.assert_allclose(to_numpy(got), expected, rtol=1e-14)


def test_dtypes():
    whole = to_tensor([5, -7, 100], "int8")
    assert tn.Formula("a: (a << 1 ^ 3) % 11")(whole).tolist() == [9, 7, 2]
    assert tn.Formula("a: a > 0")(whole).tolist() == [True, False, True]
    assert tn.Formula("a, b: a * b")(whole, 0.5).tolist() == [2.5, -3.5, 50]
    assert tn.Formula("c: abs(c * conj(c))")(to_tensor([3 + 4j], "complex64")).tolist() == [25]
    # In bfloat16, 256 + 1 is 256.
    half = tn.Formula("x: (x + 256) - 256")(to_tensor([1], "bfloat16"))
    assert half.dtype == tn.bfloat16 and to_numpy(half) == rounded([1], "bfloat16")


@pytest.mark.parametrize("text", [SWISH, SWISH.replace("\n", "\r\n"), SWISH.split("dy/")[0]])
def test_derivatives(text):
    swish = tn.Formula(text)
    inputs = [x.requires_grad_() for x in doubles(X, Z)]
    gate = 1 / (1 + np.exp(-X * Z))
    np.testing.assert_allclose(to_numpy(swish(*inputs)), X * gate, rtol=1e-14)
    assert tn.autograd.gradcheck(swish, inputs, check_forward_ad=True)
    assert tn.autograd.gradgradcheck(swish, inputs)
    mapped = tn.vmap(tn.grad(lambda x, beta: swish(x, beta).sum()), (0, None))(*doubles(X, Z))
    slopes = (gate + Z * X * gate * (1 - gate)).sum(1, keepdims=True)
    np.testing.assert_allclose(to_numpy(mapped), slopes, rtol=1e-14)


def test_a_complex_derivative_is_the_holomorphic_one():
    x = to_tensor([1 + 2j, -0.5j], "complex128").requires_grad_()
    assert tn.autograd.gradcheck(
        tn.Formula("x: x ** 3; d/dx = 3 * x * x"), [x], check_forward_ad=True
    )


def test_a_given_derivative_is_used_and_a_missing_one_is_an_error():
    through = tn.Formula("x, step: round(x / step) * step; d/dx = 1")
    x, step = doubles(X, Z)
    through(x.requires_grad_(), step).sum().backward()
    assert x.grad.tolist() == [[2], [2], [2]]
    with pytest.raises(RuntimeError, match="none by step; add `d/dstep = "):
        through(x, step.requires_grad_()).sum().backward()


def test_it_fuses_with_its_neighbours():
    swish = tn.Formula(SWISH)
    step = tn.compile(lambda x: tn.exp(swish(x * 2, 1.0)) + 1)
    expected = np.exp(2 * X / (1 + np.exp(-2 * X))) + 1
    np.testing.assert_allclose(to_numpy(step(*doubles(X))), expected, rtol=1e-14)
    assert step.stats().launches == 1


def test_pickling():
    assert pickle.loads(pickle.dumps(tn.Formula("x: x + 1")))(2.0).item() == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected the name of an input"),
        ("x * 2", "column 3: expected `:` after the inputs"),
        ("x, x: x", "column 4: two inputs are called `x`"),
        ("x:", "expected the value, but the text ends"),
        ("x: 2x", "column 5: expected an operator, not `x`"),
        ("x: 0,5 * x", "column 5: expected an operator, not `,`"),
        ("x: (x + 1", "expected an operator or `)`"),
        ("x: x \N{MINUS SIGN} 1", "write plain ASCII"),
        ("x:\n t = x\n t * z", "line 3, column 6: `z` is not an input"),
        ("x: max(x, 0)", "write maximum or minimum"),
        ("x: exp(x, 1)", "exp takes 1 argument, not 2"),
        ("x: 0 < x < 1", "comparisons do not chain"),
        ("x: x\n - 1", "line 2, column 2: the value is above"),
        ("x: y = x\n - 1", "`y` is never used"),
        ("x: x; d/dx = 1\n - x", "line 2, column 2: expected a derivative"),
        ("x: x; d/dz = 1", "a derivative is by an input"),
        ("x: t = x; y = t; dt/dx = 1", "`t` is not the value"),
        ("x: x; d/dx = 1; d/dx = 2", "given twice"),
        ("x: " + "(" * 5000 + "x", "nested more than"),
        ("x: x" + " + x" * 600, "at most 512 terms"),
    ],
    ids=range(20),
)
def test_bad_text(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tn.Formula(text)


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("x, z: x", "float32", "takes 2 inputs, not 1"),
        ("x: x * 0.5", "int32", "the number 0.5 is not a whole one"),
        ("x: x + 300", "int8", "300"),
        ("x: exp(x)", "int32", "exp is not defined for i32"),
        ("x: x ^ 2", "float32", "for a power, write **"),
        ("x: x" + " + x" * 100, "float32", "more than 96 steps"),
    ],
    ids=range(6),
)
def test_bad_calls(text, dtype, message):
    with pytest.raises((TypeError, ValueError, OverflowError), match=re.escape(message)):
        tn.Formula(text)(to_tensor([1], dtype))
