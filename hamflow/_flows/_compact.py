"""A network that has kept its weights, and none of the points that it was fitted on."""

from typing import NoReturn, final

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from .. import kernels
from .._base.saved import saved_as
from .._base.spelling import option
from .._base.types import Points
from .._data.shapes import PointsLike
from ._base import AbstractFlow, AbstractKernelFlow
from ._chain import Chain
from ._feature_map import FeatureMap
from ._geodesic import GeodesicFlow
from ._weighted import AbstractWeightedFlow

_BY_WEIGHTS_ALONE = frozenset(
    ["jacobian_determinant", "weights_and_biases", "alpha", "alpha_at", "layers", "H"]
)
_REMEDY = "Use the original, or save that with keep_rows=True and without compact=True."


@final
@saved_as("CompactFlow", "_network")
class CompactFlow(AbstractFlow):
    """A flow that was saved without the points that it was fitted on, as `load` returns it.

    It moves points as the original flow did. It also has the members of that flow which need only
    the weights, such as `weights_and_biases`.
    """

    _network: AbstractFlow  # which has one made-up point in the place of its own

    def __call__(
        self, points: PointsLike, t: ArrayLike = 1.0, *, key: PRNGKeyArray | None = None
    ) -> Points:
        """Move an array of points, or a single point, from time 0 to time t."""
        if isinstance(self._network, AbstractKernelFlow):
            return self._network(points, t)
        self._require_end(t)
        return self._network(points)

    def inverse(self, points: PointsLike, t: ArrayLike = 1.0) -> Points:
        """Find the points that the flow takes to the given points by time t."""
        if isinstance(self._network, AbstractKernelFlow):
            return self._network.inverse(points, t)
        self._require_end(t)
        return Chain([self._network]).inverse(points)

    @property
    def points(self) -> Points:
        """An empty array, with the shape of a point and the type that the flow takes."""
        return self._network.points[:0]

    def with_points(self, points: PointsLike) -> AbstractFlow:  # type: ignore[override]
        """Return the flow that was saved, with these points and without any nugget's slack."""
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

    parameters = with_parameters = run = metric = random_change = _reason_for_points = _refuse


def compacted(flow: AbstractFlow) -> CompactFlow | None:
    """The same map by its weights alone, or None if it needs its points."""
    if isinstance(flow, CompactFlow):  # files of format 3 made their one point from the data
        return compacted(flow._network)
    if not isinstance(flow, Chain):
        return CompactFlow(_on_one_point(flow)) if _has_weights(flow) else None
    if not all(map(_has_weights, flow.blocks)):
        return None
    return CompactFlow(flow._with_blocks([_on_one_point(block) for block in flow._connected()]))


def as_weights(flow: AbstractFlow) -> AbstractFlow | None:
    """As `compacted`, but a network keeps its class if it can, as though made with `dim`."""
    if isinstance(flow, Chain) and not any(len(block.points) for block in flow.blocks):
        return flow
    if isinstance(flow, AbstractWeightedFlow) and flow._reason_for_points() is None:
        parts = jax.tree.leaves(flow.H.kernel, lambda part: isinstance(part, kernels.Linear))
        takes_length_from_points = any(isinstance(part, kernels.Linear) for part in parts)
        if not (len(flow.points) and takes_length_from_points):
            return flow.without_points()
    return compacted(flow)


def _has_weights(flow: AbstractFlow) -> bool:
    if isinstance(flow, GeodesicFlow):  # a continuous geodesic needs its points for its field
        has_features = kernels.feature_space(flow.H.kernel) is not None
        return has_features and flow.layers is not None and flow.alignment is None
    return isinstance(flow, FeatureMap | AbstractWeightedFlow) and flow.alpha is not None


def _on_one_point(flow: AbstractFlow) -> AbstractFlow:
    network = flow.to_weights() if isinstance(flow, GeodesicFlow) else flow
    if not len(network.points):
        return network
    return network._with_fields(points=_stand_in(network), coefficients=None, momenta=None)


def _stand_in(flow: AbstractFlow) -> np.ndarray:
    """Make up a point to replace the flow's own points, which reveals no value of theirs."""
    x = np.asarray(flow.points)
    if kernels.domains(flow):  # the mean lies in any box that holds the points
        return x.mean(axis=0, keepdims=True)
    # A linear kernel takes its length, by which adaptive steps are chosen, from the points' size.
    return np.full_like(x[:1], 2 ** np.round(np.log2(np.abs(x).max() or 1)))
