"""The optimizers. Each update is fused, whatever `fused` or `foreach` says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias, TypeVar

from .. import _private
from .._recording import get_option, set_option
from .._tenon import Tensor, asarray, float64, zeros
from ..autograd import enable_grad, no_grad

__all__ = ["LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "Muon", "Optimizer", "ParamGroup", "RMSprop"]

Params: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]
Loss = TypeVar("Loss")


# The options that C holds otherwise: as several numbers, or as a flag that picks the second choice.
_TUPLES = {"betas": ("beta1", "beta2"), "ns_coefficients": ("ns_a", "ns_b", "ns_c")}
_CHOICES = {
    "adjust_lr_fn": ("match_rms_adamw", ("original", "match_rms_adamw")),
    "line_search_fn": ("strong_wolfe", (None, "strong_wolfe")),
}
_COUNTS = ("ns_steps", "max_iter", "max_eval", "history_size")


def _c_options(options: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in options.items():
        if key in _TUPLES:
            try:
                flat.update(zip(_TUPLES[key], value, strict=True))
            except (TypeError, ValueError):
                count = "a pair of" if len(_TUPLES[key]) == 2 else "three"
                raise ValueError(f"{key} is {value!r}, but must be {count} numbers") from None
        elif key in _CHOICES:
            flag, choices = _CHOICES[key]
            if value not in (None, *choices):
                raise ValueError(f"{key} is {value!r}, but must be one of {choices}")
            flat[flag] = value == choices[1]
        else:
            flat[key] = value
    return flat


class _FixedParams(list[Tensor]):
    """The C optimizer has its own list, which a change to this one would not reach."""

    def _refuse(self, *args: object, **kwargs: object) -> Any:
        raise TypeError("a group's parameters cannot be changed; use add_param_group")

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ParamGroup(MutableMapping[str, Any]):
    """A group's "params" and options. The options are the C optimizer's own, so a change takes
    effect at the next step. Any other key is the caller's."""

    def __init__(self, optimizer: Optimizer, index: int, params: list[Tensor]) -> None:
        self._handle = optimizer._handle
        self._defaults = optimizer.defaults
        self._index = index
        self._others: dict[str, Any] = {"params": _FixedParams(params)}

    def __getitem__(self, key: str) -> Any:
        if key not in self._defaults:
            return self._others[key]
        if key in _TUPLES:
            return tuple(get_option(self._handle, self._index, name) for name in _TUPLES[key])
        if key in _CHOICES:
            flag, choices = _CHOICES[key]
            return choices[bool(get_option(self._handle, self._index, flag))]
        value = get_option(self._handle, self._index, key)
        if isinstance(self._defaults[key], bool):
            return bool(value)
        return int(value) if key in _COUNTS else value

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's parameters cannot be replaced; use add_param_group")
        if key not in self._defaults:
            self._others[key] = value
            return
        for name, number in _c_options({key: value}).items():
            set_option(self._handle, self._index, name, number)

    def __delitem__(self, key: str) -> None:
        if key == "params" or key in self._defaults:
            raise TypeError(f"a group cannot do without {key!r}")
        del self._others[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._others, *self._defaults])

    def __len__(self) -> int:
        return len(self._others) + len(self._defaults)

    def __repr__(self) -> str:
        return repr(dict(self))


class Optimizer:
    """What they all share. `params` holds leaves, or dictionaries of "params" and options."""

    def __init__(
        self, make: Callable[..., _private.Optimizer], params: Params, defaults: dict[str, Any]
    ) -> None:
        if isinstance(params, Tensor | set) or not isinstance(params, Iterable):
            kind = type(params).__name__
            raise TypeError(f"{make.__name__}: params must be a list of tensors, not a {kind}")
        groups: list[Any] = list(params)
        if not groups or not isinstance(groups[0], Mapping):
            groups = [{"params": groups}]
        self._make = make
        first = self._tensors(groups[0])
        self._handle = make(first, **_c_options(defaults))
        self.defaults = defaults
        self.param_groups: list[ParamGroup] = []
        self._describe_group(first, groups[0])
        for group in groups[1:]:
            self.add_param_group(group)

    def _tensors(self, group: Mapping[str, Any]) -> list[Tensor]:
        params = group.get("params")
        # A set's order changes from run to run, and with it what a saved state belongs to.
        if params is None or isinstance(params, set):
            raise TypeError(f'{self._make.__name__}: a group needs a list of tensors as "params"')
        return [params] if isinstance(params, Tensor) else list(params)

    def _describe_group(self, params: list[Tensor], options: Mapping[str, Any]) -> None:
        group = ParamGroup(self, len(self.param_groups), params)
        self.param_groups.append(group)
        group.update({key: value for key, value in options.items() if key != "params"})

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Adds "params" that are in no group yet, with any options of their own."""
        params = self._tensors(param_group)
        # A group cannot be taken back, so its options are first tried on a spare optimizer.
        spare = Optimizer(self._make, [zeros((1, 1), device="meta")], self.defaults).param_groups[0]
        spare.update({key: param_group[key] for key in self.defaults if key in param_group})
        self._handle.add_group(params)
        self._describe_group(params, param_group)

    def step(self, closure: Callable[[], Loss] | None = None) -> Loss | None:
        """Updates each parameter that has a gradient, after `closure`, whose result it returns."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._handle.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradient of every parameter, or else fills it with zeros."""
        if set_to_none:
            self._handle.zero_grad()
            return
        for group in self.param_groups:
            zero_gradients(group["params"])

    def state_dict(self) -> dict[str, Tensor]:
        """All that a run needs to resume, as flat named tensors that `tenon.save` takes.

        The names are "param_groups.0.lr", "state.0.exp_avg" and so on. The state is not copied.
        """
        return self._handle.state_dict()[0]

    def load_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Copies in the state of an optimizer of the same kind, groups and shapes."""
        self._handle.load_state_dict(state_dict.items())

    def __getstate__(self) -> tuple[Any, ...]:
        groups = [dict(group) for group in self.param_groups]
        others = {k: v for k, v in vars(self).items() if k not in ("_handle", "param_groups")}
        return others, groups, self.state_dict()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        others, groups, tensors = state
        vars(self).update(others)
        Optimizer.__init__(self, self._make, groups, self.defaults)
        self.load_state_dict(tensors)

    def __repr__(self) -> str:
        groups = [{**group, "params": len(group["params"])} for group in self.param_groups]
        return f"{type(self).__name__}({', '.join(map(repr, groups))})"


def zero_gradients(parameters: Iterable[Tensor]) -> None:
    with no_grad():
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if that is not 0."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": bool(nesterov),
            "maximize": bool(maximize),
        }
        super().__init__(_private.sgd, params, defaults)


class Adam(Optimizer):
    """Adam, whose weight decay joins the gradient."""

    _new_handle = staticmethod(_private.adam)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": bool(amsgrad),
            "maximize": bool(maximize),
        }
        super().__init__(self._new_handle, params, defaults)


class AdamW(Adam):
    """Adam with decoupled weight decay."""

    _new_handle = staticmethod(_private.adamw)

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)


class RMSprop(Optimizer):
    """Divides the gradient by the root of its running mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": bool(centered),
            "maximize": bool(maximize),
        }
        super().__init__(_private.rmsprop, params, defaults)


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "maximize": bool(maximize),
        }
        super().__init__(_private.adagrad, params, defaults)


class Muon(Optimizer):
    """For real matrices alone: moves each by its momentum, made nearly orthogonal in bfloat16."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": bool(nesterov),
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(_private.muon, params, defaults)


class LBFGS(Optimizer):
    """L-BFGS, on one group. Its step cannot be compiled, though its closure can."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(_private.lbfgs, params, defaults)

    def step(self, closure: Callable[[], Loss] | None = None) -> Loss | None:
        """Makes up to `max_iter` moves. `closure` drops the gradients, works the loss out, runs
        backward and gives the loss. Its first result is the step's."""
        if closure is None:
            raise TypeError("lbfgs: a step needs a closure that works the loss out again")
        first: list[Loss] = []

        def evaluate(_: object) -> tuple[list[Tensor], list[Tensor]]:
            loss: Any = closure()
            first[:] = first or [loss]
            return [loss if isinstance(loss, Tensor) else asarray(loss, float64)], []

        self._handle.step_with(_private.Function(evaluate))
        return first[0]
