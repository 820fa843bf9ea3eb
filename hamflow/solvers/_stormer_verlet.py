from typing import final

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_choice, check_phase_space
from ._euler_steps import implicit_euler, is_explicit, merge
from ._trees import Number, Tree, add, scale, subtract, zeros_like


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
        if is_explicit(self.separable, step.y0):
            return self._advance_composed(step, memory, (1.0,))
        first_half = step.part(0.0, 0.5, zeros_like(step.y0))
        first = implicit_euler(first_half, 1.0, memory, "q")
        second = implicit_euler(step.part(0.5, 0.5, first.increment), 0.0, first.memory, "p")
        increment = add(first.increment, second.increment)
        return Advance(increment, second.memory, first.evaluations + second.evaluations)

    def _advance_composed(self, step: Step, memory: Tree, weights: tuple[float, ...]) -> Advance:
        """Explicit substeps share their drifts: one drift ends a substep and starts the next."""
        if not is_explicit(self.separable, step.y0):
            return super()._advance_composed(step, memory, weights)

        def followed(offset: Tree, node: Number, share: Number) -> Tree:
            return add(offset, scale(step.weight * share, step.slope(node, add(step.y0, offset))))

        def substep(offset: Tree, row: Array) -> tuple[Tree, None]:
            node, drift, kick = row
            offset = merge(followed(offset, node, drift), offset)
            return merge(offset, followed(offset, node, kick)), None

        kicks = np.array(weights)
        nodes = np.cumsum(kicks) - kicks / 2
        rows = np.column_stack([nodes, (kicks + np.r_[0, kicks[:-1]]) / 2, kicks])
        offset, _ = lax.scan(substep, step.offset, jnp.asarray(rows, step.dtype))
        offset = merge(followed(offset, float(nodes[-1]), weights[-1] / 2), offset)
        return Advance(subtract(offset, step.offset), None, len(weights))
