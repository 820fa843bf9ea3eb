"""Compile as `eqx.filter_jit` does, but keep only the code that was used most recently.

A user's loss or optimiser is part of the key under which code is kept, and a loop makes new ones.
Each compilation holds hundreds of memory mappings, of which Linux allows a process 65,530.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar, final

import equinox as eqx
import jax
from jax import Array
from jaxtyping import PyTree

Result = TypeVar("Result")

KEPT = 32
"""How many compiled functions are kept. One fit takes 16 at most, so two fits can alternate."""


@final
class RecentlyCompiled(Generic[Result]):
    """Decorates a function of pytrees that returns only arrays."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self._function = function

    def __call__(self, *arguments: PyTree) -> Result:
        compiled, arrays = self._split(arguments)
        return compiled(arrays)

    def lower(self, *arguments: PyTree) -> jax.stages.Lowered:
        compiled, arrays = self._split(arguments)
        return compiled.lower(arrays)

    def given(self, first: PyTree) -> Callable[..., Result]:
        """The function of its other arguments, which must hold only arrays.

        The first argument is taken apart only once, which would cost more than a small call.
        """
        compiled, arrays = self._split((first,))
        return functools.partial(compiled, arrays)

    def _split(self, arguments: PyTree) -> tuple[jax.stages.Wrapped, list[Array | None]]:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        return _compiled(self._function, structure, others), arrays


@functools.lru_cache(KEPT)
def _compiled(
    function: Callable[..., object],
    structure: jax.tree_util.PyTreeDef,
    others: tuple[Hashable, ...],
) -> jax.stages.Wrapped:
    """Dropping a result from this cache frees its code, which JAX holds only weakly."""

    def of_arrays(arrays: list[Array | None], *more: PyTree[Array]) -> object:
        leaves = [other if x is None else x for x, other in zip(arrays, others, strict=True)]
        return function(*jax.tree.unflatten(structure, leaves), *more)

    of_arrays.__name__ = function.__name__  # for JAX's logs and profiles
    return jax.jit(of_arrays)
