from collections.abc import Sequence
from typing import final

import diffrax
import equinox as eqx
from jax import Array

from ._base import AbstractGeometricSolver, Advance, Setting, Step, is_geometric
from ._checks import check_choice
from ._foreign import AsSubstep, DeclaresSymmetric, is_foreign
from ._schemes import coefficients
from ._trees import Tree


@final
class Composition(AbstractGeometricSolver):
    """A symmetric method Φ, raised to a higher order by taking substeps of chosen sizes.

        Ψ(h) = Φ(γ_s h) ∘ … ∘ Φ(γ_1 h),    Σ γ_i = 1,    γ_i = γ_(s+1−i)

    The result Ψ is symmetric, and it is symplectic if Φ is. For Φ of order 2, the schemes take
    these numbers of substeps. The defaults, which are starred, have the smallest error for their
    cost.

        order                   4     6     8
        "triple-jump"           3     9    27
        "suzuki"                5*   25   125
        "yoshida"                     7
        "kahan-li"                    9    17
        "sofroniou-spaletta"         13*   21*

    "triple-jump" and "suzuki" build on whatever order Φ has, and "suzuki" is the default whenever
    two orders are to be gained. Some substeps go backward, and some evaluate the field at times
    just outside the step.

    Args:
        base: Φ, which is any symmetric solver of this module, another composition, or a diffrax
            solver of your own that has the attribute `symmetric = True`.
        order: The order to reach: 4, 6 or 8, and more than the order of `base`.
        scheme: A name from the table, or a list of all the coefficients γ. Of the order conditions
            on such a list, only those on the sums of powers of γ are checked.
    """

    base: AbstractGeometricSolver
    coefficients: tuple[float, ...] = eqx.field(static=True)
    _order: int = eqx.field(static=True)

    symmetric = True

    def __init__(
        self,
        base: diffrax.AbstractSolver,
        *,
        order: int = 4,
        scheme: str | Sequence[float] | None = None,
    ) -> None:
        is_usable = isinstance(base, diffrax.AbstractSolver) and (
            is_geometric(base) or is_foreign(base)
        )
        if not (is_usable and isinstance(base, DeclaresSymmetric) and base.symmetric):
            raise ValueError(
                f"Only a symmetric method can be composed; got {base!r}. Use StormerVerlet(), "
                "SymmetricProjection() or GaussLegendre(). Tao takes an `order` of its own. If a "
                "solver of your own is symmetric, give its class the attribute `symmetric = True`."
            )
        base = base if is_geometric(base) else AsSubstep(base)
        check_choice("order", order, (4, 6, 8))
        if order <= base.order(None):
            raise ValueError(
                f"The base already has order {base.order(None)}, so order={order} gains nothing. "
                "Ask for a higher order, or use the base alone."
            )
        self.base = base
        self.coefficients = coefficients(scheme, int(order), base.order(None))
        self._order = int(order)

    @property
    def symplectic(self) -> bool:
        return self.base.symplectic

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self._order

    def _assumes_separable(self) -> bool:
        return self.base._assumes_separable()

    def _keeps_constraint(self) -> bool:
        return self.base._keeps_constraint()

    def _needs_true_units(self) -> bool:
        return self.base._needs_true_units()

    def _contradicts(self, t: Array, y: Tree, rate: Tree) -> Array:
        return self.base._contradicts(t, y, rate)

    def _adapted(self, setting: Setting) -> "Composition":
        base = self.base._adapted(setting)
        return Composition(base, order=self._order, scheme=self.coefficients)

    def _initial_memory(self, y0: Tree) -> Tree:
        return self.base._initial_memory(y0)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        return self.base._advance_composed(step, memory, self.coefficients)
