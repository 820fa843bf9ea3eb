"""The extended phase space: two copies a and b of the state, with ȧ = f(b) and ḃ = f(a).

With a = (q, y) and b = (x, p) this is the flow of H(q, y) + H(x, p), and moving either copy while
the other stands still is explicit and exact. The copies are held as their mean and their gap
(a − b)/2, so that the gap, which is small, keeps its digits.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._base import Step
from ._trees import Tree, add, scale, subtract, zeros_like

A, B = 1, -1


class Move(NamedTuple):
    """Move one copy for a fraction `weight` of the step, then couple the copies for `coupling`."""

    copy: int
    weight: float
    coupling: float = 0.0


def join(moves: Sequence[Move]) -> list[Move]:
    """Merge neighbouring moves that would evaluate the field at the same point."""
    joined = [moves[0]]
    for move in moves[1:]:
        last = joined[-1]
        if move.copy == last.copy and not last.coupling:
            joined[-1] = move._replace(weight=last.weight + move.weight)
        else:
            joined.append(move)
    return joined


def run(
    step: Step,
    moves: Sequence[Move],
    gap: Tree,
    couple: Callable[[Tree, Array], Tree] = lambda gap, duration: gap,
) -> tuple[Tree, Tree]:
    """Make the moves, at one evaluation each. Return the mean's increment and the new gap."""
    copies, weights, couplings = np.array(moves).T
    clock_a, clock_b = np.cumsum(weights * (copies == A)), np.cumsum(weights * (copies == B))
    nodes = np.where(copies == A, clock_b, clock_a)

    def move(state: tuple[Tree, Tree], row: Array) -> tuple[tuple[Tree, Tree], None]:
        mean, gap = state
        sign, weight, coupling, node = row
        other = step.at(subtract(mean, scale(sign, gap)))
        half = scale(step.weight * weight / 2, step.slope(node, other))
        return (add(mean, half), couple(add(gap, scale(sign, half)), coupling)), None

    rows = np.column_stack([copies, weights, couplings, nodes]).astype(step.dtype)
    return lax.scan(move, (zeros_like(gap), gap), jnp.asarray(rows))[0]
