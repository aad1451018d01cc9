"""Every op's derivatives: reverse mode, forward mode and finite differences all agree.

First derivatives are checked against differences of the NumPy reference. Second derivatives are
the first derivatives of a vector-Jacobian or Jacobian-vector product, and get the same check.
A complex value counts as a real pair, so the inner product of a and b is Re(sum(conj(a) * b)).
"""

import numpy as np
import pytest

import tenon as tn
from op_table import each_op
from op_table.dtypes import EPSILON, name_of, real_part, to_numpy, to_tensor, wide
from op_table.smooth import STEP, WIDE_DTYPES, Smooth, is_differentiable, tensors

pytestmark = pytest.mark.any_device

each_differentiable_op = each_op(is_differentiable)


def pull_by_transform(function, inputs, cotangents):
    return tuple(tn.vjp(function, *inputs)[1](tuple(cotangents)))


def pull_by_autograd(function, inputs, cotangents):
    inputs = [x.requires_grad_() if x.is_leaf else x for x in inputs]
    tracked = [(y, u) for y, u in zip(function(*inputs), cotangents) if y.requires_grad]
    grads = [None] * len(inputs)
    if tracked:
        outputs, seeds = map(list, zip(*tracked))
        grads = tn.autograd.grad(outputs, inputs, seeds, create_graph=True, allow_unused=True)
    return tuple(tn.zeros_like(x) if grad is None else grad for x, grad in zip(inputs, grads))


def push_by_tangents(function, inputs, tangents):
    inputs = [x.detach() for x in inputs]
    for x, tangent in zip(inputs, tangents):
        x.tangent = tangent
    return tuple(y.tangent if y.has_tangent else tn.zeros_like(y) for y in function(*inputs))


def push_by_transform(function, inputs, tangents):
    return tuple(tn.jvp(function, tuple(inputs), tuple(tangents))[1])


# A way to go backward, and one to go forward.
ON_TENSORS = pull_by_autograd, push_by_tangents
AS_TRANSFORMS = pull_by_transform, push_by_transform


def evaluated(function, point):
    """`function` on NumPy arrays, for finite differences."""
    return lambda *values: [
        to_numpy(y) for y in function(*(to_tensor(v, x.dtype) for v, x in zip(values, point)))
    ]


def difference(reference, point, place, tangent):
    def at(step):
        moved = [x.values + step * tangent if i == place else x.values for i, x in enumerate(point)]
        return reference(*moved)

    return [(after - before) / (2 * STEP) for after, before in zip(at(STEP), at(-STEP))]


def inner(left, right):
    return sum(np.vdot(a, b).real for a, b in zip(left, right))


def assert_close(got, expected, tolerance, what):
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * scale, err_msg=what)
    assert np.shape(got) == np.shape(expected), what


def check_derivatives(smooth, function, reference, point, pull, push):
    """Moves each input alone, so that no wrong partial hides behind another."""
    outputs = function(*tensors(point))
    cotangents = [smooth.direction(y.shape, name_of(y)) for y in outputs]
    seeds = [u.values for u in cotangents]
    grads = pull(function, tensors(point), tensors(cotangents))
    for place, (x, grad) in enumerate(zip(point, grads, strict=True)):
        tangent = smooth.direction(x.shape, x.dtype)
        tangents = [tn.zeros_like(t) for t in tensors(point)]
        tangents[place] = tangent.tensor()
        pushed = push(function, tensors(point), tangents)
        slopes = difference(reference, point, place, tangent.values)
        for y, got, slope in zip(outputs, pushed, slopes, strict=True):
            assert got.dtype == y.dtype
            assert_close(to_numpy(got), slope, 1e-6, f"forward mode, input {place}")

        assert (grad.shape, name_of(grad)) == (x.shape, x.dtype)
        size = 1 + inner(map(np.abs, seeds), map(np.abs, slopes))
        forward = pytest.approx(inner(seeds, map(to_numpy, pushed)), abs=1e-11 * size)
        assert inner([to_numpy(grad)], [tangent.values]) == forward, f"reverse mode, input {place}"


def check_product(smooth, product, vectors, modes):
    """Differentiates `product(smooth, inputs, vectors)` by both the inputs and the vectors, where
    those are as given and where they are exactly zero."""
    count = len(smooth.point)

    def function(*variables):
        return product(smooth, variables[:count], variables[count:])

    for chosen in vectors, [vector.holding(np.zeros_like(vector.values)) for vector in vectors]:
        point = [*smooth.point, *chosen]
        with smooth.case.named(f"over {product.__name__}"):
            check_derivatives(smooth, function, evaluated(function, point), point, *modes)


@each_differentiable_op
def test_first_derivatives(op, seed):
    for smooth in Smooth.of(op, seed, WIDE_DTYPES, ["single", "empty", *["small"] * 5]):
        with smooth.case.named():
            check_derivatives(smooth, smooth, smooth.reference, smooth.point, *ON_TENSORS)


@each_differentiable_op
def test_second_derivatives(op, seed):
    for smooth in Smooth.of(op, seed, WIDE_DTYPES, ["single", "small", "small"]):
        check_product(smooth, pull_by_autograd, smooth.cotangents(), ON_TENSORS)


@each_differentiable_op
def test_transforms(op, seed):
    for smooth in Smooth.of(op, seed + 1000, WIDE_DTYPES, ["single", "empty", *["small"] * 3]):
        with smooth.case.named():
            check_derivatives(smooth, smooth, smooth.reference, smooth.point, *AS_TRANSFORMS)


@each_differentiable_op
def test_transforms_nested_in_every_order(op, seed):
    for smooth in Smooth.of(op, seed + 1000, WIDE_DTYPES, ["small", "small"]):
        check_product(smooth, pull_by_transform, smooth.cotangents(), AS_TRANSFORMS)
        check_product(smooth, push_by_transform, smooth.tangents(), AS_TRANSFORMS)


@each_op(lambda op: is_differentiable(op) and not op.dynamic)
def test_vmap_of_a_gradient_is_a_loop(op, seed):
    for smooth in Smooth.of(op, seed, WIDE_DTYPES, ["single", *["small"] * 3]):
        count, operands = len(smooth.point), [*smooth.point, *smooth.cotangents()]
        # Batching the cotangents alone is what a Jacobian does.
        axes = tuple(
            0 if i >= count or smooth.case.draw.flag() else None for i in range(len(operands))
        )
        # A write needs a target for each sample.
        axes = (0, *axes[1:]) if op.writes else axes
        samples = [
            tensors(x if axis is None else x.holding(x.sample()) for x, axis in zip(operands, axes))
            for _ in range(3)
        ]

        def gradient(*variables, smooth=smooth, count=count):
            return pull_by_transform(smooth, variables[:count], variables[count:])

        with smooth.case.named(f"batched along {axes}"):
            batch = [x[0] if axis is None else tn.stack(x) for x, axis in zip(zip(*samples), axes)]
            batched = tn.vmap(gradient, axes)(*batch)
            for i, sample in enumerate(samples):
                for got, expected in zip(batched, gradient(*sample)):
                    assert_close(to_numpy(got[i]), to_numpy(expected), 1e-12, f"sample {i}")


@each_differentiable_op
def test_narrow_gradients_are_the_wide_ones(op, seed):
    """Narrow dtypes and large sizes have kernels of their own."""
    for dtype, extents in [
        ("float32", ["small", "vectors", "tiles", "threads"]),
        ("complex64", ["vectors"]),
        ("float16", ["small"]),
        ("bfloat16", ["small"]),
    ]:
        for smooth in Smooth.of(op, seed, [dtype], extents):
            cotangents = smooth.cotangents()
            with smooth.case.named():
                grads = pull_by_autograd(smooth, tensors(smooth.point), tensors(cotangents))
                widened = [
                    [to_tensor(x.values, wide(x.dtype)) for x in xs]
                    for xs in (smooth.point, cotangents)
                ]
                for x, got, expected in zip(
                    smooth.point, grads, pull_by_autograd(smooth, *widened)
                ):
                    assert name_of(got) == x.dtype
                    ulps = 8 if dtype in ("float16", "bfloat16") else 200
                    assert_close(
                        to_numpy(got), to_numpy(expected), ulps * EPSILON[real_part(dtype)], ""
                    )
