"""Schedules of the learning rate. Step one after its optimizer, and outside a compiled function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from .. import _private
from .._tenon import Tensor, asarray, float64
from .optimizers import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "SequentialLR",
    "StepLR",
]


class LRScheduler:
    """What the schedules share. For a formula of your own, use LambdaLR."""

    def __init__(self, optimizer: Optimizer, handle: _private.Scheduler) -> None:
        self.optimizer, self._handle = optimizer, handle

    def step(self) -> None:
        """Moves on by one step, and sets each group's rate."""
        self._handle.step()

    @property
    def last_epoch(self) -> int:
        """The number of steps made."""
        return self._handle.steps()

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors "last_epoch", "base_lrs" and "last_lrs", which `tenon.save` takes."""
        return self._handle.state_dict()[0]

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Puts the schedule and its optimizer's rates back in such a state."""
        self._handle.load_state_dict(state_dict.items())


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        super().__init__(optimizer, _private.step_lr(optimizer._handle, step_size, gamma))


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        handle = _private.multi_step_lr(optimizer._handle, list(milestones), gamma)
        super().__init__(optimizer, handle)


class LinearLR(LRScheduler):
    """Scales the rate by a factor that goes evenly from one value to another, as in a warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        handle = _private.linear_lr(optimizer._handle, start_factor, end_factor, total_iters)
        super().__init__(optimizer, handle)


class ConstantLR(LRScheduler):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        super().__init__(optimizer, _private.constant_lr(optimizer._handle, factor, total_iters))


class CosineAnnealingLR(LRScheduler):
    """Half a cosine from the base rate down to `eta_min` over `T_max` steps, and then up again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        super().__init__(optimizer, _private.cosine_annealing_lr(optimizer._handle, T_max, eta_min))


class CosineAnnealingWarmRestarts(LRScheduler):
    """That half cosine over `T_0` steps, and then afresh, each time `T_mult` times as long."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0
    ) -> None:
        handle = _private.cosine_restarts_lr(optimizer._handle, T_0, T_mult, eta_min)
        super().__init__(optimizer, handle)


class LambdaLR(LRScheduler):
    """The base rate times a function of the step: one function, or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
    ) -> None:
        groups = len(optimizer.param_groups)
        if not callable(lr_lambda) and len(lr_lambda) != groups:
            raise ValueError(f"lambda_lr: {groups} groups cannot take {len(lr_lambda)} functions")

        def factor(numbers: tuple[Tensor, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            step, group = map(int, numbers)
            function = lr_lambda if callable(lr_lambda) else lr_lambda[group]
            return [asarray(float(function(step)), float64, device="cpu")], []

        super().__init__(
            optimizer, _private.lambda_lr(optimizer._handle, _private.Function(factor))
        )


class SequentialLR(LRScheduler):
    """Follows each of `schedulers` in turn, from its own start. The `milestones` are the steps at
    which the second and later ones take over."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        if len(schedulers) != len(milestones) + 1 or list(milestones) != sorted(milestones):
            raise ValueError(
                f"sequential_lr: {len(schedulers)} schedules need one milestone fewer, in rising "
                f"order, not {milestones}"
            )
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("sequential_lr: the schedules are on different optimizers")
        handle = schedulers[0]._handle
        for milestone, scheduler in zip(milestones, schedulers[1:]):
            handle = _private.sequential_lr(handle, milestone, scheduler._handle)
        super().__init__(optimizer, handle)
