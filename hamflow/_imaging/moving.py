"""Ask a flow about any number of points, in its own precision and in bounded memory."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import jax
import numpy as np
from jaxtyping import Array, Float

from .._base.spelling import option
from .._data.grids import Points, transformed
from .._flows import AbstractFlow, Chain, CompactFlow, ControlledFlow, GeodesicFlow, LayerFlow
from .._integration import ShotOptions

AtPoints = Callable[[Points], Float[np.ndarray, "n ..."]]

_CHUNK = 2**19  # points in one shot, which bounds the memory
_CHECKING: ShotOptions = {"solver": "tsit5", "rtol": 1e-6}


def moved(flow: AbstractFlow, points: Points, t: float, inverse: bool) -> Float[Array, "n d"]:
    """Where φ, or with `inverse` φ⁻¹, takes the points at time t."""
    if isinstance(flow, GeodesicFlow | ControlledFlow | LayerFlow | CompactFlow):
        return flow.inverse(points, t) if inverse else flow(points, t)
    if t != 1:
        raise ValueError(
            f"A {type(flow).__name__} is not one flow in time. Leave out {option('t')}."
        )
    if not inverse:
        return flow(points)
    if isinstance(flow, Chain):
        return flow.inverse(points)
    raise ValueError(
        f"A {type(flow).__name__} has no inverse. Move points forward, or images with "
        f"{option('inverse', True)}."
    )


def displacements(flow: AbstractFlow, t: float, inverse: bool) -> AtPoints:
    """The function x ↦ φ(x) − x at time t, or with `inverse` x ↦ φ⁻¹(x) − x."""
    return _in_chunks(lambda x: np.asarray(moved(flow, x, t, inverse), float) - x, flow, _CHUNK)


def determinants(flow: GeodesicFlow) -> AtPoints:
    """The function x ↦ det Dφ(x)."""
    chunk = _CHUNK // 4  # each point carries its tangents
    return _in_chunks(lambda x: np.asarray(flow.jacobian_determinant(x), float), flow, chunk)


def checking_displacements(flow: GeodesicFlow, t: float, inverse: bool) -> AtPoints:
    """`displacements` to the digits that a check needs, which take a quarter of the work."""
    if not _has_digits_to_spare(flow):
        return displacements(flow, t, inverse)
    return _by_shots(flow, t, inverse, _CHECKING)


def checking_determinants(flow: GeodesicFlow, width: float) -> AtPoints:
    """`determinants` to the digits that a check needs, by central differences."""
    if not _has_digits_to_spare(flow):
        return determinants(flow)
    along, step = _by_shots(flow, 1.0, False, _CHECKING), 1e-4 * width

    def at(points: Points) -> Float[np.ndarray, " n"]:
        axes = np.eye(points.shape[1])
        around = points[:, None, None] + step * np.stack([axes, -axes])
        found = along(around.reshape(-1, len(axes))).reshape(around.shape)
        return np.linalg.det(axes + (found[:, 0] - found[:, 1]) / (2 * step))

    return at


def drafted_displacements(flow: GeodesicFlow, t: float, inverse: bool, steps: int) -> AtPoints:
    """An approximation of `displacements`, from a shot in a few equal steps."""
    return _by_shots(flow, t, inverse, {"steps": steps})


def drafted_determinants(flow: GeodesicFlow, steps: int) -> AtPoints:
    """An approximation of `determinants`, from a shot in a few equal steps."""
    q, p = flow.control_points, flow.momenta
    with precision_of(flow):
        return determinants(
            GeodesicFlow(flow.H, q, momenta=p, steps=steps, alignment=flow.alignment)
        )


def _has_digits_to_spare(flow: GeodesicFlow) -> bool:
    return flow.steps is None and flow.points.dtype == np.float64


def _by_shots(flow: GeodesicFlow, t: float, inverse: bool, options: ShotOptions) -> AtPoints:
    """`displacements` along the geodesic, with these options. The inverse shoots backwards."""
    alignment, options = alignment_of(flow), {**options, "t1": t, "save": "end"}
    with precision_of(flow):
        bare = GeodesicFlow(flow.H, flow.control_points, momenta=flow.momenta)
        if inverse:
            there = bare.shoot(**options)
            bare = GeodesicFlow(flow.H, there.q[-1], momenta=-there.p[-1])

    def carried(x: Points) -> Points:
        carrying: ShotOptions = {**options, "carry": x}
        return np.asarray(bare.shoot(**carrying).carried, float)[-1] - x

    along = _in_chunks(carried, flow, _CHUNK)

    def at(points: Points) -> Points:
        if not inverse:
            return transformed(points + along(points), alignment) - points
        start = transformed(points, np.linalg.inv(alignment))
        return start + along(start) - points

    return at


def alignment_of(flow: AbstractFlow) -> Float[np.ndarray, "d+1 d+1"]:
    """The affine matrix with which a flow ends, which is the identity if it has none."""
    if isinstance(flow, GeodesicFlow) and flow.alignment is not None:
        return np.asarray(flow.alignment, float)
    return np.eye(flow.points.shape[1] + 1)


def precision_of(flow: AbstractFlow) -> AbstractContextManager[None]:
    """A block in which JAX can call the flow, however it is set outside."""
    return jax.enable_x64(True) if flow.points.dtype == np.float64 else nullcontext()


def _in_chunks(function: AtPoints, flow: AbstractFlow, most: int) -> AtPoints:
    def at(points: Points) -> Float[np.ndarray, "n ..."]:
        count = -(-len(points) // most)
        size = -(-len(points) // count)
        # The last chunk is filled up, so that all share one compilation.
        filled = np.resize(points.astype(flow.points.dtype), (count, size, points.shape[1]))
        with precision_of(flow):
            return np.concatenate([function(chunk) for chunk in filled])[: len(points)]

    return at
