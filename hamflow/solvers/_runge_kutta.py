"""A Runge–Kutta method from the user's own tableau."""

import copy
from typing import final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from ._base import AbstractGeometricSolver, Advance, Setting, Step
from ._checks import check_phase_space, coefficients_of
from ._euler_steps import merge
from ._fixed_point import fixed_point
from ._orders import TOLERANCE, order_of_tableaus
from ._trees import Tree, combine, scale, zeros_like

_Table = tuple[tuple[float, ...], ...]  # the rows of a, and then b


@final
class RungeKutta(AbstractGeometricSolver):
    """The Runge–Kutta method of any Butcher tableau: explicit, implicit or partitioned.

        k_i = f(y + h Σ_j a_ij k_j),    y′ = y + h Σ_i b_i k_i

    Its `order`, and whether it is `symplectic` or `symmetric`, are worked out from the
    coefficients. It takes equal steps. Implicit stages are solved to round-off by iteration, and
    for a `Hamiltonian` by Newton's method where that fails.

    Args:
        a: The square matrix of the stages' coefficients. The nodes are the sums of its rows.
        b: The weights, which add up to 1.
        a_p: The matrix for the momenta, which makes the method partitioned. `a` is then that of the
            positions and of time.
        b_p: The weights for the momenta. The default is `b`.

    Examples:
        >>> radau = hf.solvers.RungeKutta([[5 / 12, -1 / 12], [3 / 4, 1 / 4]], [3 / 4, 1 / 4])
        >>> radau.order(None), radau.symplectic, radau.symmetric
        (3, False, False)
    """

    tables: tuple[_Table, ...] = eqx.field(static=True)
    _order: int = eqx.field(static=True, repr=False)
    _newton: bool = eqx.field(static=True, repr=False)

    def __init__(
        self,
        a: ArrayLike,
        b: ArrayLike,
        *,
        a_p: ArrayLike | None = None,
        b_p: ArrayLike | None = None,
    ) -> None:
        tables = [_checked(a, b, "a", "b")]
        if a_p is not None or b_p is not None:
            second = a if a_p is None else a_p, b if b_p is None else b_p
            tables.append(_checked(*second, "a_p", "b_p"))
        if tables[0].shape != tables[-1].shape:
            raise ValueError(
                f"a has {tables[0].shape[1]} stages, and a_p has {tables[1].shape[1]}. Give both "
                "the same number, with zeros for a stage that one does not use."
            )
        self.tables = tuple(tuple(map(tuple, table.tolist())) for table in tables)
        self._order = order_of_tableaus([(table[:-1], table[-1]) for table in tables])
        self._newton = False

    def order(self, terms: diffrax.AbstractTerm | None) -> int:
        return self._order

    @property
    def symplectic(self) -> bool:
        """Whether b_i â_ij + b̂_j a_ji = b_i b̂_j and b = b̂, with hats for the momenta."""
        (a, b), (a_p, b_p) = ((t[:-1], t[-1]) for t in np.array(self.tables)[[0, -1]])
        gaps = b[:, None] * a_p + (b_p[:, None] * a).T - np.outer(b, b_p)
        return bool(max(np.abs(gaps).max(), np.abs(b - b_p).max()) < TOLERANCE)

    @property
    def symmetric(self) -> bool:
        """Whether a_ij + a_(s+1−i)(s+1−j) = b_j, with the stages in the order of their nodes."""
        tables = np.array(self.tables)
        order = np.argsort(tables[0, :-1].sum(axis=1), kind="stable")
        a, b = tables[:, order][:, :, order], tables[:, -1:, order]
        return bool(np.abs(a + a[:, ::-1, ::-1] - b).max() < TOLERANCE)

    def _adapted(self, setting: Setting) -> "RungeKutta":
        adapted = copy.copy(self)
        object.__setattr__(adapted, "_newton", setting.is_users_own)
        return adapted

    def _initial_memory(self, y0: Tree) -> Tree:
        if len(self.tables) > 1:
            check_phase_space(self, y0)
        return zeros_like(y0, len(self.tables[0][0])) if self._is_implicit() else None

    def _is_implicit(self) -> bool:
        return bool(np.triu(np.array(self.tables)[:, :-1]).any())

    def _advance(self, step: Step, memory: Tree) -> Advance:
        tables = np.array(self.tables, step.dtype)
        a, b, nodes = tables[:, :-1], tables[:, -1], tables[0, :-1].sum(axis=1)

        def increment(weights: Array | np.ndarray, slopes: Tree) -> Tree:
            """Sum the slopes by the first weights, and those of the momenta by the last."""
            sums = [scale(step.weight, combine(each, slopes)) for each in weights]
            return sums[0] if len(sums) == 1 else merge(*sums)

        def points(slopes: Tree) -> Tree:
            return jax.vmap(step.at)(increment(a, slopes))

        def update(slopes: Tree) -> Tree:
            return jax.vmap(step.slope)(nodes, points(slopes))

        def explicit_stage(slopes: Tree, stage: tuple[np.ndarray, ...]) -> tuple[Tree, None]:
            is_own, node, rows = stage
            slope = step.slope(node, step.at(increment(rows, slopes)))
            return jax.tree.map(
                lambda k, new: k + jnp.tensordot(is_own, new, 0), slopes, slope
            ), None

        if self._is_implicit():
            slopes, calls = fixed_point(update, memory, points, newton=self._newton)
            return Advance(increment(b, slopes), lax.stop_gradient(slopes), len(nodes) * calls)
        stages = np.eye(len(nodes), dtype=step.dtype), nodes, a.swapaxes(0, 1)
        slopes, _ = lax.scan(explicit_stage, zeros_like(step.y0, len(nodes)), stages)
        return Advance(increment(b, slopes), None, len(nodes))


def _checked(a: ArrayLike, b: ArrayLike, name_a: str, name_b: str) -> np.ndarray:
    """Return the rows of a, and then b."""
    matrix, weights = coefficients_of(name_a, a, ndim=2), coefficients_of(name_b, b, ndim=1)
    if matrix.shape != (len(weights),) * 2:
        raise ValueError(
            f"`{name_b}` has {len(weights)} weights, so `{name_a}` must have the shape "
            f"{(len(weights),) * 2}, not {matrix.shape}. Leave out the nodes, and write the zeros."
        )
    return np.vstack([matrix, weights])
