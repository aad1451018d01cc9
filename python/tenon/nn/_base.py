"""What the layers share. C checks the sizes of their tensors and gives those their first values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TypeAlias

from .. import _device, _private
from .._tenon import Tensor, get_default_device
from .._typing import DTypeLike
from .module import Module, Parameter

Sizes: TypeAlias = int | Sequence[int]
Made: TypeAlias = tuple[dict[str, Tensor], dict[str, str]]


class Learned(Module):
    """A layer with the tensors that `_make` gives."""

    _parameter_names: tuple[str, ...] = ("weight", "bias")  # None, if they are not made
    _buffer_names: tuple[str, ...] = ()
    _shown: tuple[str, ...] = ()  # the attributes that repr shows

    def _make(self) -> Made:
        raise NotImplementedError

    def _build(self, device: str | None, dtype: DTypeLike | None) -> None:
        with _device.device(device or get_default_device()):
            tensors = self._make()[0]
        for name in self._parameter_names:
            setattr(self, name, None)
        for name in self._buffer_names:
            self.register_buffer(name, tensors.pop(name, None))
        for path, tensor in tensors.items():
            owner, _, name = path.rpartition(".")
            setattr(self.get_submodule(owner), name, Parameter(tensor))
        if dtype:
            self.to(dtype)

    def reset_parameters(self) -> None:
        """Gives the parameters and buffers first values afresh."""
        state = self.state_dict()
        for first in list(state.values())[:1]:
            with _device.device(first.device):
                fresh = self._make()[0]
            if not first.is_meta:
                _private.load_state_into(state.items(), fresh.items(), False)

    def extra_repr(self) -> str:
        values = {name: getattr(self, name) for name in self._shown}
        if not isinstance(values.get("bias", True), bool):
            values["bias"] = values["bias"] is not None
        return ", ".join(f"{name}={value!r}" for name, value in values.items())


@dataclass(eq=False, repr=False)
class Options(Module):
    """A layer without parameters, whose fields are the arguments of its function."""

    def extra_repr(self) -> str:
        return ", ".join(f"{field.name}={getattr(self, field.name)!r}" for field in fields(self))
