"""How far one large step is from being symplectic and symmetric, in the problem's own scales."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jaxtyping import Float

from .._integration import Repeater
from ._equations import Vector
from ._long_run import LOST
from ._posed import Posed
from ._types import Row

_TANGENTS = 8
_SIZES = 4  # of the step, each half the last; at smaller ones any method looks symplectic
_PROBES = 256  # which find a Hessian's diagonal exactly up to this size, or if it is banded


class Defects:
    """Measures solvers on one step, which is about as long as the motion's time scale.

    Tangents are taken in the coordinates q_i/s_i and p_i s_i, which leave dq ∧ dp as it is. With
    s_i² = h/m_i for the mass m_i = 1/(∂²H/∂p_i²), no choice of units changes the result. For a
    kernel, s² is its width over the largest momentum.
    """

    def __init__(self, posed: Posed) -> None:
        self._posed, equations = posed, posed.equations
        self._h = math.copysign(min(abs(posed.t1) / 4, posed.orbit.timescales[0]), posed.t1)
        self._scales = self._by_mass() if posed.system.is_users_own else posed.units
        self._tangents = np.random.default_rng(0).normal(size=(equations.y0.size, _TANGENTS))
        self._tangents[~equations.is_coordinate] = 0
        if equations.is_constrained:
            normals = equations.normals() * self._scales * equations.is_coordinate
            lengths = np.linalg.norm(normals, axis=1, keepdims=True)
            across = scipy.linalg.orth((normals / np.where(lengths > 0, lengths, 1)).T)
            self._tangents -= across @ (across.T @ self._tangents)
        self._tangents = scipy.linalg.orth(self._tangents, rcond=1e-8).T

    def measure(self, repeater: Repeater) -> Row:
        """|MᵀJM − J| on some tangents, and the way back. What cannot be measured is left out."""
        posed, equations = self._posed, self._posed.equations
        fresh = repeater.start(posed.start)
        for h in self._h / 2.0 ** np.arange(_SIZES):
            there = repeater.advance(posed.start, fresh, float(h), 1, 0.0)[0]
            back = repeater.advance(there, fresh, -float(h), 1, float(h))[0]
            if posed.errors(h, there)[0] <= LOST and np.isfinite(equations.vector(back)).all():
                break
        else:
            return {}

        @jax.jit
        def push(y: Array, tangent: Array) -> Array:
            def step(y: Array) -> Array:
                q, p, _ = repeater.advance(equations.state(y), fresh, float(h), 1, 0.0)[0]
                return jnp.concatenate([q.ravel(), p.ravel()])

            return jax.jvp(step, (y,), (tangent,))[1]

        found = {"defect_step": abs(h), "reversibility": self._way_back(equations.vector(back))}
        try:
            pushed = np.array([push(equations.y0, self._scales * each) for each in self._tangents])
        except (TypeError, ValueError, NotImplementedError):  # a solver without forward mode
            pass
        else:
            pushed = np.where(equations.is_coordinate, pushed / self._scales, 0)
            defects = np.abs(_symplectic_form(pushed) - _symplectic_form(self._tangents))
            found["symplectic_defect"] = defects.max()
        return {name: float(value) for name, value in found.items() if np.isfinite(value)}

    def _way_back(self, y: Vector) -> float:
        """The distance from the start, over the size of the orbit in the same scales."""
        posed, counts = self._posed, self._posed.equations.is_coordinate
        gap = np.max(np.abs(y - posed.equations.y0) / self._scales, where=counts, initial=0)
        if not posed.system.is_users_own:
            return gap
        early = posed.orbit.y[: 1 + np.searchsorted(np.abs(posed.orbit.t), abs(self._h))]
        return gap / (np.max(np.abs(early) / self._scales, where=counts, initial=0) or 1)

    def _by_mass(self) -> Vector:
        """(s, 1/s). A coordinate without a mass takes its scale from its stiffness."""
        posed, size = self._posed, self._posed.start[0].size
        group = np.arange(size) % _PROBES
        probes = (group == np.arange(min(size, _PROBES))[:, None]).astype(float)

        @jax.jit
        def curvatures(t: Array, y: Array) -> tuple[Array, Array, Array]:
            _, change = jax.linearize(lambda y: posed.equations.free_field(t, y), y)
            by_p = jax.lax.map(change, np.hstack([0 * probes, probes]))
            by_q = jax.lax.map(change, np.hstack([probes, 0 * probes]))
            each = np.arange(size)
            return by_p[group, each], by_q[group, size + each], jnp.abs(by_p[:, size:]).max(axis=0)

        found = np.abs([curvatures(t, y) for t, y in zip(*posed.orbit.sample(5), strict=True)])
        mobility, stiffness, coupling = abs(self._h) * np.nan_to_num(found, posinf=0).max(axis=0)
        if posed.system.setting.separable and coupling.max() > 1e-8:
            raise ValueError(
                f"The H of {posed.problem.name} is declared separable, and is not T(p) + V(q). "
                "Leave out separable=True."
            )
        squares = np.where(mobility > 0, mobility, 1 / np.where(stiffness > 0, stiffness, 1))
        return np.concatenate([squares**0.5, squares**-0.5])


def _symplectic_form(tangents: Float[np.ndarray, "m state"]) -> Float[np.ndarray, "m m"]:
    """dq ∧ dp on each pair of rows."""
    q, p = np.split(tangents, 2, axis=1)
    return q @ p.T - p @ q.T
