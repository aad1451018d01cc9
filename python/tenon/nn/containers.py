"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from .._tenon import Tensor
from .module import Module, Parameter

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["ModuleDict", "ModuleList", "ParameterList", "Sequential"]

Item = TypeVar("Item")
Named: TypeAlias = Mapping[str, Module] | Iterable[tuple[str, Module]]


def _checked(modules: Iterable[Module]) -> list[Module]:
    """A list has no gaps: None would move every later child up by one place."""
    modules = list(modules)
    for module in modules:
        if not isinstance(module, Module):
            raise TypeError(
                f"a list of modules cannot hold a {type(module).__name__}; unpack a list with *, "
                "or fill a gap with Identity()"
            )
    return modules


class _Listing(Module, Generic[Item]):
    """Its attributes of one kind, in order. Their names find them at once, if those are places."""

    _kind: type[Item]
    _count: int | None = 0  # None unless they are named "0", "1" and so on

    def __setattr__(self, name: str, value: Any) -> None:
        entries = vars(self)
        is_new, was_listed = name not in entries, isinstance(entries.get(name), self._kind)
        super().__setattr__(name, value)
        if self._count is not None and was_listed != isinstance(value, self._kind):
            entries["_count"] = self._count + 1 if is_new and name == str(self._count) else None

    def __delattr__(self, name: str) -> None:
        if isinstance(vars(self).get(name), self._kind):
            self._count = None
        super().__delattr__(name)

    def _list(self) -> list[Item]:
        return [item for item in vars(self).values() if isinstance(item, self._kind)]

    def _name_at(self, index: int) -> str:
        try:
            if self._count is None:
                return [name for name, _ in self._own(self._kind)][index]
            return str(range(self._count)[index])
        except IndexError:
            problem = f"index {index} is out of range for a length of {len(self)}"
            raise IndexError(f"{type(self).__name__}: {problem}") from None

    def _free_names(self) -> Iterator[str]:
        return (name for name in map(str, count(len(self))) if name not in vars(self))

    def _at(self, index: int) -> Item:
        item: Item = vars(self)[self._name_at(index)]
        return item

    def __iter__(self) -> Iterator[Item]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self._list()) if self._count is None else self._count


class ModuleList(_Listing[Module]):
    """A list of children, named "0", "1" and so on."""

    _kind = Module

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self.extend(modules)

    def append(self, module: Module) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        for module, name in zip(_checked(modules), self._free_names()):
            self.add_module(name, module)
        return self

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def _renumber(self, modules: list[Module]) -> None:
        for name, _ in self._own(Module):
            delattr(self, name)
        self._count = 0
        self.extend(modules)

    def insert(self, index: int, module: Module) -> Self:
        modules = self._list()
        modules.insert(index, module)
        self._renumber(_checked(modules))
        return self

    def __delitem__(self, index: int | slice) -> None:
        modules = self._list()
        del modules[index]
        self._renumber(modules)

    def pop(self, index: int = -1) -> Module:
        module = self[index]
        del self[index]
        return module

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> ModuleList: ...
    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            if isinstance(self, Sequential):  # whose slices keep their names
                return Sequential(dict(list(self._own(Module))[index]))
            return ModuleList(self._list()[index])
        return self._at(index)

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), *_checked([module]))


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

    def __init__(self, modules: Named | None = None) -> None:
        self.update(modules or {})

    def update(self, modules: Named) -> None:
        for name, module in dict(modules).items():
            self[name] = module

    def pop(self, name: str) -> Module:
        module = self[name]
        delattr(self, name)
        return module

    def __delitem__(self, name: str) -> None:
        self.pop(name)

    def __setitem__(self, name: str, module: Module) -> None:
        if hasattr(self, name) and name not in self:
            raise KeyError(f"{name!r} is already an attribute of ModuleDict")
        self.add_module(name, module)

    def __getitem__(self, name: str) -> Module:
        module = vars(self).get(name)
        if not isinstance(module, Module):
            raise KeyError(name)
        return module

    def __contains__(self, name: str) -> bool:
        return isinstance(vars(self).get(name), Module)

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


class ParameterList(_Listing[Tensor]):
    """A list of parameters, named "0", "1" and so on."""

    _kind = Tensor

    def __init__(self, values: Iterable[Tensor] = ()) -> None:
        for value in values:
            self.append(value)

    def append(self, value: Tensor) -> Self:
        parameter = value if isinstance(value, Parameter) else Parameter(value)
        setattr(self, next(self._free_names()), parameter)
        return self

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...
    def __getitem__(self, index: int | slice) -> Tensor | list[Tensor]:
        return self._list()[index] if isinstance(index, slice) else self._at(index)
