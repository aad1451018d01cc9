"""Trees: nested dictionaries, lists, tuples and named tuples.

`flatten` splits one into its tensors and a structure, in which a branch is the tuple (type, keys
or None, *children), the place of a tensor is (Tensor,), and any other leaf is itself.
"""

from __future__ import annotations

from typing import Any

from ._private import flatten as flatten
from ._private import unflatten as unflatten
from ._tenon import Tensor


def _is_branch(structure: Any) -> bool:
    return type(structure) is tuple and len(structure) > 1


def tensor_count(structure: Any) -> int:
    if _is_branch(structure):
        return sum(map(tensor_count, structure[2:]))
    return int(type(structure) is tuple)


def other_leaves(structure: Any) -> list[Any]:
    """What a structure holds besides its tensors: keys too."""
    if _is_branch(structure):
        below = [leaf for child in structure[2:] for leaf in other_leaves(child)]
        return [structure[0], *(structure[1] or ()), *below]
    return [] if type(structure) is tuple else [structure]


def passing_through(structure: Any) -> list[Any]:
    """The leaves that are not tensors."""
    if type(structure) is not tuple:
        return [structure]
    return [leaf for child in structure[2:] if child is not None for leaf in passing_through(child)]


def _children(structure: Any, tree: Any, complaint: str) -> list[tuple[Any, Any]]:
    """Each child of a branch, with the part of `tree` that has its key or its place."""
    keys, children = structure[1], structure[2:]
    if keys is None and isinstance(tree, list | tuple) and len(tree) == len(children):
        return list(zip(children, tree))
    if keys is not None and isinstance(tree, dict) and tree.keys() == set(keys[: len(children)]):
        return [(child, tree[key]) for key, child in zip(keys, children)]
    expected = f"{len(children)} items" if keys is None else f"the keys {list(keys)}"
    found = list(tree) if isinstance(tree, dict) else type(tree).__name__
    size = f" of {len(tree)}" if isinstance(tree, list | tuple) else ""
    raise ValueError(f"{complaint}: expected {expected}, not {found}{size}")


def companions(structure: Any, tree: Any, complaint: str) -> list[Tensor]:
    """The tensor that `tree` has in the place of each of a structure's."""
    if _is_branch(structure):
        pairs = _children(structure, tree, complaint)
        return [t for child, part in pairs for t in companions(child, part, complaint)]
    if type(structure) is not tuple:
        return []
    if not isinstance(tree, Tensor):
        raise TypeError(f"{complaint}: expected a tensor, not {type(tree).__name__}")
    return [tree]


def spread_axes(structure: Any, axes: Any, complaint: str) -> list[int | None]:
    """An axis for each of a structure's tensors, from a tree in which one may stand for many."""
    if axes is None or (isinstance(axes, int) and not isinstance(axes, bool)):
        return [axes] * tensor_count(structure)
    if not _is_branch(structure):
        raise ValueError(f"{complaint}: expected an integer or None, not {axes!r}")
    pairs = _children(structure, axes, complaint)
    return [axis for child, part in pairs for axis in spread_axes(child, part, complaint)]
