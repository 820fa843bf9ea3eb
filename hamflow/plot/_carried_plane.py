"""What a flow does to its points and to the plane around them, measured for drawing."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from .._fitting import Model
from .._flows import AbstractFlow, ControlledFlow, GeodesicFlow, LayerFlow, has_control_points
from ..losses import Head
from ._axes import Corner, Polylines, bounds_of

TIMES = np.linspace(0, 1, 33)
"""Those at which a continuous flow is measured."""

_NODES = 121  # along each side of the mesh
_BETWEEN = 6  # cells of the mesh from one line of the grid to the next

Mesh = Float[np.ndarray, "rows columns 2"]
_Flow = GeodesicFlow | LayerFlow | ControlledFlow


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CarriedPlane:
    """One flow's motion.

    Attributes:
        layers: Their number, or None for a continuous flow.
        t: The times of the positions.
        q: The flow's points.
        mesh: The nodes of a fine square mesh around them.
        powers: ‖v‖² of each layer, or at each time.
        energy: Their mean, E.
        folds: Whether the flow has any.
        head: That of the model, if the flow came in one.
    """

    layers: int | None
    t: Float[np.ndarray, " times"]
    q: Float[np.ndarray, "times n 2"]
    mesh: Float[np.ndarray, "times rows columns 2"]
    powers: Float[np.ndarray, " steps"]
    energy: float
    folds: bool
    head: Head | None

    def tracks_until(self, t: float) -> Polylines:
        """The way of each point so far."""
        return np.concatenate([self.q[self.t < t], self._at(self.q, t)[None]]).transpose(1, 0, 2)

    def mesh_at(self, t: float) -> Mesh:
        return self._at(self.mesh, t)

    def scores(self, mesh: Mesh) -> Float[np.ndarray, "rows columns outputs"]:
        """The head's values at the nodes."""
        assert self.head is not None
        values = self.head(mesh.reshape(-1, 2).astype(self.head.points.dtype))
        return np.asarray(values).reshape(*mesh.shape[:2], -1)

    def _at(self, series: np.ndarray, t: float) -> np.ndarray:
        """A layer moves each point along a straight line, so for layers this is exact."""
        k = min(int(np.searchsorted(self.t, t, side="right")), len(self.t) - 1)
        share = (t - self.t[k - 1]) / (self.t[k] - self.t[k - 1])
        return (1 - share) * series[k - 1] + share * series[k]


def square_mesh(low: Corner, high: Corner) -> Mesh:
    return np.stack(np.meshgrid(*np.linspace(low, high, _NODES).T), axis=-1)


def grid_of(mesh: Mesh) -> Polylines:
    """Some of its rows and columns."""
    return np.concatenate([mesh[::_BETWEEN], mesh.transpose(1, 0, 2)[::_BETWEEN]])


def reversed_cells(mesh: Mesh) -> Float[np.ndarray, "cells 4 2"]:
    """The corners of the cells that have been turned over, where det Dφ ≤ 0."""
    corners = np.stack([mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]], axis=2)
    diagonals = corners[:, :, 2:] - corners[:, :, :2]
    return corners[np.linalg.det(diagonals) <= 0]


def carry_plane(flows: Sequence[AbstractFlow | Model]) -> list[CarriedPlane]:
    """Shoot each flow, or each model's. They must all start from the same points in the plane."""
    if not isinstance(flows, Sequence) or not flows:
        raise ValueError("flows must be a list of one or more flows or models, such as [flow].")
    checked = [_flow_of(item) for item in flows]
    points = np.asarray(checked[0].points)
    for k, flow in enumerate(checked):
        if flow.points.shape != points.shape or not np.allclose(flow.points, points):
            raise ValueError(
                f"flows[{k}] starts from other points than flows[0]. Draw it in a call of its own."
            )
    mesh = square_mesh(*bounds_of(points))
    return [
        _carry(flow, mesh, item.head if isinstance(item, Model) else None)
        for flow, item in zip(checked, flows, strict=True)
    ]


def _flow_of(item: AbstractFlow | Model) -> _Flow:
    flow = item.flow if isinstance(item, Model) else item
    if not isinstance(flow, _Flow):
        raise ValueError(
            f"A {type(flow).__name__} cannot be followed in time. Give a LayerFlow, a "
            "ControlledFlow, a GeodesicFlow or a Model of one: of a fit, its .flow or its .model."
        )
    if flow.points.shape[1:] != (2,):
        raise ValueError(
            f"This picture needs points in the plane, not of the shape {flow.points.shape}. "
            "Draw others with hf.plot.path(flow.shoot())."
        )
    if not len(flow.points):
        raise ValueError("This flow has no points to draw. Make it again, with its inputs.")
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        raise ValueError("An alignment is no part of the motion. Make the flow without one.")
    return flow


def _carry(flow: _Flow, mesh: Mesh, head: Head | None) -> CarriedPlane:
    count, layers = len(flow.points), None if isinstance(flow, ControlledFlow) else flow.layers
    carry = np.concatenate([flow.points, mesh.reshape(-1, 2)]).astype(flow.points.dtype)
    if isinstance(flow, LayerFlow) or layers is not None:
        path = flow.shoot(carry=carry)
    else:
        path = flow.shoot(carry=carry, save=TIMES if flow.steps is None else "steps")
    carried = np.asarray(path.carried)
    # A nugget moves a flow's own points otherwise than those that it carries.
    are_carried = isinstance(flow, GeodesicFlow) and has_control_points(flow)
    return CarriedPlane(
        layers=layers,
        t=np.asarray(path.t, float),
        q=carried[:, :count] if are_carried else np.asarray(path.q),
        mesh=carried[:, count:].reshape(-1, *mesh.shape),
        powers=2 * np.asarray(path.hamiltonian, float),
        energy=float(flow.energy),
        folds=bool(flow.has_folds()),
        head=head,
    )
