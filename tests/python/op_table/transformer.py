"""Rows for layer normalization and attention."""

import numpy as np

from .dtypes import FLOAT
from .row import RUNNING, SUMMED, Op, args


def normalized(d):
    shape = d.shape(1)
    last = shape[-d.integer(1, min(len(shape), 2)) :]
    weight, bias = (d.choice(None, d.tensor(last), d.tensor(last)) for _ in range(2))
    return args(d.tensor(shape), last, weight, bias, eps=d.choice(0.5, 0.125))


def layer_norm(x, shape, weight, bias, eps):
    axes = tuple(range(-len(shape), 0))
    count = max(np.prod(shape), 1)
    centered = x - x.sum(axes, keepdims=True) / count
    y = centered / np.sqrt((centered**2).sum(axes, keepdims=True) / count + eps)
    return y * (1 if weight is None else weight) + (0 if bias is None else bias)


def attended(d, grouped=False):
    *batch, queries, keys = d.shape(2 + grouped, 4)
    queries += d.choice(0, 3, 3) * (queries > 0)
    key_size, value_size = (d.integer(1, 3 if queries * keys < 100 else 40) for _ in range(2))
    shared = d.shrunk(tuple(batch))
    if grouped:
        shared = (*d.shrunk(tuple(batch[:-1])), batch[-1])
        batch[-1] *= 2
    scores = d.shrunk((*batch, queries, keys))
    # Adding one value to all of a row's scores changes nothing, so its gradient is only rounding.
    added = (*scores[:-1], keys) if d.smooth else scores
    return args(
        d.tensor((*batch, queries, key_size), within=(-1, 1)),
        d.tensor((*shared, keys, key_size), within=(-1, 1)),
        d.tensor((*shared, keys, value_size)),
        d.choice(None, None, d.mask(scores), d.tensor(added)),
        is_causal=d.flag(),
        scale=d.choice(None, 0.25),
        enable_gqa=grouped,
    )


def attention(query, key, value, mask, is_causal, scale, enable_gqa):
    if enable_gqa:
        key, value = np.repeat(key, 2, -3), np.repeat(value, 2, -3)
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    powers = np.exp(scores)
    if mask is not None:
        powers = powers * (mask if mask.dtype.kind == "b" else np.exp(mask))
    powers = np.tril(powers) if is_causal else powers
    totals = powers.sum(-1, keepdims=True)
    return powers / np.where(totals == 0, 1, totals) @ value


ROWS = [
    Op("F.layer_norm", FLOAT, normalized, layer_norm, SUMMED),
    Op("F.scaled_dot_product_attention", FLOAT, attended, attention, RUNNING),
    Op("F.scaled_dot_product_attention in groups", FLOAT, lambda d: attended(d, grouped=True),
       attention, RUNNING),
]  # fmt: skip
