from typing import Literal, final

import diffrax
import equinox as eqx

from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice, check_phase_space
from ._euler_steps import implicit_euler, is_explicit, merge, moved
from ._trees import Tree, scale, zeros_like


@final
class SymplecticEuler(AbstractGeometricSolver):
    """The symplectic Euler method, of order 1, for any H(q, p).

        implicit="p":   p′ = p − h ∂H/∂q(q, p′),    q′ = q + h ∂H/∂p(q, p′)
        implicit="q":   q′ = q + h ∂H/∂p(q′, p),    p′ = p − h ∂H/∂q(q′, p)

    Neither variant is symmetric: a step of each is undone by a step of −h of the other.

    Args:
        implicit: The variable that is solved for, "p" or "q".
        separable: Declares that H = T(p) + U(q), which makes the step explicit unless points are
            carried. A step then counts as one evaluation, since it computes ∂U/∂q and ∂T/∂p once
            each. `shoot` sets this from the `Hamiltonian`.
    """

    implicit: Literal["p", "q"] = eqx.field(static=True)
    separable: bool = eqx.field(static=True)

    symplectic = True
    symmetric = False

    def __init__(self, *, implicit: Literal["p", "q"] = "p", separable: bool = False) -> None:
        check_choice("implicit", implicit, ("p", "q"))
        check_choice("separable", separable, (False, True))
        self.implicit = implicit
        self.separable = bool(separable)

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 1

    def _assumes_separable(self) -> bool:
        return self.separable

    def _adapted(self, setting: Setting) -> "SymplecticEuler":
        separable = self.separable or setting.separable
        return SymplecticEuler(implicit=self.implicit, separable=separable)

    def _initial_memory(self, y0: Tree) -> Tree:
        check_phase_space(self, y0)
        return None if is_explicit(self.separable, y0) else zeros_like(y0)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        node = 1.0 if self.implicit == "q" else 0.0  # time moves with the positions
        if not is_explicit(self.separable, step.y0):
            return implicit_euler(step, node, memory, self.implicit)
        first = step.slope(node, step.at(zeros_like(step.y0)))
        second = step.slope(node, moved(step, first, self.implicit))
        slope = merge(first, second) if self.implicit == "q" else merge(second, first)
        return Advance(scale(step.weight, slope), None, 1)
