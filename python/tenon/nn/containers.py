"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, overload

from .._tenon import Tensor
from .module import Module, Parameter

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["ModuleDict", "ModuleList", "ParameterList", "Sequential"]


class ModuleList(Module):
    """A list of children, named "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for place, module in enumerate(list(modules), len(self)):
            self.add_module(str(place), module)
        return self

    def _list(self) -> list[Module]:
        return [child for child in vars(self).values() if isinstance(child, Module)]

    def __iter__(self) -> Iterator[Module]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> ModuleList: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            empty = Sequential() if isinstance(self, Sequential) else ModuleList()
            return empty.extend(self._list()[index])
        return self._list()[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module([name for name, _ in self._own(Module)][index], module)


class Sequential(ModuleList):
    """Calls its children in turn. They are named by their places, or by a dictionary."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        for module in modules:
            if isinstance(module, Mapping):
                for name, child in module.items():
                    self.add_module(name, child)
            else:
                self.append(module)

    def forward(self, input: Any) -> Any:
        for module in self._list():
            input = module(input)
        return input


class ModuleDict(Module):
    """A dictionary of children."""

    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        for name, module in (modules or {}).items():
            self[name] = module

    def __setitem__(self, name: str, module: Module) -> None:
        if hasattr(self, name) and name not in self:
            raise KeyError(f"{name!r} is already an attribute of ModuleDict")
        self.add_module(name, module)

    def __getitem__(self, name: str) -> Module:
        return dict(self.items())[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.items())

    def items(self) -> list[tuple[str, Module]]:
        return list(self._own(Module))

    def keys(self) -> list[str]:
        return [name for name, _ in self.items()]

    def values(self) -> list[Module]:
        return [module for _, module in self.items()]


class ParameterList(Module):
    """A list of parameters, named "0", "1" and so on."""

    def __init__(self, values: Iterable[Tensor] = ()) -> None:
        for value in values:
            self.append(value)

    def append(self, value: Tensor) -> Self:
        setattr(self, str(len(self)), value if isinstance(value, Parameter) else Parameter(value))
        return self

    def _list(self) -> list[Tensor]:
        return [value for _, value in self._own(Tensor)]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list())

    def __getitem__(self, index: int) -> Tensor:
        return self._list()[index]
