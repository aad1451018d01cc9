"""A compiled step or module follows every change that training makes."""

import copy
import gc
import pickle
import weakref

import pytest

import tenon as tn
import tenon.nn.functional as F
from compile_support import (
    BATCH,
    X,
    assert_close,
    assert_notices,
    counts,
    network,
    trainer,
)
from tenon import nn

pytestmark = pytest.mark.filterwarnings("error")


def test_a_step_follows_every_change():
    (net, opt, step), (twin, twin_opt, twin_step) = trainer(), trainer()
    step, saved = tn.compile(step), copy.deepcopy(net.state_dict())
    changes = [
        (lambda net, opt: None, False),
        (lambda net, opt: opt.param_groups[0].update(lr=0.1), False),
        (lambda net, opt: net.load_state_dict(saved), False),
        (lambda net, opt: net[0].weight.requires_grad_(False), True),
        (lambda net, opt: setattr(net[3], "bias", nn.Parameter(tn.arange(3.0))), True),
        (lambda net, opt: net.__setitem__(1, nn.Tanh()), True),
    ]
    assert_close(step(*BATCH), twin_step(*BATCH))
    for change, records in changes:
        change(net, opt), change(twin, twin_opt)
        recordings = step.stats().recordings
        for _ in range(3):
            assert_close(step(*BATCH), twin_step(*BATCH))
        assert (step.stats().recordings > recordings) == records
    assert step.stats().eager_calls == 0
    assert_close(net[3].weight, twin[3].weight)


def test_a_learning_rate_set_inside():
    (net, opt, step), (twin, _, twin_step) = trainer(), trainer()
    step = tn.compile(step)
    for lr in (0.1, 0.2, 0.05):
        assert_close(step(*BATCH, lr), twin_step(*BATCH, lr))
        assert opt.param_groups[0]["lr"] == lr * 0.5
    assert counts(step) == (1, 2, 0)
    with pytest.raises(ValueError, match="lr"):
        step(*BATCH, -1.0)
    for lr in (0.0, 0.1):
        assert_close(step(*BATCH, lr), twin_step(*BATCH, lr))
    assert_close(net[0].weight, twin[0].weight)


def test_a_learning_rate_as_alpha():
    weight = tn.zeros(2)
    f = tn.compile(lambda lr: weight.add_(X, alpha=-lr).sum())
    assert [f(lr).item() for lr in (1.0, 0.5, 0.25)] == [-3, -4.5, -5.25]
    assert counts(f) == (1, 2, 0)


def test_a_learning_rate_read_inside():
    _, opt, _ = trainer()
    group = opt.param_groups[0]
    assert_notices(lambda x: x * group["lr"], lambda: group.update(lr=0.5))


def test_a_compiled_module_acts_as_the_module():
    net = network(dropout=0.5)
    fast, x = tn.compile(net), tn.ones((32, 2))
    assert isinstance(fast, nn.Sequential) and fast[0] is net[0] and repr(fast) == repr(net)
    assert list(fast.state_dict()) == list(net.state_dict())
    with tn.no_grad():
        for _ in range(2):
            assert fast.train() is fast and fast(x).tolist() != fast(x).tolist()
            assert not fast.eval().training and not net.training
            assert_close(fast(x), net(x))
        assert counts(fast) == (2, 4, 0)
        for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
            assert_close(other(x), net(x))
            assert other[0] is not net[0] and counts(other) == (1, 0, 0)


def test_a_compiled_module_can_be_differentiated():
    net, twin = tn.compile(network()), network()
    for model in (net, twin):
        (model(X).sum() * model(2 * X).sum()).backward()
    assert_close(net[0].weight.grad, twin[0].weight.grad)
    assert_close(tn.jacrev(net)(X), tn.jacrev(twin)(X))


class Trainer:
    def __init__(self, scale):
        self.scale, self.step, self.history = scale, 0, []
        self.net, self.opt, _ = trainer()

    @tn.compile
    def run(self, x, y):
        self.opt.zero_grad()
        loss = F.cross_entropy(self.net(x), y)
        loss.backward()
        self.opt.step()
        return x * self.scale


def test_methods_depend_only_on_what_they_read():
    trainers = [Trainer(scale) for scale in range(40)]
    for each in trainers * 3:
        each.history.append(each.run(*BATCH)[0, 1].item())
        each.step += 1
    assert all(each.history == [-each.scale] * 3 for each in trainers)
    assert counts(each.run) == (1, 2, 0)
    assert counts(copy.deepcopy(each).run) == (0, 0, 0)
    alive = weakref.ref(trainers[0])
    del trainers
    gc.collect()
    assert alive() is None
