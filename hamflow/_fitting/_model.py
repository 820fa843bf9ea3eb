"""A fitted flow with its head."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from .._base import checks
from .._base.saved import saved_as
from .._base.types import PerPoint, Points
from .._data.shapes import PointsLike, as_points
from .._flows import AbstractFlow, AbstractKernelFlow, FeatureMap
from ..kernels import AbstractKernel, Warped
from ..losses import Head


@final
@saved_as("Model", "flow", "head")
class Model(eqx.Module):
    """The predictor f∘φ: a flow φ followed by a head f. Get it from `fit(...).model`.

    Attributes:
        flow: The flow φ, or None for a head alone.
        head: The head f, which maps the warped points to predictions.

    Examples:
        >>> x = np.linspace(-1, 1, 20)[:, None]
        >>> flow = hf.LayerFlow(hf.KernelHamiltonian(hf.kernels.Activation("tanh")), x)
        >>> loss = hf.losses.Ridge(x[:, 0] ** 2, hf.kernels.Gaussian(1.0), ridge=1e-6)
        >>> model = hf.fit(flow, loss, nu=0.1).model
        >>> print(model([[0.5]]).round(2))
        [0.25]
    """

    flow: AbstractFlow | None
    head: Head

    def __check_init__(self) -> None:
        if not (isinstance(self.flow, AbstractFlow | None) and isinstance(self.head, Head)):
            raise ValueError("Model needs a flow or None, and a head such as loss.head(points).")

    def __call__(self, points: PointsLike, *, key: PRNGKeyArray | None = None) -> Array:
        """Predict at an array of points, or at a single point. `key` is ignored."""
        (z,) = checks.real_arrays(points=as_points(points))
        if self.flow.is_one_point(z) if self.flow else z.shape == self.head.points.shape[1:]:
            return self(z[None])[0]
        return self.head(self._warp(z))

    @property
    def kernel(self) -> AbstractKernel:
        """The warped kernel K(φ(x), φ(y)), where K is the head's kernel.

        If the flow has no nugget, ridge regression with this kernel gives the model's predictions.
        """
        return self.head.kernel if self.flow is None else Warped(self.head.kernel, self.flow)

    def std(self, points: PointsLike) -> PerPoint:
        """The error bound σ(x) at each point, for which |f†(x) − model(x)| ≤ σ(x)‖f†‖.

        f† is the true function, and the norm is that of the warped kernel's space. The bound holds
        if the targets have no noise and the flow has no nugget.
        """
        blocks = jax.tree.leaves(
            self.flow, lambda x: isinstance(x, AbstractKernelFlow | FeatureMap)
        )
        flows = [block for block in blocks if isinstance(block, AbstractKernelFlow)]
        nuggets = [checks.concrete(flow.H.nugget) for flow in flows]
        if any(nugget is not None and nugget > 0 for nugget in nuggets):
            checks.warn(
                "The flow has a nugget, so the head was not fitted at φ(X), and σ bounds no error. "
                "For a bound, fit without that nugget, or fit the head again at φ(X)."
            )
        return self.head.std(self._warp(points))

    def worst_perturbation(self, points: PointsLike) -> tuple[Array, Array]:
        """For each point, the unit perturbation that changes the output most, and its gain.

        Returns:
            The first right singular vector of the model's Jacobian at each point, shaped like the
                points, and the largest singular value. The vector's sign is chosen to raise the
                output that changes most.
        """
        (z,) = checks.real_arrays(points=as_points(points))
        self(z)  # which raises, where the compiled code could only give NaN
        return _steepest(self, z) if len(z) else (z, jnp.zeros(0, z.dtype))

    def _warp(self, points: PointsLike) -> Points:
        if self.flow is None:
            return checks.real_arrays(points=as_points(points))[0]
        return self.flow(points)


@eqx.filter_jit
def _steepest(model: Model, z: Array) -> tuple[Array, Array]:
    values, pullback = jax.vjp(lambda z: model(z).reshape(len(z), -1), z)
    axes = jnp.eye(values.shape[1], dtype=values.dtype)
    rows = jax.lax.map(lambda axis: pullback(jnp.broadcast_to(axis, values.shape))[0], axes)
    u, sizes, vt = jnp.linalg.svd(jnp.swapaxes(rows.reshape(len(axes), len(z), -1), 0, 1), False)
    largest = jnp.take_along_axis(u[..., 0], jnp.abs(u[..., 0]).argmax(axis=1)[:, None], axis=1)
    return (jnp.sign(largest) * vt[:, 0]).reshape(z.shape), sizes[:, 0]
