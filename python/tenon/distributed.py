"""Training across processes and machines: `mpirun -n 4 --bind-to none python train.py`.

Every rank must make the same collective calls in the same order. Without a launcher the world is
this process alone, and everything here still works.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from . import _private
from ._distributed import *  # noqa: F403
from ._tenon import Tensor, asarray, float64
from ._tree import flatten, passing_through
from .nn import Module
from .optim import Optimizer

_Optimizer = TypeVar("_Optimizer", bound=Optimizer)


class DistributedDataParallel(Module):
    """`module`, with the first rank's parameters and buffers, and gradients that backward averages.

    The loss is taken to be a mean over the rank's samples, which lie along `batch_axis` of the
    first tensor, or else array, in the arguments. With `batch_axis=None` all ranks count alike.
    """

    def __init__(
        self, module: Module, *, batch_axis: int | None = 0, bucket_cap_mb: float = 1
    ) -> None:
        self.module = module
        self.batch_axis = batch_axis
        self._replicated = frozenset(map(id, module.parameters()))  # the replicas keep them alive
        self._replicas = _private.Replicas(
            module.parameters(),
            module.buffers(),
            int(bucket_cap_mb * 2**20),
            batch_axis is not None,
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        for name, parameter in self.module.named_parameters():
            if id(parameter) not in self._replicated and parameter.requires_grad:
                raise RuntimeError(
                    f"DistributedDataParallel: the parameter {name!r} came after the wrapping, so "
                    "its gradient would not be averaged; wrap the module again"
                )
        if self.batch_axis is not None:
            tensors, structure = flatten((args, kwargs))
            for batch in (*tensors, *passing_through(structure)):
                if getattr(batch, "ndim", 0):
                    self.set_weight(batch.shape[self.batch_axis])
                    break
        return self.module(*args, **kwargs)

    def set_weight(self, weight: float | Tensor) -> None:
        """Says how many samples or tokens the loss is the mean of, between forward and backward."""
        if self.batch_axis is None:
            raise ValueError("set_weight: with batch_axis=None all ranks count alike")
        self._replicas.set_weight(
            weight if isinstance(weight, Tensor) else asarray(weight, float64, device="cpu")
        )

    def average(self, x: Tensor) -> Tensor:
        """The mean of every rank's `x` by those weights: the loss of the joint batch."""
        return self._replicas.average(x)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """In this block gradients collect on each rank. The next backward averages them all."""
        before = self._replicas.syncs()
        self._replicas.set_sync(False)
        try:
            yield
        finally:
            self._replicas.set_sync(before)

    def __getstate__(self) -> Any:
        raise TypeError("a DistributedDataParallel cannot be copied or pickled; use its `module`")


def shard_optimizer(optimizer: _Optimizer) -> _Optimizer:
    """Has one rank alone keep each parameter's state, and update it for all.

    Every rank must then call `state_dict`, which gives each the whole state.
    """
    optimizer._handle.shard()
    return optimizer
