"""together.py DEVICE FOLDER WAY: what each rank of a healthy job checks."""

import copy
import itertools
import os
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import tenon as tn
import tenon.nn.functional as F
from tenon import distributed as dist
from tenon import nn

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES = [*DTYPES.split(), "complex64", "complex128"]
REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}

device, folder, way = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
dist.init(timeout=60, shared_memory=way == "memory")
rank, world = dist.rank(), dist.world_size()
tn.set_default_device(device)


def raises(error, words, function, *arguments):
    try:
        function(*arguments)
    except error as raised:
        assert words in str(raised), raised
    else:
        raise AssertionError(f"no error about {words!r}")


def tensor(values):
    return tn.asarray(np.array(values), device=device)


def draws(shape, dtype="float32"):
    """One for each rank: small whole numbers, whose sums and products are exact."""
    values = np.random.default_rng(0).integers(0, 4, (2, world, *shape))
    return (values[0] + 1j * values[1] if "complex" in dtype else values[0]).astype(dtype)


def check_collectives_of_every_dtype():
    for dtype in (
        DTYPES if device == "cpu" else ["bool", "int32", "float16", "float32", "complex64"]
    ):
        every = draws((2 * world, 5), dtype)
        for op, ufunc in list(REDUCTIONS.items())[: 2 if "complex" in dtype else 4]:
            expected, t = ufunc.reduce(every, dtype=dtype), tensor(every[rank])
            assert_array_equal(dist.reduce_scatter(t, op), expected[2 * rank : 2 * rank + 2])
            dist.all_reduce(t, op)
            assert_array_equal(t, expected)
        t = tensor(every[rank])
        assert_array_equal(dist.all_gather(t), np.concatenate(every))
        dist.broadcast(t, world - 1)
        assert_array_equal(t, every[-1])


def check_layouts_and_sizes():
    for shape in [(), (0, 3), (1,), (7, 3), (900_003,)]:
        every = draws(shape)
        t = tensor(every[rank])
        assert_array_equal(dist.all_gather(t), np.concatenate(every) if shape else every)
        dist.all_reduce(t, "mean")
        assert_allclose(t, every.mean(0), rtol=1e-6)
    every = draws((6, 6), "complex64")
    views = [lambda a: a.T, lambda a: a[::-1], lambda a: a.conj(), lambda a: a]
    t = tensor(views[rank](every[rank]))
    dist.all_reduce(views[rank](t))
    assert_array_equal(t, views[rank](every.sum(0)))
    t = tensor(every[rank])
    dist.broadcast(t[1::2, 2], 0)
    every[rank, 1::2, 2] = every[0, 1::2, 2]
    assert_array_equal(t, every[rank])
    raises(RuntimeError, "broadcast or overlapping", dist.all_reduce, tn.broadcast_to(t, (2, 6, 6)))


def check_special_values():
    for op in ("max", "min"):
        t = tensor([np.nan if rank == world - 1 else 1.0])
        dist.all_reduce(t, op)
        assert np.isnan(t.item())
    t = tn.full((3,), 60000.0, dtype=tn.float16)
    dist.all_reduce(t, "mean")
    assert t.tolist() == [60000] * 3
    t = tn.full((3,), 2.0**rank, dtype=tn.bfloat16)
    dist.all_reduce(t)
    assert t.tolist() == [2**world - 1] * 3


def check_derivatives_and_transforms():
    x, seeds = tensor(draws((2,))[rank]).requires_grad_(), draws((2 * world,))
    (dist.all_gather(x) * tensor(seeds[rank])).sum().backward()
    assert_array_equal(x.grad, seeds.sum(0)[2 * rank : 2 * rank + 2])

    def through(collective):
        def loss(x):
            y = x * 1
            collective(y)
            return (y * (rank + 1)).sum()

        return tn.grad(loss)(tn.ones(1)).item()

    total = world * (world + 1) / 2
    assert through(dist.all_reduce) == total
    assert_allclose(through(lambda y: dist.all_reduce(y, "mean")), total / world, rtol=1e-6)
    assert through(dist.broadcast) == (0 if rank else total)
    raises(RuntimeError, "derivative", through, lambda y: dist.all_reduce(y, "max"))
    every = draws((4, world))
    mapped = tn.vmap(dist.reduce_scatter)(tensor(every[rank]))
    assert_array_equal(mapped[:, 0], every.sum(0)[:, rank])
    _, tangent = tn.jvp(dist.all_gather, (tn.zeros(4, world),), (tensor(every[rank]),))
    assert_array_equal(tangent, np.concatenate(every))


def check_that_compiled_collectives_keep_their_order():
    def step(x):
        unused = tn.ones(2) * rank
        dist.all_reduce(unused)
        dist.barrier()
        first, second = dist.all_gather(x), dist.all_gather(x)
        dist.all_reduce(x)
        dist.broadcast(x, world - 1)
        return first + second

    function = tn.compile(step) if rank == 0 else step  # eager ranks would notice any change
    for turn in range(3):
        every = draws((3,)) + turn
        x = tensor(every[rank])
        assert_array_equal(function(x), 2 * np.concatenate(every))
        assert_array_equal(x, every.sum(0))
    assert rank or function.stats().replays == 2


def check_that_disagreement_is_an_error():
    if world == 1:
        return
    odd = rank == world - 1
    raises(ValueError, "f32 [3], and rank", dist.all_reduce, tn.zeros(4 if odd else 3))
    raises(ValueError, "[3, 2]", dist.all_gather, tn.zeros((3, 2) if odd else (2, 3)))
    raises(ValueError, "[0]", dist.all_gather, tn.zeros(0 if odd else 1))
    raises(ValueError, "i32", dist.broadcast, tn.zeros(3, dtype=tn.int32 if odd else tn.float32))
    raises(ValueError, "barrier", dist.barrier if odd else lambda: dist.all_reduce(tn.zeros(1)))
    raises(ValueError, "disagree", dist.DistributedDataParallel, nn.Linear(2, 3 + odd))
    raises(ValueError, "share evenly", dist.reduce_scatter, tn.zeros(world + 1))
    dist.barrier()


class Net(nn.Module):
    """The sample whose first feature is 9 alone takes the side path, and none takes `idle`."""

    def __init__(self):
        self.first, self.side, self.last = nn.Linear(6, 33), nn.Linear(33, 33), nn.Linear(33, 4)
        self.tied = self.last
        self.frozen = nn.Parameter(tn.randn(33), requires_grad=False)
        self.idle = nn.Parameter(tn.ones(3))

    def forward(self, x, takes_side):
        hidden = tn.tanh(self.first(x) + self.frozen)
        if takes_side:
            hidden = hidden + (x[:, :1] == 9) * self.side(hidden)
        return self.tied(hidden)


def loader(sharded):
    """The last batch has one sample, so the other ranks get none."""
    rng = np.random.default_rng(1)
    x = rng.standard_normal((22, 6), "float32")
    x[::5, 0] = 9
    data = tensor(x), tensor(rng.integers(4, size=22))
    generator = tn.Generator(0 if rank == 0 or not sharded else rank)
    return tn.data.DataLoader(data, 7, True, generator=generator, sharded=sharded)


def train(net, optimizer, batches, compiled=False, accumulate=False):
    parallel = isinstance(net, dist.DistributedDataParallel)

    def step(x, y, takes_side, updates):
        loss = F.cross_entropy(net(x, takes_side), y)
        if parallel and not updates:
            with net.no_sync():
                loss.backward()
        else:
            loss.backward()
        if updates:
            optimizer.step()
            optimizer.zero_grad()
        return net.average(loss) if parallel else loss.detach()

    function, losses = tn.compile(step) if compiled else step, []
    for turn, (x, y) in enumerate(batches):
        takes_side = bool(tn.any(x[:, 0] == 9))
        losses.append(function(x, y, takes_side, not accumulate or turn % 2 == 1).item())
    assert not compiled or (function.stats().eager_calls == 0 and function.stats().replays)
    return losses


def epochs(batches, count):
    return itertools.chain.from_iterable(itertools.repeat(batches, count))


def check_that_losses_match_one_process_on_the_joint_batch():
    for compiled, accumulate, sharded in itertools.product((False, True), repeat=3):
        tn.manual_seed(rank)
        net = dist.DistributedDataParallel(Net(), bucket_cap_mb=1e-4)
        alone = copy.deepcopy(net.module)
        optimizer = tn.optim.AdamW(net.parameters(), lr=0.02, eps=1e-4)
        if sharded:
            dist.shard_optimizer(optimizer)
        reference = tn.optim.AdamW(alone.parameters(), lr=0.02, eps=1e-4)
        losses = train(net, optimizer, epochs(loader(True), 3), compiled, accumulate)
        expected = train(alone, reference, epochs(loader(False), 3), compiled, accumulate)
        assert_allclose(losses, expected, atol=1e-5, rtol=0)
        for ours, theirs in zip(net.parameters(), alone.parameters()):
            assert_allclose(ours.detach(), theirs.detach(), atol=1e-5)
            assert_array_equal(dist.all_gather(ours.detach()[None])[0], ours.detach())
        state = optimizer.state_dict()
        for name, value in reference.state_dict().items():
            assert_allclose(state.pop(name), value, atol=1e-5)
        assert not any(tn.any(value) for value in state.values()) if compiled else not state


class Experts(nn.Module):
    def __init__(self, dtype):
        self.experts = nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(3)).to(dtype)

    def forward(self, x, chosen):
        return self.experts[chosen](x)


def check_that_a_parameter_which_no_rank_uses_stays_put():
    """The second expert is used now and then by the last rank, and the third by none."""

    def fit(kind, dtype, compile_backward, compile_update):
        tn.manual_seed(0)
        net = dist.DistributedDataParallel(Experts(dtype))
        optimizer = dist.shard_optimizer(kind(net.parameters(), lr=0.1, weight_decay=0.5))
        x, idle = tn.ones((1, 2), dtype=dtype), net.module.experts[2].weight
        initial = idle.tolist()

        def backward(chosen):
            optimizer.zero_grad()
            net(x, chosen).sum().backward()

        backward = tn.compile(backward) if compile_backward else backward
        update = tn.compile(lambda: optimizer.step()) if compile_update else optimizer.step
        for chosen in (0, 1, 0, 0, 1, 0, 0):
            backward(chosen if rank == world - 1 else 0)
            update()
        assert idle.tolist() == initial
        for parameter in net.parameters():
            parameter.grad = tn.ones_like(parameter)
        optimizer.step()
        return [parameter.tolist() for parameter in net.parameters()]

    for kind, dtype in [(tn.optim.AdamW, tn.bfloat16), (tn.optim.Muon, tn.float32)]:
        expected = fit(kind, dtype, False, False)
        for way in [(True, False), (True, True), (rank == 0, rank == 0)]:
            assert_allclose(fit(kind, dtype, *way), expected, atol=1e-5)


def check_that_a_rank_may_have_no_samples():
    def loss_of(net, images):
        return net(images).square().mean()

    layers = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(8), nn.Linear(8, 2)
    net = dist.DistributedDataParallel(nn.Sequential(*layers))
    alone, images = copy.deepcopy(net.module), tensor(draws((1, 1, 6, 6))[0])
    loss_of(net, images[: int(rank == 0)]).backward()
    loss_of(alone, images).backward()
    for ours, theirs in zip(net.parameters(), alone.parameters()):
        assert_allclose(ours.grad, theirs.grad, atol=1e-6)


def check_that_the_batch_is_found_in_any_argument():
    class Unpacks(nn.Linear):
        def forward(self, batch):
            return super().forward(tn.asarray(batch["x"][0], device=device))

    joint = np.arange(world * (world + 1) // 2, dtype="float32")[:, None]
    mine = joint[rank * (rank + 1) // 2 :][: rank + 1]
    for x in (tensor(mine), mine):
        net = dist.DistributedDataParallel(Unpacks(1, 1))
        net({"scale": tensor(2.0), "x": [x]}).mean().backward()
        assert_allclose(net.module.weight.grad, joint.mean(), rtol=1e-6)


def check_that_a_parameter_added_after_wrapping_is_an_error():
    net = dist.DistributedDataParallel(nn.Sequential(nn.Linear(1, 1)))
    net.module.append(nn.Linear(1, 1))
    raises(RuntimeError, "'1.weight' came after", net, tn.ones(1, 1))
    dist.DistributedDataParallel(net.module)(tn.ones(1, 1))


def check_that_a_failed_backward_leaves_the_ranks_in_step():
    net = dist.DistributedDataParallel(nn.Linear(4, 4), bucket_cap_mb=1e-5)
    x = tn.ones(2, 4, requires_grad=True) * 2
    x.register_hook(lambda grad: 1 / 0)
    raises(ZeroDivisionError, "zero", net(x).sum().backward)
    assert net.module.bias.grad is None
    net(x.detach()).sum().backward()
    assert_allclose(net.module.bias.grad, 2, rtol=1e-6)


def check_other_dtypes_hooks_and_weights():
    for dtype in (tn.bfloat16, tn.float64, tn.complex64):
        module = nn.Module()
        module.weight = nn.Parameter(tn.ones((3, 2), dtype=dtype).T)
        module.weight.register_hook(lambda grad: grad * 2)
        net = dist.DistributedDataParallel(module)
        net.set_weight(tensor(3.0 if rank == 0 else 1.0))
        tn.real(module.weight * (world + 2) * (rank + 1)).sum().backward()
        assert module.weight.grad.dtype == dtype
        assert_allclose(module.weight.grad.to(tn.complex128), world * (world + 1) + 4, rtol=1e-6)


def check_that_no_sync_without_weights_exchanges_nothing():
    net = dist.DistributedDataParallel(nn.Linear(1, 1), batch_axis=None)
    with net.no_sync():
        for _ in range(rank):
            net(tn.ones(1, 1)).sum().backward()
    net(tn.ones(1, 1)).sum().backward()
    assert_allclose(net.module.bias.grad, (world + 1) / 2, rtol=1e-6)


def check_that_buckets_leave_during_backward():
    if world == 1 or device != "cpu" or way == "memory":
        return
    net = dist.DistributedDataParallel(nn.Linear(64, 64), bucket_cap_mb=1e-3)
    x = tn.ones(2, 64, requires_grad=True) * 2
    before = dist.bytes_sent()

    def wait_for_the_bucket(grad):
        while dist.bytes_sent() - before < 64 * 64 * 4:
            os.sched_yield()

    x.register_hook(wait_for_the_bucket)
    net(x).sum().backward()


def check_that_a_sharded_optimizer_keeps_its_share():
    if device != "cpu":
        return
    weights = [tn.zeros(1 << 16, requires_grad=True) for _ in range(6)]
    optimizer = dist.shard_optimizer(tn.optim.Adam(weights))
    for weight in weights:
        weight.grad = tn.ones_like(weight)
    before = tn.memory_stats()["live_bytes"]
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert round((tn.memory_stats()["live_bytes"] - before) / (2 * 4 << 16)) == 6 // world


def check_that_each_rank_has_its_own_dropout():
    q = tn.ones(1, 1, 16, 4)
    for draw, distinct in [
        (lambda: F.dropout(tn.ones(64), 0.5), world),
        (tn.compile(lambda: F.dropout(tn.ones(64), 0.5)), world),
        (lambda: F.scaled_dot_product_attention(q, q, q, dropout_p=0.5), world),
        (lambda: tn.randn(64), 1),
    ]:
        tn.manual_seed(5)
        assert len(np.unique(dist.all_gather(draw().reshape(1, -1)), axis=0)) == distinct


def check_that_the_ranks_of_a_host_share_its_cores():
    neighbours = dist.all_gather(tn.asarray(dist.local_rank())).max().item() + 1
    if "TENON_NUM_THREADS" not in os.environ:
        assert 1 <= tn.get_num_threads() <= max(1, len(os.sched_getaffinity(0)) // neighbours)


CHECKS = [check for name, check in globals().items() if name.startswith("check_")]
if device.startswith("opencl"):  # where each kernel is slow to build
    CHECKS = [
        check_that_compiled_collectives_keep_their_order,
        check_that_a_rank_may_have_no_samples,
    ]
for check in CHECKS:
    check()
(folder / f"passed.{rank}").write_text(str(world))
