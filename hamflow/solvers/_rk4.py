from collections.abc import Callable
from typing import Any, ClassVar, final

import diffrax
import numpy as np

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

    def order(self, terms: Any) -> int:
        return 4

    def error_order(self, terms: Any) -> int:
        return 3
