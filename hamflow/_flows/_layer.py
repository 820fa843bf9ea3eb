"""A residual network of L layers, as a flow."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks
from .._errors import SolveError
from .._hamiltonians import KernelHamiltonian
from .._integration import Path, _folds
from .._integration._path import Outcome
from . import _newton
from ._weighted import AbstractWeightedFlow, Control

_UNROLLED = 4  # layers up to which there is no loop, so that the first needs no way back


@final
class LayerFlow(AbstractWeightedFlow):
    """The network q^{s+1} = q^s + v_s(q^s)/L, fitted by its weights: mechanical regression.

    For a kernel with features, v_s(x) = α_s φ(x) and E = Σ‖α_s‖²/L. For any other,
    v_s(x) = Σ_j Γ(x, q^s_j) c^s_j. A nugget adds the slack nugget·c^s_i to point i alone.

    Args:
        H: A `KernelHamiltonian`. With `mean_field`, coefficients and momenta are N times as large.
        points: The points whose images a loss sees.
        layers: L.
        alpha: (L, d, features), in the scale of velocities. The default is zero.
        coefficients: (L, N, d). The default is zero.
        momenta: p^s = −(1/ν) ∂loss/∂q^{s+1} for each layer, (L, N, d), which `fit` fills in.
    """

    layers: int = eqx.field(static=True)

    def __init__(
        self,
        H: KernelHamiltonian,
        points: Any,
        *,
        layers: int = 8,
        alpha: ArrayLike | None = None,
        coefficients: ArrayLike | None = None,
        momenta: ArrayLike | None = None,
    ) -> None:
        self.layers = _checks.count("layers", layers)
        self._set(H, points, self.layers, alpha, coefficients, momenta)
        if self.momenta is not None and self.momenta.shape != (self.layers, *self.points.shape):
            raise ValueError("momenta must have the shape (layers, N, d).")

    def __call__(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """Where the layers take any points by time t. Layer s acts from (s − 1)/L to s/L."""
        z = self._checked(points)
        return self._finite(_move(self, z, self._time(t)), z)

    def inverse(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """The points that the layers take to these by time t."""
        x = _move_back(self, self._checked(points), self._time(t))
        return _newton.require_inverted(x, f"{self.layers} layers", "Add layers.")

    def jacobian_determinant(self, points: Any, t: ArrayLike = 1.0) -> Array:
        """det Dφ at each point: the factor by which volume changes there."""
        z = self._checked(points)
        return jnp.prod(self._finite(_determinants(self, z, self._time(t)), z), axis=0)

    def shoot(self, *, carry: ArrayLike | None = None) -> Path:
        """The points after each layer, as `shoot_layers` gives them. `p` is None until fitted."""
        z = None if carry is None else self._checked(carry)
        path = _path(self, z)
        self._finite(path.q[-1] if path.carried is None else path.carried[-1], z)
        return path

    def weights_and_biases(self) -> tuple[Array, Array]:
        """W and b such that layer s takes x to x + W[s] a(x) + b[s].

        For `Activation(a)` the shapes are (L, d, d) and (L, d). For `REM` with one, W[s] is a
        filter of the shape (height, width, in, out). For other kernels a is φ, and b is zero.
        """
        if self.alpha is None:
            raise ValueError(
                "This kernel has no features, so its layers have no weights. Each is a sum over "
                "the points, with flow.coefficients."
            )
        return jax.vmap(lambda a: self.H.kernel._layer(a / self.layers, self.points))(self.alpha)

    def _finite(self, values: Array, z: Array | None) -> Array:
        known = _checks.concrete(jnp.isfinite(values).all())
        if known is not None and not known:
            self.H._refuse_escape((self.points, self.points, z), None)
            raise SolveError("The layers overflowed. Add layers, or use smaller weights or points.")
        return values

    def _time(self, t: ArrayLike) -> Array:
        return _checks.fraction("t", t, self.points.dtype)

    def _scan(self, body: Callable[..., Any], first: Any, inputs: Any, **options: Any) -> Any:
        return lax.scan(body, first, inputs, unroll=self.layers <= _UNROLLED, **options)

    def _positions(self, q: Array, control: Control) -> tuple[Array, Array, Array]:
        """The points at the end and before each layer, and each layer's ‖v‖²."""

        def layer(q: Array, control: Control) -> tuple[Array, tuple[Array, Array]]:
            rates = control.rates(self.H, q, None)
            return q + rates.q / self.layers, (q, rates.power)

        end, (before, powers) = self._scan(layer, q, control)
        return end, before, powers

    def _each_layer(self, act: Callable[..., Any], z: Array, t: Array, **options: Any) -> Any:
        """Scan `act(step, z)` over the layers, where `step` is the map of one."""
        flow = _checks.cast(self, z.dtype)
        control = flow._without_slack()
        before = flow._positions(flow._driving(), control)[1]
        lengths = jnp.clip(t * self.layers - jnp.arange(self.layers), 0, 1) / self.layers

        def layer(z: Array, inputs: Any) -> Any:
            control, q, dt = inputs
            return act(lambda z: z + dt * control.velocity(flow.H, q, z), z)

        return self._scan(layer, z, (control, before, lengths.astype(z.dtype)), **options)

    def _run(self) -> tuple[Array, Array]:
        end, _, powers = self._positions(self.points, self._control())
        return end, jnp.mean(powers)

    def _least_determinants(self, z: Array) -> Array:
        return jnp.min(self._finite(_determinants(self, z, jnp.ones((), z.dtype)), z), axis=0)

    def _track(self) -> Array:
        return _path(self, None).q

    def _share(self) -> float:
        return 1 / self.layers

    def _first_momenta(self, momenta: Array) -> dict[str, Any]:
        return {"momenta": momenta[0], "layers": self.layers}

    def _pulled(self, level: int, momenta: Array) -> "LayerFlow":
        def layer(p: Array, inputs: Any) -> tuple[Array, Array]:
            control, q = inputs
            pullback = jax.vjp(lambda z: control.velocity(self.H, q, z), q)[1]
            return p + pullback(p)[0] / self.layers, p

        inputs = self._control(), self._positions(self.points, self._control())[1]
        last = self.H._count(self.points) * momenta
        return self._replace(momenta=self._scan(layer, last, inputs, reverse=True)[1])

    def _warn_after_fitting(self) -> None:
        _folds.warn(_checks.untraced(own_determinants(self)))


@eqx.filter_jit
def _move(flow: LayerFlow, z: Array, t: Array) -> Array:
    return flow._each_layer(lambda step, z: (step(z), None), z, t)[0]


@eqx.filter_jit
def _move_back(flow: LayerFlow, z: Array, t: Array) -> Array:
    def undo(step: Callable[[Array], Array], z: Array) -> tuple[Array, None]:
        def piece(z: Array) -> Array:
            return _newton.invert(lambda x: _folds.linearise(step, x), z, z, flow._unit())

        return _folds.in_pieces(piece, z), None

    return flow._each_layer(undo, z, t, reverse=True)[0]


@eqx.filter_jit
def _determinants(flow: LayerFlow, z: Array, t: Array) -> Array:
    return flow._each_layer(lambda step, z: (step(z), _folds.determinants(step, z)), z, t)[1]


@eqx.filter_jit
def own_determinants(flow: LayerFlow) -> Array:
    z = _folds.affordable(flow.points, flow.layers, flow.H.kernel)
    return _determinants(flow, z, jnp.ones((), z.dtype))


@eqx.filter_jit
def _path(flow: LayerFlow, z: Array | None) -> Path:
    end, before, powers = flow._positions(flow.points, flow._control())
    if z is not None:
        last, earlier = flow._each_layer(lambda step, z: (step(z), z), z, jnp.ones((), z.dtype))
        z = jnp.concatenate([earlier, last[None]])
    ok = jnp.isfinite(end).all() & (True if z is None else jnp.isfinite(z).all())
    return Path(
        t=jnp.arange(flow.layers + 1, dtype=end.dtype) / flow.layers,
        q=jnp.concatenate([before, end[None]]),
        p=flow.momenta,  # type: ignore[arg-type]
        hamiltonian=powers / 2,
        carried=z,
        alpha=flow.alpha,
        ok=ok,
        _outcome=Outcome(jnp.where(ok, 0, 1), ok.astype(end.dtype), jnp.asarray(flow.layers)),
    )
