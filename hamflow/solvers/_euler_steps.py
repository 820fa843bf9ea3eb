"""The two symplectic Euler steps, from which the splitting methods are made."""

import jax
from jax import lax

from ._base import Advance, Step
from ._fixed_point import fixed_point
from ._trees import Number, Tree, scale, zeros_like


def merge(positions: Tree, momenta: Tree) -> Tree:
    """Return the state with q and the carried points from `positions`, and p from `momenta`."""
    return (positions[0], momenta[1], *positions[2:])


def is_explicit(separable: bool, y: Tree) -> bool:
    """Return whether a splitting step from y needs no iteration.

    That needs a separable H and no carried points, whose velocity depends on their own position.
    """
    return separable and not jax.tree.leaves(y[2:])


def moved(step: Step, slope: Tree, variable: str) -> Tree:
    """Return the state in which only `variable`, "q" or "p", has followed the slope."""
    increment, still = scale(step.weight, slope), zeros_like(slope)
    return step.at(merge(increment, still) if variable == "q" else merge(still, increment))


def implicit_euler(step: Step, node: Number, guess: Tree, variable: str) -> Advance:
    """Take a symplectic Euler step that is implicit in `variable`, "q" or "p".

    The step follows the slope at the new value of `variable` and the old value of the other. That
    slope becomes the memory, as the next first guess.
    """
    slope, calls = fixed_point(
        lambda slope: step.slope(node, moved(step, slope, variable)),
        guess,
        lambda slope: moved(step, slope, variable),
    )
    return Advance(scale(step.weight, slope), lax.stop_gradient(slope), calls)
