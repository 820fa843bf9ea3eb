from typing import final

import diffrax
import jax
import jax.numpy as jnp
from jax import lax

from ._base import AbstractGeometricSolver, Advance, Step
from ._checks import check_phase_space
from ._doubled import A, B, Move, join, run
from ._fixed_point import fixed_point
from ._trees import Tree, scale, subtract, zeros_like


@final
class SymmetricProjection(AbstractGeometricSolver):
    """Jayawardana and Ohsawa's method: symplectic, symmetric and of order 2, for any H(q, p).

    Two copies of the state y take an explicit leapfrog step, and a shift m, applied before and
    after it, is solved for so that they end where they began, on top of each other:

        a = y + m,  b = y − m
        a ← a + (h/2) f(b),   b ← b + h f(a),   a ← a + (h/2) f(b)
        y′ = a + m = b − m

    Unlike `Tao`, it is symplectic in the original space and has no parameter. A `Composition` of
    it composes the leapfrog steps inside one projection; m is then as small as the local error,
    and takes few iterations.
    """

    symplectic = True
    symmetric = True

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2

    def _initial_memory(self, y0: Tree) -> Tree:
        check_phase_space(self, y0)
        return zeros_like(y0)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        return self._advance_composed(step, memory, (1.0,))

    def _advance_composed(self, step: Step, memory: Tree, weights: tuple[float, ...]) -> Advance:
        moves = join([m for w in weights for m in (Move(A, w / 2), Move(B, w), Move(A, w / 2))])

        # The unknown is the shift and the increment, stacked.
        def update(x: Tree) -> Tree:
            shift, _ = _unstack(x)
            increment, gap = run(step, moves, shift)
            return _stack(scale(0.5, subtract(shift, gap)), increment)

        def copies(x: Tree) -> Tree:
            shift, _ = _unstack(x)
            return _stack(step.at(shift), step.at(scale(-1, shift)))

        x, calls = fixed_point(update, _stack(memory, zeros_like(memory)), copies)
        shift, increment = _unstack(x)
        return Advance(increment, lax.stop_gradient(shift), len(moves) * calls)


def _stack(first: Tree, second: Tree) -> Tree:
    return jax.tree.map(lambda *pair: jnp.stack(pair), first, second)


def _unstack(x: Tree) -> tuple[Tree, Tree]:
    return jax.tree.map(lambda pair: pair[0], x), jax.tree.map(lambda pair: pair[1], x)
