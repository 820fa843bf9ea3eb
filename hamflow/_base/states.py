"""Checks of the positions and momenta that users give as pytrees."""

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from . import checks


def are_arrays(*states: PyTree[ArrayLike]) -> bool:
    """Whether each state is an array, or a nested list that makes a rectangular array."""
    return all(_shape(state) is not None for state in states)


def has_names(state: PyTree[ArrayLike]) -> bool:
    """Whether the state is a named tuple."""
    return isinstance(state, tuple) and type(state) is not tuple


def real_trees(
    q: PyTree[ArrayLike], p: PyTree[ArrayLike], names: tuple[str, str]
) -> tuple[PyTree[Array], PyTree[Array]]:
    """Convert the leaves of q and p to finite arrays of one floating type.

    The two must have the same structure and the same shapes. Messages call them by `names`.
    """
    named: dict[str, ArrayLike] = {}
    structures: list[PyTree] = []
    for name, state in zip(names, (q, p), strict=True):
        leaves, structure = jax.tree.flatten_with_path(state, is_leaf=_is_list_of_numbers)
        named |= {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}
        structures.append(structure)
    if structures[0] != structures[1]:
        first, second = (each.unflatten(["*"] * each.num_leaves) for each in structures)
        raise ValueError(
            f"{names[0]} has the structure {first!r} and {names[1]} has {second!r}. "
            "Give one momentum for each position, under the same names."
        )
    if not named:
        raise ValueError(f"{names[0]} is empty. Give at least one coordinate.")
    arrays, labels, half = checks.real_arrays(**named), list(named), len(named) // 2  # type: ignore[arg-type]
    for k in range(half):
        checks.require_momenta(arrays[k], arrays[half + k], (labels[k], labels[half + k]))
    return structures[0].unflatten(arrays[:half]), structures[0].unflatten(arrays[half:])


def _shape(state: PyTree[ArrayLike]) -> tuple[int, ...] | None:
    if not isinstance(state, list | tuple):
        return np.shape(state) if jax.tree_util.all_leaves([state]) else None
    shapes = set(map(_shape, state)) or {()}
    if len(shapes) > 1 or (shape := shapes.pop()) is None:
        return None
    return len(state), *shape


def _is_list_of_numbers(node: object) -> bool:
    """Whether the node is a nested list of numbers. A ragged list counts, and is refused later."""
    if type(node) not in (list, tuple):
        return False
    assert isinstance(node, list | tuple)
    return all(isinstance(each, int | float) for each in node) or (
        all(_is_list_of_numbers(each) for each in node)
    )
