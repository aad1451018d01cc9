"""Rows for random draws. Their reference is a distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tenon as tn
import tenon.nn.functional as F

from .dtypes import COMPLEX, FLOAT, INEXACT, INTEGER
from .pointwise import erf
from .row import Dtype, args


@dataclass
class Distribution:
    name: str
    dtypes: tuple[str, ...]
    arguments: Callable  # of one plain call, as in a row of ops, for the benchmark's sweep
    draw: Callable  # from a tensor of ones to draws with its shape
    cdf: Callable  # of a real draw, or of each part of a complex one

    def __repr__(self):
        return self.name

    @property
    def path(self):
        return self.name.split()[0]


def uniform(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def normal(mean, deviation):
    return lambda x: (1 + erf((x - mean) / (deviation * math.sqrt(2)))) / 2


def discrete(probabilities):
    return lambda x: sum(p * (x >= value) for value, p in probabilities.items())


def multinomial(x):
    weights = tn.asarray([1, 0, 3, 4], dtype=x.dtype)
    return tn.reshape(tn.multinomial(weights, int(x.size), replacement=True), x.shape)


def first_without_replacement(x):
    weights = x[..., None] * tn.asarray([1, 0, 3, 4], dtype=x.dtype)
    return tn.multinomial(weights, 2)[..., 0]


def permutation(x):
    """The steps from each entry to the next, which are uniform too."""
    count = int(x.size)
    order = tn.randperm(count, dtype=x.dtype)
    assert tn.array_equal(tn.sort(order), tn.arange(count))
    return tn.reshape((order - tn.roll(order, 1)) % count / count, x.shape)


def channels_dropped(x, spatial):
    channels = x.reshape(-1, *[1] * spatial).expand(-1, *[2] * spatial)
    dropped = getattr(F, f"dropout{spatial}d")(channels, 0.75).flatten(1)
    assert tn.all(dropped == dropped[:, :1])
    return dropped[:, 0].reshape(x.shape)


def shaped(*first):
    return lambda d: args(*first, d.shape(), dtype=Dtype(d.dtype))


def given(*rest, rank=(0, 4)):
    return lambda d: args(d.target(d.shape(*rank), within=(0.1, 0.9)), *rest)


EIGHTHS = discrete({0: 1 / 8, 2: 3 / 8, 3: 4 / 8})

ROWS = [
    Distribution("rand", INEXACT, shaped(), lambda x: tn.rand(x.shape, dtype=x.dtype),
                 uniform(0, 1)),
    Distribution("rand_like", INEXACT, given(), tn.rand_like, uniform(0, 1)),
    Distribution("uniform", INEXACT, shaped(-2, 3),
                 lambda x: tn.uniform(-2, 3, x.shape, dtype=x.dtype), uniform(-2, 3)),
    Distribution("Tensor.uniform_", INEXACT, given(-2, 3), lambda x: x.uniform_(-2, 3),
                 uniform(-2, 3)),
    Distribution("randn", FLOAT, shaped(), lambda x: tn.randn(x.shape, dtype=x.dtype),
                 normal(0, 1)),
    Distribution("randn complex", COMPLEX, shaped(), lambda x: tn.randn(x.shape, dtype=x.dtype),
                 normal(0, math.sqrt(0.5))),
    Distribution("randn_like", FLOAT, given(), tn.randn_like, normal(0, 1)),
    Distribution("normal", FLOAT, shaped(1, 2), lambda x: tn.normal(1, 2, x.shape, dtype=x.dtype),
                 normal(1, 2)),
    Distribution("Tensor.normal_", FLOAT, given(1, 2), lambda x: x.normal_(1, 2), normal(1, 2)),
    Distribution("randint", INTEGER, shaped(2, 100),
                 lambda x: tn.randint(2, 5, x.shape, dtype=x.dtype),
                 discrete({2: 1 / 3, 3: 1 / 3, 4: 1 / 3})),
    Distribution("randperm", ("int32", "int64"),
                 lambda d: args(*d.shape(1, 1), dtype=Dtype(d.dtype)), permutation, uniform(0, 1)),
    Distribution("bernoulli", FLOAT, given(), lambda x: tn.bernoulli(x / 4),
                 discrete({0: 0.75, 1: 0.25})),
    Distribution("multinomial", FLOAT, given(20, True, rank=(1, 2)), multinomial, EIGHTHS),
    Distribution("multinomial without replacement", FLOAT, given(2, rank=(1, 2)),
                 first_without_replacement, EIGHTHS),
    Distribution("F.dropout", FLOAT, given(0.25), lambda x: F.dropout(x, 0.75),
                 discrete({0: 0.75, 4: 0.25})),
    *(Distribution(f"F.dropout{n}d", FLOAT, given(0.25, rank=(n + 2, n + 2)),
                   lambda x, n=n: channels_dropped(x, n), discrete({0: 0.75, 4: 0.25}))
      for n in (1, 2, 3)),
]  # fmt: skip
