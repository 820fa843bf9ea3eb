"""The two symplectic Euler steps, from which the splitting methods are made."""

import jax
from jax import lax

from ._base import Advance, Step
from ._fixed_point import fixed_point
from ._trees import Scalar, Tree, scale, zeros_like


def merge(positions: Tree, momenta: Tree) -> Tree:
    """The state with q and the carried points of one state, and p of another."""
    return (positions[0], momenta[1], *positions[2:])


def is_explicit(separable: bool, y: Tree) -> bool:
    """Carried points move with a velocity that depends on their position, whatever H is."""
    return separable and not jax.tree.leaves(y[2:])


def moved(step: Step, slope: Tree, variable: str) -> Tree:
    """The state in which only `variable`, "q" or "p", has followed the slope over the step."""
    increment, still = scale(step.weight, slope), zeros_like(slope)
    return step.at(merge(increment, still) if variable == "q" else merge(still, increment))


def implicit_euler(step: Step, node: Scalar, guess: Tree, variable: str) -> Advance:
    """Follow the slope at the new value of `variable` and the old value of the other.

    The memory is that slope.
    """
    slope, calls = fixed_point(
        lambda slope: step.slope(node, moved(step, slope, variable)),
        guess,
        lambda slope: moved(step, slope, variable),
    )
    return Advance(scale(step.weight, slope), lax.stop_gradient(slope), calls)
