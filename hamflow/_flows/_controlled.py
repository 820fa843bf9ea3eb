"""A continuous flow whose weights are polynomials in time."""

import dataclasses
import functools
from typing import Any, Literal, final

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import KernelHamiltonian
from .._integration import Path, _folds
from .._integration._driven import Rates, drive
from .._integration._options import choose_adjoint
from . import _legendre, _newton, _tangents
from ._base import SEARCH_STEPS
from ._layer import LayerFlow
from ._weighted import AbstractWeightedFlow, Control


@final
class ControlledFlow(AbstractWeightedFlow):
    """The flow q̇ = α(t) φ(q), fitted by its weights: idea registration.

    α(t) = Σ_k alpha[k] P_k(t), for Legendre's polynomials made orthonormal on [0, 1], so that
    E = Σ‖alpha[k]‖². The coefficients of a kernel without features, or of a nugget, are
    polynomials in the same way; `LayerFlow` defines them.

    Args:
        H: A `KernelHamiltonian`.
        points: The points whose images a loss sees.
        degree: That of the polynomials.
        alpha: (degree + 1, d, features). The default is zero.
        coefficients: (degree + 1, N, d). The default is zero.
        momenta: p at t = 0, from the adjoint, which `fit` fills in.
        steps: None for the true flow, or a number of RK4 steps, which then integrate E too.
        adjoint: As in `shoot`. Given one, a fit differentiates the adaptive solve with it, where
            by default it searches with fixed steps and checks them.
    """

    degree: int = eqx.field(static=True)
    steps: int | None = eqx.field(static=True)
    adjoint: str | diffrax.AbstractAdjoint | None

    def __init__(
        self,
        H: KernelHamiltonian,
        points: Any,
        *,
        degree: int = 7,
        alpha: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        momenta: ArrayLike | None = None,
        steps: int | None = None,
        adjoint: str | diffrax.AbstractAdjoint | None = None,
    ) -> None:
        self.degree = _checks.count("degree", degree, least=0)
        self._set(H, points, self.degree + 1, alpha, coefficients, momenta)
        if self.momenta is not None:
            _checks.require_momenta(self.points, self.momenta, ("points", "momenta"))
        self.steps = None if steps is None else _checks.count("steps", steps)
        if self.steps is not None and self.steps <= self.degree // 2:
            raise ValueError(
                f"{steps} steps cannot follow a polynomial of degree {degree}. "
                f"Take at least {self.degree // 2 + 1}, or lower the degree."
            )
        choose_adjoint(adjoint, diffrax.Tsit5())
        self.adjoint = _checks.Name(adjoint) if isinstance(adjoint, str) else adjoint

    def __call__(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """Where the flow has taken any points at a time t from 0 to 1."""
        return self._carry(self._checked(points), self._time(t))

    def inverse(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """The points that the flow takes to these at time t."""
        z, end = self._checked(points), self._time(t)
        there = self._drive(own=False, t1=end, save="end")[0].q[-1]
        back = self._drive(own=False, start=(end, there), t1=-end, save="end", carry=z)[0]
        assert back.carried is not None
        if self.steps is None:
            return back.carried[-1]
        x = _invert_steps(self, z, back.carried[-1], end)
        return _newton.require_inverted(x, f"{self.steps} steps", "Take more steps.")

    def jacobian_determinant(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """det Dφ at each point: the factor by which volume changes there."""
        end = self._time(t)
        return _folds.in_pieces(
            lambda z: jnp.linalg.det(self._linearised(z, end)[1]), self._checked(points)
        )

    def shoot(self, **options: Any) -> Path:
        """The points' path, with `p` as None and ‖v‖²/2 as `hamiltonian`. Options are `shoot`'s."""
        if options.get("carry") is not None:
            options["carry"] = self._checked(options["carry"])
        self._time(options.get("t1", 1.0))
        return dataclasses.replace(self._drive(**options)[0], p=None)  # type: ignore[arg-type]

    def alpha_at(self, t: ArrayLike) -> Array:
        """α(t), of the shape (d, features), at each of any times from 0 to 1."""
        if self.alpha is None:
            raise ValueError("This kernel has no features, and so no α(t).")
        times = jnp.asarray(t, self.alpha.dtype)
        inside = (
            jnp.abs(times - 0.5) <= 0.5 + 64 * jnp.finfo(times.dtype).eps
        )  # a solver's round-off
        if (known := _checks.concrete(inside)) is not None and not known.all():
            raise ValueError(f"t must be from 0 to 1, where the weights are defined, not {t}.")
        at = jnp.vectorize(functools.partial(_legendre.at, self.alpha), signature="()->(a,b)")
        return at(times * jnp.where(inside, 1, jnp.nan).astype(times.dtype))

    def to_layers(self, layers: int) -> LayerFlow:
        """The network whose layers have this flow's field at their middle times."""
        count = _checks.count("layers", layers)
        basis = _legendre.basis((np.arange(count) + 0.5) / count, self.degree)
        control = jax.tree.map(lambda w: _legendre.combine(basis, w), self._control())
        return LayerFlow(self.H, self.points, layers=count, **control._asdict())

    def _time(self, t: ArrayLike) -> Array:
        return _checks.fraction("t", t, self.points.dtype)

    def _drive(
        self,
        *,
        own: bool = True,
        start: tuple[Array, Array] | None = None,
        carried: Literal["points", "tangents", "shadows"] = "points",
        **options: Any,
    ) -> tuple[Path, Array]:
        """Without `own`, only those of the flow's points move that the field depends on."""
        control = self._control() if own else self._without_slack()
        t0, q0 = start or (
            jnp.zeros((), self.points.dtype),
            self.points if own else self._driving(),
        )
        field = _Field(self.H, control, t0, own or self._needs_points(), carried)
        options = {"steps": self.steps, "adjoint": self.adjoint, **options}
        try:
            return drive(field, q0, self._unit(), **options)
        except SolveError:
            self.H._refuse_escape((self.points, self.points, options.get("carry")), None)
            raise

    def _carry(self, z: Array, t: Array, **options: Any) -> Array:
        path = self._drive(**{"own": False, "t1": t, "save": "end", "carry": z, **options})[0]
        assert path.carried is not None
        return path.carried[-1]

    def _linearised(self, z: Array, t: Array) -> tuple[Array, Array]:
        start = _tangents.with_frames(z, self._unit())
        return _tangents.points_and_jacobians(start, self._carry(start, t, carried="tangents"))

    def _run(self) -> tuple[Array, Array]:
        path, energy = self._drive(save="end", throw=False)
        # The basis gives E exactly. Fixed steps must price the weights as they sample them, though,
        # or a fit would learn to hide speed at the times between.
        if self.alpha is not None and self.steps is None:
            energy = jnp.sum(
                jax.vmap(lambda c: c.rates(self.H, self.points, None, False).power)(self._control())
            )
        return path.q[-1], energy

    def _least_determinants(self, z: Array) -> Array:
        return self.jacobian_determinant(z)

    def _track(self) -> Array:
        return self.shoot(throw=False).q

    def _share(self) -> float:
        return 1.0

    def _first_momenta(self, momenta: Array) -> dict[str, Any]:
        return {"momenta": momenta}

    def _approximation(self, level: int) -> "ControlledFlow | None":
        if self.steps is not None or self.adjoint is not None:
            return self if level == 0 else None
        # Near the ends of the interval, polynomials of degree k oscillate on a scale of 1/k².
        least = max(self.degree + 1, self.degree**2 // 7)
        counts = [n for n in SEARCH_STEPS if n >= least] or [least, 2 * least]
        return self._replace(steps=counts[level]) if level < len(counts) else None

    def _exact(self) -> "ControlledFlow":
        return self if self.steps is None else self._replace(steps=None)

    def _pulled(self, level: int, momenta: Array) -> "ControlledFlow":
        flow, one = self._finest(level), jnp.ones((), momenta.dtype)
        options: dict[str, Any] = {"own": True, "carried": "shadows", "throw": False}
        pullback = jax.vjp(lambda z: flow._carry(z, one, **options), self.points)[1]
        return self._replace(momenta=self.H._count(self.points) * pullback(momenta)[0])


class _Field(eqx.Module):
    """The flow's rates at each time after t0.

    Carried "shadows" start on the flow's own points and get their slack, but do not act on the
    field. Their adjoint is the momentum.
    """

    H: KernelHamiltonian
    control: Control
    t0: Array
    own: bool = eqx.field(static=True)
    carried: str = eqx.field(static=True)

    def __call__(self, t: Array, q: Array, z: Array | None) -> Rates:
        control = jax.tree.map(lambda w: _legendre.at(w, self.t0 + t), self.control)
        rates = control.rates(self.H, q, None, self.own)
        if z is None:
            return rates

        def velocity(z: Array) -> Array:
            return control.velocity(self.H, q, z)

        if self.carried == "tangents":
            return rates._replace(z=_tangents.rates(velocity, z))
        slack = control.slack(self.H) if self.carried == "shadows" else 0
        return rates._replace(z=velocity(z) + slack)


@eqx.filter_jit
def _invert_steps(flow: ControlledFlow, z: Array, guess: Array, t: Array) -> Array:
    return _newton.invert(lambda x: flow._linearised(x, t), z, guess, flow._unit())
