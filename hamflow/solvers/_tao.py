import math
import numbers
from typing import final

import diffrax
import equinox as eqx
import jax.numpy as jnp
from jax import Array

from ._base import AbstractGeometricSolver, Advance, Step
from ._checks import check_choice, check_phase_space
from ._doubled import A, B, Move, join, run
from ._schemes import coefficients
from ._trees import Tree, add, scale, subtract, zeros_like


@final
class Tao(AbstractGeometricSolver):
    """Tao's explicit method for any H(q, p), a splitting in a doubled phase space.

        H̄ = H(q, y) + H(x, p) + (ω/2)(|q − x|² + |p − y|²)  =  A + B + C
        step = A(h/2) B(h/2) C(h) B(h/2) A(h/2)

    The result is the mean of the copies (q, p) and (x, y); their difference lives on in the
    solver's state. The method is symplectic and symmetric in the doubled space only. It nearly
    keeps H̄, and so H for as long as the copies stay close. It keeps linear invariants, but not
    dq ∧ dp or quadratic invariants, and a fresh start from the result does not retrace its steps.
    `SymmetricProjection` has none of these faults.

    Args:
        omega: The strength ω of the coupling. It must outweigh the second derivatives of H, or
            the copies fly apart and nothing reports it but the energy: Kepler's problem at
            eccentricity 0.6 is stable at 20 and not at 10. Above order 2 the error grows with ω,
            and the order shows only once ωh is below 1.
        order: 2, 4, 6 or 8, by `Composition`'s default schemes.
    """

    omega: float = eqx.field(static=True)
    _order: int = eqx.field(static=True)

    symplectic = False
    symmetric = False

    def __init__(self, *, omega: float = 20.0, order: int = 2) -> None:
        if not isinstance(omega, numbers.Real) or not 0 < omega < math.inf:
            raise ValueError(f"`omega` must be a positive, finite number; got {omega!r}.")
        check_choice("order", order, (2, 4, 6, 8))
        self.omega = float(omega)
        self._order = int(order)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self._order

    def _initial_memory(self, y0: Tree) -> Tree:
        check_phase_space(self, y0)
        return zeros_like(y0)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        moves = []
        for w in (1.0,) if self._order == 2 else coefficients(None, self._order, 2):
            moves += [Move(A, w / 2), Move(B, w / 2, coupling=w), Move(B, w / 2), Move(A, w / 2)]
        moves = join(moves)

        def rotate(gap: Tree, duration: Array) -> Tree:
            angle = 2 * self.omega * step.h * step.weight * duration
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            q, p, *carried = gap
            return (
                subtract(scale(cos, q), scale(sin, p)),
                add(scale(sin, q), scale(cos, p)),
                *carried,
            )

        increment, gap = run(step, moves, memory, rotate)
        return Advance(increment, gap, len(moves))
