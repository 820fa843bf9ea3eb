"""What every kernel is, and the sums and multiples of kernels."""

import abc
import math
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from .. import _checks
from .._sums import Family, Formula, RadialFormula, TileFormula, choose, derivatives
from ._exp import bell


class AbstractKernel(eqx.Module):
    """A symmetric positive semi-definite kernel Γ(x, y).

    To make one, subclass this and write `evaluate`. Sums are then tiled, in both directions of
    differentiation. `AbstractRadialKernel` and `AbstractFeatureKernel` are faster where they fit.
    """

    @abc.abstractmethod
    def evaluate(self, x: Array, y: Array) -> Array:
        """Γ(x, y) for two points of shape (d,): a scalar k, meaning k·I, or a (d, d) matrix."""

    def apply(self, x: ArrayLike, y: ArrayLike, p: ArrayLike) -> Array:
        """Σ_j Γ(x_i, y_j) p_j for x (N, d), y (M, d) and p (M, m), without an N×M array."""
        x_, y_, p_ = _checks.real_arrays(x=x, y=y, p=p)
        self._require_points("y", y_)
        self._require_points("x", x_, like=y_)
        _checks.require_points("p", p_, images=y_.ndim > 2)
        if len(p_) != len(y_):
            raise ValueError(f"y has {len(y_)} points and p has {len(p_)}. Give one p for each y.")
        for box in self._boxes():
            box._refuse_outside("A point of y", y_)
        return _compiled_apply(self, x_, y_, p_)

    def __add__(self, other: "AbstractKernel") -> "AbstractKernel":
        return Sum(self, other) if isinstance(other, AbstractKernel) else NotImplemented

    def __radd__(self, other: Any) -> "AbstractKernel":
        return self if type(other) is int and other == 0 else NotImplemented  # for sum()

    def __mul__(self, factor: ArrayLike) -> "AbstractKernel":
        return NotImplemented if isinstance(factor, AbstractKernel) else Multiple(factor, self)

    __rmul__ = __mul__
    __array_ufunc__ = None  # makes NumPy's scalars defer to __rmul__

    # The four quantities that flows and losses need. `derivatives` defines them.

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        formula, (x, y), _ = self._normalised(x, y)
        return derivatives.apply(choose(formula, x, y, p), x, y, p)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        formula, (q,), unit = self._normalised(q)
        in_q, in_p = derivatives.gradient(choose(formula, q, q, p), q, p)
        return in_q / unit, in_p

    def _energy(self, q: Array, p: Array) -> Array:
        formula, (q,), _ = self._normalised(q)
        return derivatives.energy(choose(formula, q, q, p), q, p)

    def _pairing(self, x: Array, a: Array, y: Array, p: Array) -> Array:
        formula, (x, y), _ = self._normalised(x, y)
        return derivatives.pairing(choose(formula, x, y, p), x, a, y, p)

    def _normalised(self, *points: Array) -> tuple[Formula, tuple[Array, ...], Any]:
        """The formula to sum, the points at which it equals this kernel, and their unit."""
        point = jnp.zeros(points[0].shape[1:], points[0].dtype)
        closed = _Closed(eqx.filter_closure_convert(lambda x, y: self.evaluate(x, y), point, point))
        return TileFormula(closed._tile), points, 1.0

    def _in_units(self, unit: Array, points: tuple[Array, ...]) -> tuple[Array, ...]:
        """Points for a stationary kernel of width 1, about the centre of the last set.

        The width acts only here, so its gradient costs no further sum over pairs.
        """
        centre = lax.stop_gradient(self._centre(points[-1]))
        return tuple((x - centre) / unit for x in points)

    def _centre(self, q: Array) -> Array:
        """A point near q, of shape (1, d), that a stationary kernel may take as the origin."""
        return jnp.mean(q, axis=0, keepdims=True)

    def _tile(self, x: Array, y: Array, p: Array) -> Array:
        values = self._matrix(x, y)
        return jnp.einsum(
            "ij,jb->ib" if values.ndim == 2 else "ijab,jb->ia", values, p, precision="highest"
        )

    def _matrix(self, x: Array, y: Array) -> Array:
        """All pairs at once: (N, M), or (N, M, d, d)."""
        values = jax.vmap(lambda a: jax.vmap(lambda b: self.evaluate(a, b))(y))(x)
        if values.shape[2:] not in [(), (math.prod(x.shape[1:]),) * 2]:
            raise ValueError(
                "A kernel's evaluate must return a scalar or a (d, d) matrix, "
                f"not the shape {values.shape[2:]}."
            )
        return values.astype(x.dtype)

    def _alpha(self, q: Array, p: Array) -> Array | None:
        """Σ_j p_j φ(q_j)ᵀ, if the kernel has features."""
        return None

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        """α φ(x), the transpose of `_alpha`. `pooled` leaves out the pixels that a stride skips."""
        raise NotImplementedError

    def _phi(self, x: Array) -> Array | None:
        """φ at each point, (N, features), if the kernel is a scalar one with features."""
        return None

    def _layer(self, alpha: Array, x: Array) -> tuple[Array, Array]:
        """α as the weights and the biases of a network's layer."""
        return alpha, jnp.zeros_like(alpha[:, 0])

    def _feature_count(self, x: Array) -> int | None:
        one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        alpha = eqx.filter_eval_shape(lambda kernel, x: kernel._alpha(x, x), self, one)
        return None if alpha is None else alpha.shape[1]

    def _is_scalar(self, x: Array) -> bool:
        """Whether Γ is k·I."""
        one = jax.ShapeDtypeStruct((1, *x.shape[1:]), x.dtype)
        return eqx.filter_eval_shape(lambda kernel, x: kernel._matrix(x, x), self, one).ndim == 2

    def _boxes(self) -> tuple[Any, ...]:
        """The parts that hold only inside a box."""
        parts = self._parts()
        return () if parts[0] is self else tuple(box for part in parts for box in part._boxes())

    def _is_stationary(self) -> bool:
        """Whether Γ depends on x − y alone."""
        return False

    def _has_tolerance(self) -> bool:
        """Whether its sums may come from a lattice, and differ from its formula."""
        return False

    def _gaussians(self) -> list[tuple[ArrayLike, Array]] | None:
        """The weight and the width of each term, if it is a weighted sum of exact Gaussians."""
        return None

    def _takes_images(self) -> bool:
        return False

    def _check(self, name: str, x: Array) -> None:
        """Refuse points that this kernel cannot take."""
        _checks.require_points(name, x, empty=True)

    def _require_points(self, name: str, x: Array, like: Array | None = None) -> None:
        """Refuse points that do not suit the kernel. Those `like` others may be none."""
        if like is not None:
            return _checks.require_like(name, x, like)
        if x.size == 0:
            _checks.require_points(name, x)
        for part in self._parts():
            part._check(name, x)

    def _as_points(self, x: Array) -> Array:
        """Images as vectors, unless the kernel takes images."""
        keep = x.ndim <= 2 or any(part._takes_images() for part in self._parts())
        return x if keep else x.reshape(len(x), math.prod(x.shape[1:]))

    def _length(self, q: Array) -> Any:
        """The distance over which the kernel changes, for particles at q."""
        return 1.0

    def _parts(self) -> tuple["AbstractKernel", ...]:
        """The kernels of which this one is a weighted sum."""
        return (self,)


@final
class _Closed(AbstractKernel):
    """A kernel whose parameters are all in view, even those that it only closes over."""

    function: Callable[[Array, Array], Array]

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.function(x, y)


def require_kernel(owner: str, kernel: Any) -> None:
    if not isinstance(kernel, AbstractKernel):
        raise ValueError(
            f"{owner} needs a kernel, such as hf.kernels.Gaussian(width=1.0), not {kernel!r}."
        )


@eqx.filter_jit
def _compiled_apply(kernel: AbstractKernel, x: Array, y: Array, p: Array) -> Array:
    return _checks.cast(kernel, x.dtype)._apply(x, y, p)


def _added(a: Array, b: Array) -> Array:
    """The sum of two kernels' values, of which one may be scalar and the other matrices."""
    if jnp.ndim(a) == jnp.ndim(b):
        return a + b
    scalar, matrix = sorted([jnp.asarray(a), jnp.asarray(b)], key=jnp.ndim)
    identity = jnp.eye(matrix.shape[-1], dtype=matrix.dtype)
    return matrix + scalar[..., None, None] * jnp.broadcast_to(identity, matrix.shape)


@final
class _Gaussians(AbstractKernel):
    """A sum of Gaussians as one profile, so that one pass over the pairs serves all of them."""

    kernel: AbstractKernel

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.kernel.evaluate(x, y)

    def _normalised(self, *points: Array) -> tuple[Formula, tuple[Array, ...], Any]:
        weights, widths = jnp.array(self.kernel._gaussians(), points[0].dtype).T
        terms = jnp.stack([(widths[0] / widths) ** 2, weights], axis=1)
        formula = RadialFormula(bell, Family.GAUSSIAN, terms)
        return formula, self._in_units(widths[0], points), widths[0]


@final
class Sum(AbstractKernel):
    """Γ₁ + Γ₂, made by `first + second`. Its features are those of both, if both have them."""

    first: AbstractKernel
    second: AbstractKernel

    def evaluate(self, x: Array, y: Array) -> Array:
        return _added(self.first.evaluate(x, y), self.second.evaluate(x, y))

    def _matrix(self, x: Array, y: Array) -> Array:
        return _added(self.first._matrix(x, y), self.second._matrix(x, y))

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        return self._total("_apply", x, y, p)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        return self._total("_gradient", q, p)

    def _energy(self, q: Array, p: Array) -> Array:
        return self._total("_energy", q, p)

    def _pairing(self, x: Array, a: Array, y: Array, p: Array) -> Array:
        return self._total("_pairing", x, a, y, p)

    def _total(self, quantity: str, *arrays: Array) -> Any:
        """One of those four, for both kernels together."""

        def term_by_term(kernel: Sum, *arrays: Array) -> Any:
            terms = (getattr(part, quantity)(*arrays) for part in (kernel.first, kernel.second))
            return jax.tree.map(jnp.add, *terms)

        def in_one_pass(kernel: Sum, *arrays: Array) -> Any:
            return getattr(_Gaussians(kernel), quantity)(*arrays)

        if self._gaussians() is None:
            return term_by_term(self, *arrays)
        # Only a term on its own gives the gradient of its width for nothing.
        return derivatives.unless_parameters_move(in_one_pass, term_by_term, self, *arrays)

    def _gaussians(self) -> list[tuple[ArrayLike, Array]] | None:
        first, second = self.first._gaussians(), self.second._gaussians()
        return first and second and first + second

    def _alpha(self, q: Array, p: Array) -> Array | None:
        a, b = self.first._alpha(q, p), self.second._alpha(q, p)
        return None if a is None or b is None else jnp.concatenate([a, b], axis=1)

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        a, b = jnp.split(alpha, [self.first._feature_count(x) or 0], axis=1)
        return self.first._velocity(a, x, pooled) + self.second._velocity(b, x, pooled)

    def _phi(self, x: Array) -> Array | None:
        a, b = self.first._phi(x), self.second._phi(x)
        return None if a is None or b is None else jnp.concatenate([a, b], axis=1)

    def _parts(self) -> tuple[AbstractKernel, ...]:
        return self.first._parts() + self.second._parts()


@final
class Multiple(AbstractKernel):
    """c·Γ for c ≥ 0, made by `c * kernel`. Its features are √c times the kernel's."""

    factor: Array
    kernel: AbstractKernel

    def __init__(self, factor: ArrayLike, kernel: AbstractKernel) -> None:
        self.factor = _checks.positive("A kernel's factor", factor, or_zero=True)
        self.kernel = kernel

    def evaluate(self, x: Array, y: Array) -> Array:
        return self.factor * self.kernel.evaluate(x, y)

    def _matrix(self, x: Array, y: Array) -> Array:
        return self.factor * self.kernel._matrix(x, y)

    def _apply(self, x: Array, y: Array, p: Array) -> Array:
        return self.factor * self.kernel._apply(x, y, p)

    def _gradient(self, q: Array, p: Array) -> tuple[Array, Array]:
        in_q, in_p = self.kernel._gradient(q, p)
        return self.factor * in_q, self.factor * in_p

    def _energy(self, q: Array, p: Array) -> Array:
        return self.factor * self.kernel._energy(q, p)

    def _pairing(self, x: Array, a: Array, y: Array, p: Array) -> Array:
        return self.factor * self.kernel._pairing(x, a, y, p)

    def _alpha(self, q: Array, p: Array) -> Array | None:
        alpha = self.kernel._alpha(q, p)
        return None if alpha is None else jnp.sqrt(self.factor) * alpha

    def _velocity(self, alpha: Array, x: Array, pooled: bool = False) -> Array:
        return self.kernel._velocity(jnp.sqrt(self.factor) * alpha, x, pooled)

    def _phi(self, x: Array) -> Array | None:
        phi = self.kernel._phi(x)
        return None if phi is None else jnp.sqrt(self.factor) * phi

    def _layer(self, alpha: Array, x: Array) -> tuple[Array, Array]:
        return self.kernel._layer(jnp.sqrt(self.factor) * alpha, x)

    def _gaussians(self) -> list[tuple[ArrayLike, Array]] | None:
        terms = self.kernel._gaussians()
        return terms and [(self.factor * weight, width) for weight, width in terms]

    def _parts(self) -> tuple[AbstractKernel, ...]:
        return self.kernel._parts()
