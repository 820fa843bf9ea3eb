from typing import NamedTuple, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from .._base import checks
from .._base.coordinates import Coordinates
from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_particles_alone
from ._kepler import kepler_changes
from ._trees import Tree, zeros_like

_Vectors = Float[Array, "bodies d"]
_Changes = tuple[_Vectors, _Vectors, Array]  # of the positions, the velocities and the work E


@final
class WisdomHolman(AbstractGeometricSolver):
    """Wisdom and Holman's map for planets: explicit, symplectic, symmetric and of order 2.

    For H = Σ|p_i|²/2m_i + U(q), each body follows its Kepler orbit exactly, in Jacobi coordinates.
    The rest of the force kicks it in the middle of the step. The error is in proportion to that
    remainder, which may include any potential besides gravity. `Composition` raises the order.

    Args:
        masses: The mass for each row of q, in any order. The heaviest body is the centre, and the
            others are taken from the inside out, by their orbits at the start. If q is one vector,
            the two masses are those of a fixed centre and of the body that orbits it.
        G: The constant of gravitation.

    Examples:
        With nothing but the centre's pull, one step is exact.

        >>> orbit = hf.problems.kepler()
        >>> solver = hf.solvers.WisdomHolman([1.0, 1.0])
        >>> path = hf.shoot(orbit.H, orbit.q0, orbit.p0, t1=5, steps=1, solver=solver)
        >>> bool(np.allclose(path.q[-1], orbit.exact(5.0)[0]))
        True
    """

    masses: Float[Array, " bodies"]
    G: Float[Array, ""]
    _coordinates: Coordinates = eqx.field(repr=False)

    symplectic = True
    symmetric = True

    def __init__(self, masses: ArrayLike, *, G: ArrayLike = 1.0) -> None:
        known = checks.concrete(masses if isinstance(masses, Array) else np.asarray(masses))
        if np.ndim(masses) != 1 or np.size(masses) < 2 or not (known is None or (known > 0).all()):
            raise ValueError("`masses` must be two or more positive numbers.")
        self.masses, self.G = checks.held(masses), checks.positive("G", G)
        self._coordinates = Coordinates()

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return 2

    def _needs_true_units(self) -> bool:
        return True

    def _assumes_separable(self) -> bool:
        return True

    def _adapted(self, setting: Setting) -> "WisdomHolman":
        return eqx.tree_at(lambda each: each._coordinates, self, setting.coordinates)

    def _initial_memory(self, y0: Tree) -> Tree:
        check_particles_alone(self, y0)
        return self._jacobi(y0)

    def _contradicts(self, t: Array, y: Tree, rate: Tree) -> Array:
        expected = self._rows(y[1]) / self._jacobi(y).masses
        tolerance = jnp.finfo(expected.dtype).eps ** 0.5 * jnp.max(jnp.abs(expected))
        return jnp.any(jnp.abs(self._rows(rate[0]) - expected) > tolerance)

    def _advance(self, step: Step, memory: Tree) -> Advance:
        return self._advance_composed(step, memory, (1.0,))

    def _advance_composed(self, step: Step, memory: Tree, weights: tuple[float, ...]) -> Advance:
        """Take the substeps, with the two Kepler drifts that meet between them joined into one."""
        start, jacobi = step.at(zeros_like(step.y0)), memory
        x0, v0 = (
            jacobi.forward(self._rows(start[0])),
            jacobi.forward(self._rows(start[1]) / jacobi.masses),
        )
        h = step.h * step.weight

        def substep(done: _Changes, row: Array) -> tuple[_Changes, None]:
            (dx, dv, work), (node, drift, kick) = done, row
            more_x, more_v = jacobi.drift(x0 + dx, v0 + dv, drift * h)
            dx, dv = dx + more_x, dv + more_v
            q = start[0] + self._from_rows(jacobi.backward(dx))
            impulse = step.weight * step.slope(node, (q, *start[1:]))[1]
            rest = jacobi.forward(self._rows(impulse) / jacobi.masses) - h * jacobi.pull(x0 + dx)
            return (dx, dv + kick * rest, work + kick * impulse.ravel()[-1]), None

        kicks = np.array(weights)
        drifts = (kicks + np.r_[0, kicks[:-1]]) / 2
        rows = jnp.asarray(np.column_stack([np.cumsum(drifts), drifts, kicks]), step.dtype)
        nothing = jnp.zeros_like(x0), jnp.zeros_like(v0), jnp.zeros_like(h)
        (dx, dv, work), _ = lax.scan(substep, nothing, rows)
        more_x, more_v = jacobi.drift(x0 + dx, v0 + dv, weights[-1] / 2 * h)
        dq, dp = jacobi.backward(dx + more_x), jacobi.masses * jacobi.backward(dv + more_v)
        return Advance(
            (self._from_rows(dq), self._from_rows(dp, work), *start[2:]), memory, len(rows)
        )

    def _bodies(self, x: Array) -> Array:
        """Return the user's q or p, which must be one array with a row for each mass."""
        leaves = jax.tree.leaves(self._coordinates.tree(x))
        count, shape = len(self.masses), leaves[0].shape
        is_in_rows = len(shape) == 2 and shape[0] == count
        if len(leaves) != 1 or not (is_in_rows or (len(shape) == 1 and count == 2)):
            raise ValueError(
                f"WisdomHolman has {count} masses, so q must be one array of {count} rows. "
                "One vector will do for a body about a fixed centre, with two masses."
            )
        return leaves[0]

    def _rows(self, x: Array) -> _Vectors:
        return jnp.atleast_2d(self._bodies(x))

    def _from_rows(self, rows: _Vectors, work: Array | float = 0.0) -> Array:
        coordinates = self._coordinates
        if coordinates.is_plain:
            return rows if len(rows) > 1 else rows[0]
        return coordinates.flat(coordinates.structure.unflatten([rows]), work)

    def _jacobi(self, y: Tree) -> "_Jacobi":
        q, p = y[:2]
        m, G = self.masses.astype(q.dtype), self.G.astype(q.dtype)
        if self._bodies(q).ndim == 1:
            one = jnp.ones((1, 1), q.dtype)
            return _Jacobi(m[1:, None], one, one, G * m[:1])
        masses, order = m[:, None], _inside_out(m, G, self._rows(q), self._rows(p) / m[:, None])
        m = jnp.matmul(order, m, precision="highest")
        inside, i, j = jnp.cumsum(m), np.arange(len(m))[:, None], np.arange(len(m))[None]
        # Row 0 is the centre of mass. Row i is body i, from the centre of those inside it.
        forward = jnp.where(j < i, -m[None] / jnp.roll(inside, 1)[:, None], i == j)
        forward = forward.at[0].set(m / inside[-1])
        back = (jnp.where(j >= i, -(m / inside)[None], 0) + (i == j)).at[:, 0].set(1)
        forward = jnp.matmul(forward, order, precision="highest")
        back = jnp.matmul(order.T, back, precision="highest")
        return _Jacobi(masses, forward, back, G * inside[1:])


def _inside_out(m: Array, G: Array, x: _Vectors, v: _Vectors) -> Float[Array, "bodies bodies"]:
    """Return the permutation matrix that puts the heaviest body first, and then the most bound.

    Unlike their distances, the sizes of the orbits keep their order as the bodies move.
    """
    m, G, x, v = lax.stop_gradient((m, G, x, v))
    index, centre = np.arange(len(m)), jnp.argmax(m)
    distance, speed = (jnp.linalg.norm(each - each[centre][None], axis=1) for each in (x, v))
    # This is −1/a for an orbit with the semi-major axis a, and −∞ for the centre itself.
    key = jnp.where(index == centre, -jnp.inf, speed**2 / (G * (m + m[centre])) - 2 / distance)
    is_before = (key[None] < key[:, None]) | (key[None] == key[:, None]) & np.tri(
        len(m), k=-1, dtype=bool
    )
    return (index[:, None] == jnp.sum(is_before, axis=1)[None]).astype(m.dtype)


class _Jacobi(NamedTuple):
    """Jacobi coordinates: each row orbits a fixed centre, but for a free centre of mass first.

    `forward` and `backward` map rows of positions or velocities into these coordinates and out of
    them. `mu` is G times the mass that each orbit is about.
    """

    masses: Float[Array, "bodies 1"]
    matrix: Float[Array, "bodies bodies"]
    inverse: Float[Array, "bodies bodies"]
    mu: Float[Array, " orbits"]

    def forward(self, x: _Vectors) -> _Vectors:
        return jnp.matmul(self.matrix, x, precision="highest")

    def backward(self, x: _Vectors) -> _Vectors:
        return jnp.matmul(self.inverse, x, precision="highest")

    def drift(self, x: _Vectors, v: _Vectors, h: Array) -> tuple[_Vectors, _Vectors]:
        """Return the changes of x and v in a time h of unperturbed Kepler motion."""
        free = len(x) - len(self.mu)
        dx, dv = kepler_changes(x[free:], v[free:], self.mu, h)
        return jnp.concatenate([h * v[:free], dx]), jnp.pad(dv, ((free, 0), (0, 0)))

    def pull(self, x: _Vectors) -> _Vectors:
        """Return the acceleration in unperturbed Kepler motion."""
        free = len(x) - len(self.mu)
        squares = jnp.sum(x[free:] ** 2, axis=1, keepdims=True)
        pull = -self.mu[:, None] * x[free:] / (squares * jnp.sqrt(squares))
        return jnp.pad(pull, ((free, 0), (0, 0)))
