"""Rows for softmax and the losses."""

import numpy as np

from .dtypes import FLOAT
from .reduce import logsumexp
from .row import SUMMED, Op, args


def along(d):
    shape = d.shape(1)
    return args(d.tensor(shape, within=(-6, 6)), dim=d.axis(shape))


def log_softmax(x, dim):
    return x - logsumexp(x, dim, keepdims=True)


def scores(d):
    """Scores with at least one class, that axis, and the options that every loss of them takes."""
    shape = list(d.shape(1, 3))
    axis = min(len(shape) - 1, 1)
    shape[axis] = max(shape[axis], 1)
    weight = d.choice(None, d.tensor((shape[axis],), within=(0.5, 2)))
    options = {"weight": weight, "reduction": d.choice("mean", "mean", "sum", "none")}
    return d.tensor(tuple(shape)), axis, options


def labelled(d, **more):
    x, axis, options = scores(d)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    # A mean over nothing but ignored labels is NaN, which has no derivative to check.
    if d.flag() and not (d.smooth and options["reduction"] == "mean" and np.prod(shape) < 9):
        options["ignore_index"] = d.choice(-1, x.shape[axis] // 2 or -1)
    labels = d.between(shape, -(options.get("ignore_index") == -1), x.shape[axis] - 1)
    return args(x, labels, **options, **more)


def with_probabilities(d):
    x, _, options = scores(d)
    return args(x, d.tensor(x.shape, within=(0, 1)), label_smoothing=d.choice(0, 0.25), **options)


def reduced(losses, reduction, count):
    return losses if reduction == "none" else losses.sum() / (count if reduction == "mean" else 1)


def nll_loss(x, target, weight, reduction, ignore_index=-100, label_smoothing=0):
    x = np.moveaxis(x, min(x.ndim - 1, 1), -1)
    classes = x.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        target, counted = np.moveaxis(target, min(x.ndim - 1, 1), -1), np.ones(x.shape[:-1])
        count = counted.sum()
    else:
        counted = target.astype(int) != ignore_index
        target = target[..., None] == np.arange(classes)
        count = np.sum(counted * (target @ weight))
    target = target * (1 - label_smoothing) + label_smoothing / classes
    return reduced(-counted.astype(float) * ((x * target) @ weight), reduction, count)


def cross_entropy(x, target, **options):
    return nll_loss(log_softmax(x, min(x.ndim - 1, 1)), target, **options)


def compared(d, within=(-3, 3), target=(-3, 3), weights=(), **options):
    shape = d.shape()
    for name in weights:
        options[name] = d.choice(None, d.tensor(d.shrunk(shape), within=(0.5, 2)))
    x, y = d.tensor(shape, within=within), d.tensor(shape, within=target)
    return args(x, y, reduction=d.choice("mean", "sum", "none"), **options)


def elementwise(name, formula, **options):
    def reference(x, y, reduction, **given):
        given = {key: 1 if value is None else value for key, value in given.items()}
        return reduced(formula(x, y, **given), reduction, x.size)

    return Op(f"F.{name}", FLOAT, lambda d: compared(d, **options), reference, SUMMED)


def huber(x, y, delta):
    return np.where(abs(x - y) < delta, (x - y) ** 2 / 2, delta * (abs(x - y) - delta / 2))


def binary_entropy(p, y, weight, pos_weight=1):
    return -weight * (pos_weight * y * np.log(p) + (1 - y) * np.log1p(-p))


ROWS = [
    Op("F.softmax", FLOAT, along, lambda x, dim: np.exp(log_softmax(x, dim)), SUMMED),
    Op("F.log_softmax", FLOAT, along, log_softmax, SUMMED),
    Op("F.nll_loss", FLOAT, labelled, nll_loss, SUMMED),
    Op("F.cross_entropy", FLOAT, lambda d: labelled(d, label_smoothing=d.choice(0, 0, 0.25)),
       cross_entropy, SUMMED),
    Op("F.cross_entropy with probabilities", FLOAT, with_probabilities, cross_entropy, SUMMED),
    elementwise("mse_loss", lambda x, y: (x - y) ** 2),
    elementwise("l1_loss", lambda x, y: abs(x - y)),
    elementwise("huber_loss", huber, delta=1.5),
    elementwise("smooth_l1_loss", lambda x, y, beta: huber(x, y, beta) / beta, beta=1.5),
    elementwise("binary_cross_entropy", binary_entropy, within=(0.125, 0.875), target=(0, 1),
                weights=["weight"]),
    elementwise("binary_cross_entropy_with_logits",
                lambda x, y, **weights: binary_entropy(1 / (1 + np.exp(-x)), y, **weights),
                target=(0, 1), weights=["weight", "pos_weight"]),
    elementwise("kl_div", lambda x, y: y * (np.log(y) - x), target=(0.125, 1)),
]  # fmt: skip
