"""Max pooling where a GPU takes several images at once, or goes ahead of a ReLU."""

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

pytestmark = pytest.mark.any_device


@pytest.mark.parametrize(
    ("dtype", "size", "options"),
    [
        (tn.float32, 2, {}),
        (tn.float32, (3, 2), {"stride": (2, 1), "padding": 1, "dilation": 2, "ceil_mode": True}),
        (tn.bfloat16, 3, {"stride": 2, "padding": 1}),
    ],
)
def test_max_pool_and_its_gradient_match_pytorch(dtype, size, options):
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    pixels = rng.choice(np.float32([-np.inf, -2, -1, -0.0, 0, 1, 2, 3]), (4, 71, 65, 64))
    pixels[:, ::7, ::7] = np.nan  # at most one in a window, since PyTorch takes the last
    reference = torch.tensor(pixels).permute(0, 3, 1, 2).contiguous().requires_grad_()
    expected = torch.nn.functional.max_pool2d(reference, size, **options)
    seed = rng.integers(-4, 5, expected.shape).astype(np.float32)
    expected.backward(torch.tensor(seed))

    x = tn.permute_dims(tn.astype(tn.asarray(pixels), dtype), (0, 3, 1, 2)).requires_grad_()
    y = F.max_pool2d(x, size, **options)
    y.backward(tn.astype(tn.asarray(seed), dtype))
    for got, wanted in [(y, expected), (x.grad, reference.grad)]:
        np.testing.assert_array_equal(tn.astype(got.detach(), tn.float32), wanted.detach())


@pytest.mark.parametrize(("stride", "also_used"), [(2, False), (1, False), (2, True)])
def test_a_compiled_relu_and_max_pool_keep_their_values(device, stride, also_used):
    rng = np.random.default_rng(0)
    pixels = rng.choice(np.float32([np.nan, -np.inf, -2, -2, -1, -1, 0, 1, 2]), (2, 6, 8, 3))
    x = tn.permute_dims(tn.asarray(pixels), (0, 3, 1, 2))

    def pooled(x):
        rectified = F.relu(x)
        y = F.max_pool2d(rectified, 2, stride)
        return y + F.avg_pool2d(rectified, 2, stride) if also_used else y

    def with_gradient(x, seed):
        y, pull_back = tn.vjp(pooled, x)
        return y, *pull_back(seed)

    seed = tn.asarray(rng.integers(1, 9, pooled(x).shape).astype(np.float32))
    compiled, expected = tn.compile(with_gradient), with_gradient(x, seed)
    for _ in range(2):
        for got, wanted in zip(compiled(x, seed), expected):
            np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(tn.compile(pooled)(x), expected[0])
    if device != "cpu":
        plan = compiled.dump()
        assert (plan.index("pool:") < plan.index("relu(")) != also_used
