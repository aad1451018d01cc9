"""Moving, filling and copying modules; the key-value cache; and autocast."""

from itertools import pairwise

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

pytestmark = pytest.mark.any_device


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    return model


def stepper(model, optimizer):
    def step(x):
        optimizer.zero_grad()
        model(x).sin().mean().backward()
        optimizer.step()

    return step


@pytest.mark.main_memory
@pytest.mark.parametrize("target", [*tn.devices()[1:2], tn.float64], ids=str)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_module_moves_under_its_optimizer_and_its_compiled_step(target, compiled):
    x, model = tn.randn(6, 4), tied()
    twin, parameters = model.clone(), list(model.parameters())
    step, twin_step = (
        stepper(m, tn.optim.Adam(m.parameters(), 0.01, eps=0.01)) for m in (model, twin)
    )
    step = tn.compile(step) if compiled else step
    for moved in x, x.to(target), x:
        model.to(moved)
        assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
        grads = [p.grad for p in parameters if p.grad is not None]
        for t in (*parameters, *grads, model[1].running_var):
            assert (t.device, t.dtype) == (moved.device, moved.dtype)
        for _ in range(2):
            step(moved)
            twin_step(x)
    assert model[1].num_batches_tracked == 6
    assert twin[2].weight is twin[0].weight
    for name, wanted in twin.state_dict().items():
        np.testing.assert_allclose(model.state_dict()[name], wanted, atol=1e-5)


def test_a_move_that_fails_changes_nothing_and_a_callers_buffer_stays(device):
    model, mask = tied(), tn.ones(3)
    model.register_buffer("mask", mask)
    assert (model.double().mask.dtype, mask.dtype) == (tn.float64, tn.float32)
    model[2].bias = nn.Parameter(tn.empty(4, device="meta"))
    with pytest.raises(RuntimeError, match="meta"):
        model.to(device, tn.float16)
    assert model[0].weight.dtype == tn.float64
    with pytest.raises(TypeError, match="floating-point"):
        model.to(tn.int32)
    assert not model.to_empty(device=device)[2].bias.any()


@pytest.mark.parametrize("assign", [False, True])
def test_a_meta_module_is_filled_from_a_file(assign, tmp_path, device):
    source, x = tied().eval(), tn.randn(3, 4)
    tn.save(tmp_path / "net", {k: v for k, v in source.state_dict().items() if k != "0.weight"})
    with tn.device("meta"):
        model = tied().eval()
    optimizer, state = tn.optim.SGD(model.parameters(), 0.1), tn.load(tmp_path / "net")
    assert model[0].weight.is_meta
    assert model.load_state_dict(state, assign=assign) == ([], [])
    assert model[0].weight is model[2].weight
    assert model[0].bias.shares_storage(state["0.bias"]) == assign
    assert tn.array_equal(model.to(device)(x), source(x))
    stepper(model, optimizer)(x)
    assert not tn.array_equal(model[0].weight, source[0].weight)


def test_a_summary_counts_tied_weights_once():
    model = nn.Sequential(nn.Embedding(1000, 4, device="meta"), nn.Linear(4, 1000, device="meta"))
    model[1].weight = model[0].weight
    model[1].bias.requires_grad_(False)
    assert model.summary().splitlines() == [
        "name      shape      count  dtype  device",
        "0.weight  [1000, 4]  4,000  f32    meta",
        "1.bias    [1000]     1,000  f32    meta  frozen",
        "5,000 parameters, 4,000 trained, in 20,000 bytes",
    ]


def test_a_checkpointed_batch_norm_counts_its_batch_once():
    plain, saving, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), tn.randn(5, 4, requires_grad=True)
    plain(x)
    tn.autograd.checkpoint(saving, x).sin().sum().backward()
    assert saving.num_batches_tracked == 1
    assert tn.array_equal(saving.running_mean, plain.running_mean)


def test_recurrent_layers_have_every_derivative():
    for layer in nn.LSTM(2, 3).double(), nn.GRU(2, 3).double():
        x = tn.randn(3, 2, 2, dtype=tn.float64, requires_grad=True)
        assert tn.autograd.gradgradcheck(lambda x, layer=layer: layer(x)[0], (x,))
        each = tn.vmap(lambda x, layer=layer: layer(x)[0], 1, 1)(x)
        np.testing.assert_allclose(each.detach(), layer(x)[0].detach(), 1e-12)


# The cache


@pytest.mark.parametrize("dtype", [tn.float32, tn.float64, tn.bfloat16], ids=str)
def test_a_cache_gives_causal_attention_in_pieces_of_any_length(dtype):
    tn.manual_seed(0)
    q, k, v = (tn.randn(2, heads, 230, 10, dtype=dtype) for heads in (4, 2, 2))
    mask = tn.rand(2, 1, 1, 240) < 0.8
    wanted = F.scaled_dot_product_attention(
        q, k, v, mask[..., :230], is_causal=True, enable_gqa=True
    )
    cache, ends = nn.KVCache(2, 2, 240, 10, dtype=dtype), np.cumsum([0, 1, 3, 70, 1, 5, 146, 4])
    cache.keys[...] = cache.values[...] = tn.nan
    pieces = [cache(*(t[:, :, a:b] for t in (q, k, v)), mask) for a, b in pairwise(ends)]
    tolerance = {tn.float32: 2e-6, tn.float64: 1e-14, tn.bfloat16: 2e-2}[dtype]
    np.testing.assert_allclose(tn.concat(pieces, axis=2).double(), wanted.double(), atol=tolerance)
    assert cache.position == 230


def test_each_sample_may_have_its_own_position():
    q, keys, values = tn.randn(2, 1, 1, 4), tn.randn(2, 1, 8, 4), tn.randn(2, 1, 8, 4)
    position = tn.tensor([2, 6])
    y = F.cached_attention(q, q, q, keys, values, position)
    assert position.tolist() == [3, 7]
    for i, end in enumerate(position.tolist()):
        assert tn.array_equal(keys[i, :, end - 1], q[i, :, 0])
        wanted = F.scaled_dot_product_attention(q[i], keys[i, :, :end], values[i, :, :end])
        np.testing.assert_allclose(y[i], wanted, atol=1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_decoding_compiles_once_and_overflow_is_an_error(compiled, device):
    layers = [
        nn.MultiheadAttention(16, 4, batch_first=True, num_kv_heads=2, rope=True) for _ in "ab"
    ]
    caches, x = [layer.make_cache(2, 9) for layer in layers], tn.randn(2, 9, 16)

    def run(x, caches=caches):
        for layer, cache in zip(layers, caches):
            x = x + layer(x, x, x, need_weights=False, is_causal=True, cache=cache)[0]
        return x

    with pytest.raises(RuntimeError, match="no_grad"):
        run(x)
    step = tn.compile(run) if compiled else run
    with tn.no_grad():
        pieces = [run(x[:, :3]), *(step(x[:, i : i + 1].clone()) for i in range(3, 9))]
        np.testing.assert_allclose(tn.concat(pieces, axis=1), run(x, [None, None]), atol=1e-5)
        before = caches[0].keys.clone()
        with pytest.raises(IndexError, match="9"):
            step(x[:, :1].clone()).tolist()
    assert [int(cache.position) for cache in caches] == [9, 9]
    assert tn.array_equal(caches[0].keys, before)
    assert not caches[0].state_dict()
    if compiled:
        assert (step.stats().plans, step.stats().why_eager) == (1, None)


# Autocast


def test_autocast_chooses_each_ops_dtype():
    x, w, labels = tn.randn(2, 3, 4, 4), tn.randn(4, 4), tn.zeros(2, 4, 4, dtype=tn.int64)
    with tn.autocast():
        y = F.linear(x, w, w[0])
        products = [y, x @ w, y @ w, F.conv2d(x, x), F.scaled_dot_product_attention(x, y, y)]
        kept = [nn.LayerNorm(4)(y), nn.BatchNorm2d(3)(y), nn.GroupNorm(1, 3)(y), y.relu()]
        wide = [x + y, F.cross_entropy(y, labels), F.mse_loss(y, y), nn.LSTM(4, 4)(w)[1][1]]
        assert (x.double() @ w.double()).dtype == tn.float64
        with tn.autocast(enabled=False):
            wide.append(x @ w)
    assert {t.dtype for t in products + kept} == {tn.bfloat16}
    assert {t.dtype for t in wide} == {tn.float32}
    assert tn.array_equal(y, F.linear(x.bfloat16(), w.bfloat16(), w[0].bfloat16()))
    assert not tn.is_autocast_enabled()


def test_autocast_is_explicit_casts_through_every_transform():
    w, x = tn.randn(4, 4), tn.randn(3, 4)

    def exact(h):
        with tn.autocast(enabled=False):
            return F.scaled_dot_product_attention(h, h, h) @ w

    def automatic(w, x):
        return exact((x @ w).float().sin()).sum()

    def explicit(w, x):
        return exact((x.bfloat16() @ w.bfloat16()).float().sin()).sum()

    def backward(f):
        leaf = w.clone().requires_grad_()
        f(leaf, x).backward()
        return leaf.grad

    transforms = [
        backward,
        lambda f: backward(lambda *inputs: tn.autograd.checkpoint(f, *inputs)),
        lambda f: tn.vmap(tn.grad(f), (None, 0))(w, x[:, None]),
        lambda f: tn.jvp(lambda w: f(w, x), (w,), (w,))[1],
        lambda f: tn.grad(lambda w: tn.grad(f)(w, x).square().sum())(w),
    ]
    for transform in transforms:
        with tn.autocast():
            got = transform(automatic)
        assert tn.array_equal(got, transform(explicit))
    with tn.autocast():
        loss = tn.autograd.checkpoint(automatic, leaf := w.clone().requires_grad_(), x)
    loss.backward()
    assert tn.array_equal(leaf.grad, backward(explicit))


def test_a_compiled_function_has_a_plan_for_each_autocast_dtype():
    product, x = tn.compile(lambda x: x @ x), tn.randn(4, 4)
    for dtype in [tn.float32, tn.bfloat16, tn.float16] * 2:
        with tn.autocast(dtype=dtype):
            assert product(x).dtype == dtype
    assert product.stats().plans == 3
