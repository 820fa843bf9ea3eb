"""A problem's parameters as the one array that the optimisers work on."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree

from ._problem import FitProblem

Problem = TypeVar("Problem", bound=FitProblem)


def flatten(parameters: PyTree[Array]) -> Array:
    """A lone array keeps its shape, on which some of optax's optimisers depend."""
    leaves = jax.tree.leaves(parameters)
    return leaves[0] if len(leaves) == 1 else jnp.concatenate([x.ravel() for x in leaves])


def unflatten(x: Array, like: PyTree[Array]) -> PyTree[Array]:
    """Undo `flatten`."""
    leaves, structure = jax.tree.flatten(like)
    if len(leaves) == 1:
        return jax.tree.unflatten(structure, [x])
    pieces = jnp.split(x, np.cumsum([leaf.size for leaf in leaves])[:-1])
    shaped = [piece.reshape(leaf.shape) for piece, leaf in zip(pieces, leaves, strict=True)]
    return jax.tree.unflatten(structure, shaped)


def dtype_of(problem: FitProblem) -> np.dtype:
    return jax.tree.leaves(problem.parameters())[0].dtype


def at(problem: Problem, x: ArrayLike) -> Problem:
    """The problem at these flat parameters."""
    parameters = unflatten(jnp.asarray(x, dtype_of(problem)), problem.parameters())
    return problem.with_parameters(parameters)
