"""From the same weights and batches, training gives PyTorch's losses."""

import numpy as np
import pytest

import tenon

torch = pytest.importorskip("torch")

STEPS, BATCH = 20, 64


def mlp(nn):
    layers = [nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(nn.Flatten(), *layers)


def cnn(nn):
    def stage(inputs, outputs):
        return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 32), *stage(32, 64), *head)


def adamw(optim, parameters):
    return optim.AdamW(parameters)


def sgd(optim, parameters):
    return optim.SGD(parameters, lr=0.02, momentum=0.9, weight_decay=1e-3)


def batches():
    """Noisy copies of one picture for each class, so that there is something to learn."""
    rng = np.random.default_rng(0)
    pictures = rng.standard_normal((10, 1, 28, 28), np.float32)
    for labels in rng.integers(10, size=(STEPS, BATCH)):
        yield pictures[labels] + rng.standard_normal((BATCH, 1, 28, 28), np.float32), labels


def losses(library, make_model, make_optimizer, weights):
    model = make_model(library.nn)
    model.load_state_dict({name: library.asarray(value) for name, value in weights.items()})
    optimizer = make_optimizer(library.optim, model.parameters())
    for images, labels in batches():
        optimizer.zero_grad()
        logits = model(library.asarray(images))
        loss = library.nn.functional.cross_entropy(logits, library.asarray(labels))
        loss.backward()
        optimizer.step()
        yield loss.item()


@pytest.mark.parametrize("make_optimizer", [adamw, sgd])
@pytest.mark.parametrize("make_model", [mlp, cnn])
def test_losses_match_pytorch(make_model, make_optimizer):
    torch.manual_seed(0)
    weights = {name: value.numpy() for name, value in make_model(torch.nn).state_dict().items()}
    expected = list(losses(torch, make_model, make_optimizer, weights))
    assert expected[-1] < 0.9 * expected[0]
    got = list(losses(tenon, make_model, make_optimizer, weights))
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)
