from collections.abc import Callable
from typing import ClassVar, cast, final

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import ArrayLike, Bool, PyTree

from ._trees import Number, Tree, add, combine, narrowest_dtype, scale, zeros_like

_WEIGHTS = np.array([1 / 6, 1 / 3, 1 / 3, 1 / 6])
_MIDPOINT_WEIGHTS = np.array([0.0, 1.0, 0.0, 0.0])


@final
class RK4(diffrax.AbstractERK):
    """The classical Runge–Kutta method: explicit, of order 4, and not symplectic.

        k₁ = f(y),  k₂ = f(y + h k₁/2),  k₃ = f(y + h k₂/2),  k₄ = f(y + h k₃)
        y ← y + h (k₁ + 2 k₂ + 2 k₃ + k₄)/6

    Dense output is cubic Hermite. It is meant for fixed steps: its error estimate, the
    difference from the explicit midpoint rule, is safe but asks for more steps than needed.
    """

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([0.5]), np.array([0.0, 0.5]), np.array([0.0, 0.0, 1.0])),
        b_sol=_WEIGHTS,
        b_error=_WEIGHTS - _MIDPOINT_WEIGHTS,
        c=np.array([0.5, 0.5, 1.0]),
    )
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation.from_k
    )

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 4

    def error_order(self, terms: diffrax.AbstractTerm) -> int:
        return 3

    def step(
        self,
        terms: diffrax.AbstractTerm,
        t0: Number,
        t1: Number,
        y0: Tree,
        args: PyTree,
        solver_state: PyTree,
        made_jump: Bool[ArrayLike, ""],
    ) -> tuple[Tree, Tree, dict[str, Tree], None, diffrax.RESULTS]:
        # The inherited step has forward or reverse derivatives, but not both. Here each stage needs
        # only the one before it, so a plain scan will do.
        dtype = narrowest_dtype(y0)
        control = jax.tree.map(lambda x: jnp.asarray(x, dtype), terms.contr(t0, t1))

        def stage(k: Tree, node: Array) -> tuple[Tree, Tree]:
            k = terms.vf_prod(t0 + node * (t1 - t0), add(y0, scale(node, k)), args, control)
            return k, k

        _, ks = lax.scan(stage, zeros_like(y0), np.r_[0.0, self.tableau.c].astype(dtype))
        y1 = add(y0, combine(self.tableau.b_sol, ks))
        error = combine(self.tableau.b_error, ks)
        result = cast(diffrax.RESULTS, diffrax.RESULTS.successful)
        return y1, error, {"y0": y0, "y1": y1, "k": ks}, None, result
