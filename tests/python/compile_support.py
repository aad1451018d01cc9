"""What the tests of `compile` share."""

import collections

import numpy as np

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

X = tn.asarray([1.0, 2.0])
Pair = collections.namedtuple("Pair", "first second")


def counts(compiled):
    """Recordings, replays and eager calls."""
    return compiled.stats()[:3]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.detach(), expected.detach(), rtol=1e-5, atol=1e-6)


def network(dropout=0.0):
    tn.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, 3))


def trainer():
    net = network()
    opt = tn.optim.AdamW(net.parameters(), lr=0.01)

    def step(x, y, lr=None):
        if lr is not None:
            for group in opt.param_groups:
                group["lr"] = lr * 0.5
        opt.zero_grad()
        loss = F.cross_entropy(net(x), y)
        loss.backward()
        opt.step()
        return loss.detach()

    return net, opt, step


BATCH = tn.asarray([[0.5, -1.0], [2.0, 0.25], [-0.5, 1.0]]), tn.asarray([0, 2, 1])


def assert_notices(function, change):
    """Replays before and after the change, and gives what the function does."""
    compiled, before = tn.compile(function), function(X).tolist()
    assert [compiled(X).tolist() for _ in range(2)] == [before] * 2
    assert counts(compiled) == (1, 1, 0)
    change()
    after = function(X).tolist()
    assert after != before
    assert [compiled(X).tolist() for _ in range(2)] == [after] * 2
    assert counts(compiled) == (2, 2, 0)


class Plain:
    shared = 2

    def __init__(self):
        self.k = 2

    @property
    def twice(self):
        return 2 * self.k

    def __call__(self):
        return self.k


def with_k(owner):
    owner.k = 2
    return owner
