"""A network that has kept its weights, and none of the points that it was fitted on."""

from typing import NoReturn, final

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from .. import kernels
from .._saved import saved_as
from .._shapes import PointsLike
from .._spelling import option
from .._types import Points
from ._base import AbstractFlow, AbstractKernelFlow
from ._chain import Chain
from ._feature_map import FeatureMap
from ._geodesic import GeodesicFlow
from ._weighted import AbstractWeightedFlow

_BY_WEIGHTS_ALONE = frozenset(
    ["jacobian_determinant", "weights_and_biases", "alpha", "alpha_at", "layers", "H"]
)
_REMEDY = "Use the original, or save that without compact=True."


@final
@saved_as("CompactFlow", "_network")
class CompactFlow(AbstractFlow):
    """What `load` gives for a flow that was saved with `compact=True`.

    It moves points as the flow did, and has those of the flow's members that need only its weights,
    such as `weights_and_biases`.
    """

    _network: AbstractFlow  # on one point, which stands in for all that it had

    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Where it has taken any points at time t."""
        if isinstance(self._network, AbstractKernelFlow):
            return self._network(points, t)
        self._require_end(t)
        return self._network(points)

    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """The points that it takes to these at time t."""
        if isinstance(self._network, AbstractKernelFlow):
            return self._network.inverse(points, t)
        self._require_end(t)
        return Chain([self._network]).inverse(points)

    @property
    def points(self) -> Points:
        """An array of no points, of the shape and the type that it takes."""
        return self._network.points[:0]

    def with_points(self, points: PointsLike) -> AbstractFlow:  # type: ignore[override]
        """The flow that was saved, without any nugget's slack, on these points."""
        return self._network.with_points(points)

    def __getattr__(self, name: str) -> object:
        if name in _BY_WEIGHTS_ALONE:
            return getattr(self._network, name)
        raise AttributeError(
            f"This flow is compact: it was saved without its points, and has no {name}. {_REMEDY}"
        )

    def _require_end(self, t: ArrayLike) -> None:
        if t != 1:
            kind = type(self._network).__name__
            raise ValueError(f"A {kind} is not one flow in time. Leave out {option('t')}.")

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            "This flow is compact: it was saved without its points, so it cannot be fitted or "
            f"start a chain. {_REMEDY}"
        )

    _parameters = _with_parameters = _run = _metric = _random_change = _need_for_points = _refuse


def without_points(flow: AbstractFlow) -> CompactFlow | None:
    """The same map by its weights alone, or None if it needs its points."""
    if isinstance(flow, CompactFlow):
        return flow
    if not isinstance(flow, Chain):
        return CompactFlow(_on_one_point(flow)) if _has_weights(flow) else None
    if not all(map(_has_weights, flow.blocks)):
        return None
    return CompactFlow(flow._with_blocks([_on_one_point(block) for block in flow._connected()]))


def _has_weights(flow: AbstractFlow) -> bool:
    if isinstance(flow, GeodesicFlow):  # a continuous one finds its field by moving its points
        has_features = kernels.feature_space(flow.H.kernel) is not None
        return has_features and flow.layers is not None and flow.alignment is None
    return isinstance(flow, FeatureMap | AbstractWeightedFlow) and flow.alpha is not None


def _on_one_point(flow: AbstractFlow) -> AbstractFlow:
    network = flow.to_weights() if isinstance(flow, GeodesicFlow) else flow
    if not len(network.points):
        return network
    # The far corner of the points' box lies in any box that holds them, and gives a kernel the
    # length that they did, by which adaptive steps are chosen.
    x = np.asarray(network.points)
    corner = np.take_along_axis(x, np.abs(x).argmax(axis=0)[None], axis=0)
    return network._with_fields(points=corner, coefficients=None, momenta=None)
