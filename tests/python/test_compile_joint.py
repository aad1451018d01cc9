"""Steps that a GPU runs as a few joint kernels train as they do eagerly on the CPU.

The sizes are odd, so that blocks of rows and tiles have ragged ends.
"""

import re

import numpy as np
import pytest

import tenon as tn
import tenon.nn.functional as F

pytestmark = pytest.mark.any_device


def classifier(w0, b0, w1, b1, x):
    labels = tn.arange(x.shape[0]) % 7
    return F.cross_entropy(F.linear(tn.relu(F.linear(x, w0, b0)), w1, b1), labels)


def recurrence(w_in, w_state, bias, x):
    h = c = tn.tanh(x[0, :, :1]) * bias[:12]
    for step in range(x.shape[0]):
        gates = F.linear(x[step], w_in, bias) + F.linear(h, w_state)
        c = tn.sigmoid(gates[:, :12]) * c + tn.tanh(gates[:, 12:])
        h = tn.tanh(c)
    return tn.mean(h * h)


def slope(w0, w1, w2, x):
    x = x.detach().requires_grad_()
    u = F.linear(tn.tanh(F.linear(tn.tanh(F.linear(x, w0)), w1)), w2)
    (derivative,) = tn.autograd.grad(tn.sum(u), [x], create_graph=True)
    return tn.mean(tn.square(derivative - 1))


def wide_layer(w, bias, x):
    return tn.mean(tn.tanh(F.linear(x, w, bias)))


# The shapes of the parameters and of the input, and the most kernels that a GPU may need.
MODELS = {
    classifier: ([(20, 13), (20,), (7, 20), (7,)], (203, 13), 5),
    recurrence: ([(24, 5), (24, 12), (24,)], (4, 131, 5), 5),
    slope: ([(8, 1), (9, 8), (1, 9)], (1001, 1), 3),
    wide_layer: ([(61, 3001), (61,)], (101, 3001), 7),
}


def train(model, wrap):
    rng = np.random.default_rng(0)
    shapes, input_shape, _ = MODELS[model]

    def draw(shape, scale):
        return tn.asarray((scale * rng.standard_normal(shape)).astype(np.float32), copy=True)

    parameters = [draw(shape, shape[-1] ** -0.5).requires_grad_() for shape in shapes]
    optimizer = tn.optim.SGD(parameters, lr=0.05, momentum=0.5)

    @wrap
    def step(x):
        optimizer.zero_grad()
        loss = model(*parameters, x)
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step(draw(input_shape, 1)) for _ in range(3)]
    return step, [np.array(t.detach()) for t in losses + parameters + [p.grad for p in parameters]]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_training(model, device):
    step, results = train(model, tn.compile)
    with tn.device("cpu"):
        _, expected = train(model, lambda step: step)
    for actual, wanted in zip(results, expected):
        np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5 * np.abs(wanted).max())
    if device != "cpu":
        on_host = re.findall(r"^  (?:transfer:|\w+: \w+$)", step.dump(), re.MULTILINE)
        assert step.stats().launches - len(on_host) <= MODELS[model][2]
