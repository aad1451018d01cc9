"""Trains a convolutional network on Fashion-MNIST, saves it and reloads it: fashion_mnist.c's twin.

With --steps it only prints the losses of that many steps, which are those of the C program.
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import tenon as tn
import tenon.nn.functional as F
from tenon import nn

EPOCHS, BATCH_SIZE, FIRST_RATE = 4, 64, 2e-3


def read_part(folder: Path, part: str) -> tuple[tn.Tensor, tn.Tensor]:
    def read(kind: str) -> tn.Tensor:
        path = folder / f"{part}-{kind}-ubyte"
        return tn.data.load_idx(path if path.exists() else f"{path}.gz")

    return read("images-idx3"), read("labels-idx1").long()


def to_input(images: tn.Tensor) -> tn.Tensor:
    """Pixels from 0 to 255, as one channel of floats from 0 to 1."""
    return (images.float() / 255).unsqueeze(1)


def new_network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def train(net: nn.Module, loader: tn.data.DataLoader) -> Iterator[float]:
    """Makes a step for each loss that is taken from it."""
    optimizer = tn.optim.AdamW(net.parameters(), lr=FIRST_RATE)
    schedule = tn.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS * len(loader))

    @tn.compile
    def step(images: tn.Tensor, labels: tn.Tensor) -> tn.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(net(to_input(images)), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(EPOCHS):
        for images, labels in loader:
            yield float(step(images, labels))
            schedule.step()


def accuracy(net: nn.Module, images: tn.Tensor, labels: tn.Tensor) -> float:
    batches = tn.data.DataLoader((images, labels), batch_size=250)
    with tn.no_grad():
        right = sum(int(tn.sum(net(to_input(x)).argmax(axis=1) == y)) for x, y in batches)
    return right / len(labels)


def run(data: Path, output: Path, steps: int | None) -> None:
    output.mkdir(exist_ok=True)
    training, test = read_part(data, "train"), read_part(data, "t10k")
    tn.manual_seed(1)
    net = new_network()
    loader = tn.data.DataLoader(training, batch_size=BATCH_SIZE, shuffle=True)
    losses = train(net, loader)
    if steps is not None:
        for loss in islice(losses, steps):
            print(f"{loss:.6f}")
        return
    for epoch in range(1, EPOCHS + 1):
        print(f"epoch {epoch}/{EPOCHS}: loss {sum(islice(losses, len(loader))) / len(loader):.4f}")

    weights = output / "fashion_mnist.safetensors"
    tn.save(weights, net.state_dict())
    print(f"saved the weights to {weights}")
    reloaded = new_network()
    reloaded.load_state_dict(tn.load(weights))
    print(f"test accuracy: {accuracy(reloaded.eval(), *test):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("output", nargs="?", type=Path, default=".")
    parser.add_argument("--steps", type=int, metavar="COUNT")
    try:
        run(**vars(parser.parse_args()))
    except OSError as error:
        sys.exit(f"fashion_mnist: {error}")
