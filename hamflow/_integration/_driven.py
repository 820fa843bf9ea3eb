"""Points under a velocity field that is given for each time, integrated as a shot is."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from .._hamiltonians import AbstractHamiltonian, Frame, State
from ..solvers._base import AbstractGeometricSolver
from ..solvers._names import resolve
from ._path import Path
from ._shoot import shoot


class Rates(NamedTuple):
    """What a field does at one time."""

    q: Array
    z: Array | None
    power: Array  # ‖v‖²
    alpha: Array | None


@final
class _Driven(AbstractHamiltonian):
    """In the place of momenta, the state holds the time and the energy spent so far."""

    rates: Callable[[Array, Array, Array | None], Rates]
    length: Array
    separable: bool = eqx.field(static=True, default=False, kw_only=True)

    def _check(self, q: Array, p: Array, z: Array | None, names: tuple[str, str]) -> None:
        return None

    def _value(self, q: Array, p: Array) -> Array:
        return self.rates(p[0], q, None).power / 2

    def _alpha(self, q: Array, p: Array) -> Array | None:
        return self.rates(p[0], q, None).alpha

    def _field(self, state: State) -> State:
        q, clock, z = state
        rates = self.rates(clock[0], q, z)
        return rates.q, jnp.stack([jnp.ones_like(rates.power), rates.power]), rates.z

    def _frame(self, q: Array, p: Array) -> Frame:
        return Frame(length=self.length)


def drive(
    rates: Callable[[Array, Array, Array | None], Rates], q0: Array, length: Array, **options: Any
) -> tuple[Path, Array]:
    """The path under `rates(t, q, z)`, and its energy. Options are those of `shoot`."""
    solver = options.get("solver")
    if solver is not None and isinstance(resolve(solver), AbstractGeometricSolver):
        raise ValueError(
            "A symplectic solver needs a Hamiltonian that does not change with time. "
            "Use a Runge–Kutta solver, such as 'rk4' or 'dopri8'."
        )
    path = shoot(_Driven(rates, length), q0, jnp.zeros(2, q0.dtype), **options)
    return path, path.p[-1, 1]
