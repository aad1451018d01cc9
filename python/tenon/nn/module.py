"""Parameter and Module."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .. import _private
from .. import _tenon as tn
from .._tenon import Tensor
from .._typing import ArrayLike, DTypeLike
from ..optim.optimizers import zero_gradients

if TYPE_CHECKING:
    from typing_extensions import Self

Item = TypeVar("Item")


class Parameter(Tensor):
    """A leaf that a module trains. It shares the memory of a tensor, and copies anything else."""

    def __new__(cls, data: ArrayLike, requires_grad: bool = True) -> Self:
        tensor = tn.asarray(data, copy=None if isinstance(data, Tensor) else True)
        return super().__new__(cls, tensor).requires_grad_(requires_grad)


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _distinct(named: Iterator[tuple[str, Item]]) -> Iterator[tuple[str, Item]]:
    seen = set()
    for name, item in named:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Module:
    """A layer or a model. A subclass sets its parameters and children as attributes, in the order
    in which they are to be listed, and defines `forward`."""

    training: bool
    _buffers: dict[str, bool]  # whether each is saved

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(training=True, _buffers={})
        return self

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    forward: Callable[..., Any] = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name} is a parameter, and would no longer be trained as a "
                f"{type(value).__name__}; assign a Parameter, or write into it with copy_"
            )
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._buffers.pop(name, None)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _register(self, name: str, value: object, kind: type) -> None:
        if not name or "." in name:
            raise KeyError(f"a name must not be empty or have a dot, as {name!r} does")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that is not trained, and is in the state dictionary if `persistent`."""
        self._register(name, tensor, Tensor)
        self._buffers[name] = persistent

    def _own(self, kind: type[Item]) -> Iterator[tuple[str, Item]]:
        return (entry for entry in list(vars(self).items()) if isinstance(entry[1], kind))

    def _own_buffers(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in self._own(Tensor):
            if name in self._buffers and not isinstance(tensor, Parameter):
                yield name, tensor

    def _walk(self, prefix: str) -> Iterator[tuple[str, Module]]:
        """Every module by every path."""
        yield prefix, self
        for name, child in self._own(Module):
            yield from child._walk(_path(prefix, name))

    def _members(
        self, own: Callable[[Module], Iterator[tuple[str, Item]]], prefix: str, recurse: bool
    ) -> Iterator[tuple[str, Item]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            for name, item in own(module):
                yield _path(path, name), item

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._own(Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module and all below it, each once."""
        return _distinct(self._walk(prefix))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "blocks.2"; this one for ""."""
        module = self
        for name in target.split(".") if target else ():
            module = getattr(module, name)
            if not isinstance(module, Module):
                raise AttributeError(f"{name} in {target!r} is not a module")
        return module

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and all below it, with tied weights once."""
        return _distinct(self._members(lambda module: module._own(Parameter), prefix, recurse))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        return _distinct(self._members(Module._own_buffers, prefix, recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _own_state(self) -> Iterator[tuple[str, Tensor]]:
        yield from self._own(Parameter)
        yield from (entry for entry in self._own_buffers() if self._buffers[entry[0]])

    def state_dict(self, *, prefix: str = "") -> dict[str, Tensor]:
        """Detached views of the parameters and buffers. A tied weight has each of its names."""
        return {prefix + name: t.detach() for name, t in self._members(Module._own_state, "", True)}

    def load_state_dict(
        self, state_dict: Mapping[str, ArrayLike], strict: bool = True, assign: bool = False
    ) -> UnmatchedKeys:
        """Copies values into the parameters and buffers, converting their dtype and device.

        One that is a meta tensor gets memory on its value's device. With `assign` nothing is
        copied: each takes the memory, dtype and device of its value. A tied weight needs only one
        of its names. The error lists the names that are misshapen, or with `strict` missing or
        unexpected, and then nothing has changed.
        """
        targets = dict(self._members(Module._own_state, "", True))
        load = _private.assign_state_to if assign else _private.load_state_into
        load(targets.items(), state_dict.items(), strict)
        loaded = {id(target) for name, target in targets.items() if name in state_dict}
        return UnmatchedKeys(
            [name for name, target in targets.items() if id(target) not in loaded],
            [name for name in state_dict if name not in targets],
        )

    def train(self, mode: bool = True) -> Self:
        """Puts this module and all below it in training mode, in which a new one starts."""
        if not isinstance(mode, bool):
            raise TypeError(f"train: the mode is {mode!r}, but must be True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Puts this module and all below it in evaluation mode, in which dropout does nothing."""
        return self.train(False)

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Calls `function` on every module below this one, and then on this."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradient of every parameter, or else fills it with zeros."""
        if not set_to_none:
            zero_gradients(self.parameters())
            return
        for parameter in self.parameters():
            parameter.grad = None

    def _kept_dtype(self, dtype: DTypeLike) -> DTypeLike:
        """The dtype of the module's own tensors, when it is converted to `dtype`."""
        return dtype

    def _replace(self, convert: Callable[[Module, Tensor], Tensor]) -> Self:
        """Parameters change in place. A buffer may be the caller's tensor, so it is replaced."""
        values: dict[Tensor, Tensor] = {}
        buffers = []
        for module in self.modules():
            for name, old in [*module._own(Parameter), *module._own_buffers()]:
                if old not in values:
                    values[old] = convert(module, old.detach())
                new = values[old]
                same = (new.dtype, new.device) == (old.dtype, old.device)
                if not same and not isinstance(old, Parameter):
                    buffers.append((module, name, new))
        parameters = [old for old in values if isinstance(old, Parameter)]
        _private.replace_values(parameters, [values[old] for old in parameters])
        for module, name, new in buffers:
            setattr(module, name, new)
        return self

    def to(self, *targets: Any, **options: Any) -> Self:
        """Moves the parameters, their gradients and the buffers to a device, or the floating-point
        ones to a dtype, with the arguments of `Tensor.to`.

        The parameters stay the same objects, so ties, optimizers and compiled steps follow.
        """

        def convert(module: Module, old: Tensor) -> Tensor:
            probe = tn.empty(0, dtype=old.dtype, device=old.device).to(*targets, **options)
            if not old.is_floating_point() and not (old.is_complex() and probe.is_complex()):
                return old.to(probe.device)
            if not probe.is_floating_point() and not probe.is_complex():
                raise TypeError(f"to: a module's dtype must be floating-point, not {probe.dtype}")
            return old.to(probe.device, module._kept_dtype(probe.dtype))

        return self._replace(convert)

    def to_empty(self, *, device: str) -> Self:
        """`to(device)`, in which meta tensors become zeros."""
        return self._replace(
            lambda _, old: tn.zeros_like(old, device=device) if old.is_meta else old.to(device)
        )

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: int = 0) -> Self:
        return self.to(f"cuda:{device}")

    def half(self) -> Self:
        return self.to(tn.float16)

    def bfloat16(self) -> Self:
        return self.to(tn.bfloat16)

    def float(self) -> Self:
        return self.to(tn.float32)

    def double(self) -> Self:
        return self.to(tn.float64)

    def clone(self) -> Self:
        """`copy.deepcopy`: the same structure and ties, with tensors of its own."""
        return copy.deepcopy(self)

    def summary(self) -> str:
        """A table of the parameters' names, shapes, counts, dtypes and devices, with totals."""
        return _private.summarize(self.named_parameters())

    def extra_repr(self) -> str:
        """What `repr` shows of the module's own settings."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._own(Module)]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join([*self.extra_repr().splitlines(), *lines])
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"
