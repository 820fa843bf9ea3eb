from typing import final

import diffrax
import equinox as eqx

from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice, check_phase_space
from ._euler_steps import implicit_euler, is_explicit, merge, moved
from ._trees import Tree, add, scale, zeros_like


@final
class StormerVerlet(AbstractGeometricSolver):
    """The generalised Störmer–Verlet (leapfrog) method: symplectic, symmetric and of order 2.

        Q  = q + (h/2) ∂H/∂p(Q, p)
        p′ = p − (h/2) (∂H/∂q(Q, p) + ∂H/∂q(Q, p′))
        q′ = Q + (h/2) ∂H/∂p(Q, p′)

    For a general H the first two equations are implicit, and are solved by iteration.

    Args:
        separable: Declares that H = T(p) + U(q), which makes the step explicit unless points are
            carried. A step then counts as one evaluation, since it computes the force ∂U/∂q once,
            although it computes ∂T/∂p twice. `shoot` sets this from the `Hamiltonian`.
    """

    separable: bool = eqx.field(static=True)

    symplectic = True
    symmetric = True

    def __init__(self, *, separable: bool = False) -> None:
        check_choice("separable", separable, (False, True))
        self.separable = bool(separable)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2

    def _assumes_separable(self) -> bool:
        return self.separable

    def _adapted(self, setting: Setting) -> "StormerVerlet":
        return StormerVerlet(separable=self.separable or setting.separable)

    def _initial_memory(self, y0: Tree) -> Tree:
        check_phase_space(self, y0)
        return None if is_explicit(self.separable, y0) else zeros_like(y0)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        still = zeros_like(step.y0)
        first_half = step.part(0.0, 0.5, still)
        if is_explicit(self.separable, step.y0):
            before = step.slope(0.5, step.at(still))
            middle = step.slope(0.5, moved(first_half, before, "q"))
            after = step.slope(0.5, moved(step, middle, "p"))
            slope = merge(scale(0.5, add(before, after)), middle)
            return Advance(scale(step.weight, slope), None, 1)
        first = implicit_euler(first_half, 1.0, memory, "q")
        second = implicit_euler(step.part(0.5, 0.5, first.increment), 0.0, first.memory, "p")
        increment = add(first.increment, second.increment)
        return Advance(increment, second.memory, first.evaluations + second.evaluations)
