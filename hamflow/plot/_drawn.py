"""What pictures take from a `Path`: its arrays, and the single paths of a batch."""

import operator
from collections.abc import Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from .._base import checks
from .._integration import Path


def require_one(path: Path) -> None:
    if np.ndim(path.t) != 1:
        raise ValueError("This is a batch of paths. Take one: jax.tree.map(lambda x: x[0], paths).")


def positions_of(path: Path | PyTree) -> np.ndarray:
    """The one array of a path's positions, or of positions alone. Time is its first axis."""
    if isinstance(path, Path):
        require_one(path)
        q, is_tree = path.q, not eqx.is_array(path.q)
    else:  # NumPy would take the fields of a named tuple for times
        is_named = isinstance(path, tuple) and type(path) is not tuple
        q, is_tree = path, is_named or isinstance(path, Mapping | eqx.Module)
    if is_tree:
        raise ValueError(
            f"The positions are a {type(q).__name__}, and this picture needs one array. "
            "Give the part of path.q to draw, or stack several with np.stack(parts, axis=1)."
        )
    return np.asarray(q)


def each_path(paths: object, name: str) -> list[Path]:
    """The single paths in a path, a batch or a list of those, with NumPy's arrays."""
    if isinstance(paths, list | tuple):
        return [one for item in paths for one in each_path(item, name)]
    if not isinstance(paths, Path):
        raise ValueError(
            f"{name} must be what hf.shoot returned, or a list of such paths, "
            f"not a {type(paths).__name__}."
        )
    batch = jax.tree.map(np.asarray, paths)
    return [jax.tree.map(operator.itemgetter(k), batch) for k in np.ndindex(np.shape(paths.ok))]


def warn_of_failures(paths: list[Path]) -> None:
    """Under `vmap` a failure raises nothing, and a picture would hide its NaN."""
    if failed := sum(not path.ok for path in paths):
        checks.warn(
            f"{failed} of {len(paths)} paths failed, and are drawn only as far as they got. "
            "Shoot one alone, outside vmap and jit, to learn why."
        )


def only_number(states: PyTree[np.ndarray]) -> np.ndarray | None:
    """The series of states as a vector, or None unless each state is one number."""
    first, *others = jax.tree.leaves(states)
    return None if others or first.size != len(first) else first.ravel()
