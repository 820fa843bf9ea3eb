"""How neighbouring geodesics part: Jacobi fields, and the sectional curvature that bends them."""

from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, PyTree

from .._base import checks
from .._base.precision import in_float64
from .._base.types import Scalar
from .._hamiltonians import AbstractHamiltonian
from .._integration import Path, System, integrate, posed
from ._metric import cometric, mean_field_scale, quadratic, times

_Function = Callable[[Array], Array]


@final
class JacobiField(eqx.Module):
    """A shot, and its derivative with respect to its start, as `jacobi` returns them.

    Attributes:
        path: The shot.
        dq: The Jacobi field, which is the change of q at each of the path's times.
        dp: The change of p at each of those times.
    """

    path: Path
    dq: PyTree[Float[Array, "times ..."]]
    dp: PyTree[Float[Array, "times ..."]]

    @property
    def t(self) -> Float[Array, " times"]:
        """The saved times."""
        return self.path.t


@in_float64("q0", "p0", "dq0", "dp0")
def jacobi(
    H: AbstractHamiltonian,
    q0: PyTree[ArrayLike],
    p0: PyTree[ArrayLike],
    dq0: PyTree[ArrayLike],
    dp0: PyTree[ArrayLike],
    **options: Any,
) -> JacobiField:
    """Find how the shot from (q0, p0) changes, for each unit of a change (dq0, dp0) of its start.

    With dq0 = 0, a time at which `dq` vanishes is a conjugate point. H need not be quadratic in p.
    The `options` are those of `hf.shoot`, such as `t1` and `save`.

    Examples:
        On the unit sphere, in latitude and longitude, geodesics from one point meet again at π.

        >>> import jax.numpy as jnp
        >>> H = hf.Hamiltonian(lambda q, p: (p[0] ** 2 + (p[1] / jnp.cos(q[0])) ** 2) / 2)
        >>> field = hf.geometry.jacobi(H, [0, 0], [0, 1], [0, 0], [1, 0], t1=np.pi, save=3)
        >>> print(abs(field.dq[:, 0]).round(4))
        [0. 1. 0.]
    """
    t0 = options.get("t0", 0.0)
    system, q, p = posed(H, q0, p0, t0)
    dq, dp = (posed(H, q0, x, t0, names=("q0", n))[2] for n, x in [("dq0", dq0), ("dp0", dp0)])
    q, p, dq, dp = checks.real_arrays(q0=q, p0=p, dq0=dq, dp0=dp)
    checks.require_momenta(q, dq, ("q0", "dq0"))
    checks.require_momenta(q, dp, ("q0", "dp0"))

    def shot(q: Array, p: Array) -> tuple[tuple[PyTree, PyTree], Path]:
        path = integrate(system, q, p, **options)
        return (path.q, path.p), path

    _, changes, path = jax.jvp(shot, (q, p), (dq, dp), has_aux=True)
    return JacobiField(path, *changes)


@in_float64("q", "a", "b")
def curvature(
    H: AbstractHamiltonian, q: PyTree[ArrayLike], a: PyTree[ArrayLike], b: PyTree[ArrayLike]
) -> Scalar:
    """Find the sectional curvature at q, of the plane that the momenta a and b span.

    It is 1 on the unit sphere. The formula is that of Micheli, Michor and Mumford (2012), which
    needs K and two of its derivatives along the plane, and not the whole of Riemann's tensor.

    Raises:
        ValueError: If H is not a metric, or the velocities of a and b are parallel. Under `jit` and
            `vmap` the result is NaN instead.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> print(f"{hf.geometry.curvature(H, [[0.0], [1.0]], [[1.0], [0.0]], [[0.0], [1.0]]):.3f}")
        -0.199
    """
    system, point, covectors, is_valid = quadratic("curvature", H, q=q, a=a, b=b)
    value, spans_a_plane = _sectional(system, point, *covectors)
    if (known := checks.concrete(spans_a_plane)) is not None and not known:
        raise ValueError(
            "The velocities of a and b are parallel, or one is zero, so they span no plane. Give "
            "two independent momenta."
        )
    return checks.nan_unless(is_valid & spans_a_plane, value)


@eqx.filter_jit
def _sectional(system: System, q: Array, a: Array, b: Array) -> tuple[Scalar, Bool[Array, ""]]:
    """The curvature, and whether a and b span a plane. Both are held constant as q changes."""
    system, eps = checks.cast(system, q.dtype), jnp.finfo(q.dtype).eps
    K = cometric(system, q)

    def inner(a: Array, b: Array) -> Scalar:
        return jnp.vdot(a, times(K, b))

    # Making b orthogonal to a keeps the digits that a thin plane's formula would cancel.
    whole, b = inner(b, b), b - inner(a, b) / inner(a, a) * a
    spans_a_plane = jnp.abs(inner(b, b)) > (1000 * eps) ** 2 * jnp.abs(whole)

    def field(a: Array) -> _Function:
        return lambda x: times(cometric(system, x), a)

    def product(a: Array, b: Array) -> _Function:
        return lambda x: jnp.vdot(a, field(b)(x))

    def along(X: _Function, f: _Function) -> _Function:
        return lambda x: jax.jvp(f, (x,), (X(x),))[1]

    A, B, n_aa, n_ab, n_bb = field(a), field(b), product(a, a), product(a, b), product(b, b)
    bending = along(A, along(A, n_bb))(q) + along(B, along(B, n_aa))(q)
    bending -= along(A, along(B, n_ab))(q) + along(B, along(A, n_ab))(q)
    d_aa, d_ab, d_bb = (jax.grad(n)(q) for n in (n_aa, n_ab, n_bb))
    bracket = along(A, B)(q) - along(B, A)(q)
    twist = jnp.vdot(bracket, times(jnp.linalg.pinv(K, rtol=16 * eps), bracket))
    total = bending / 2 + (inner(d_ab, d_ab) - inner(d_aa, d_bb)) / 4 - 3 * twist / 4
    return mean_field_scale(system, q) * total / (inner(a, a) * inner(b, b)), spans_a_plane
