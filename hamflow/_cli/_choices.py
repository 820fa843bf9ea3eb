"""What `register` chooses where the user does not: the loss, the widths, ν and control points.

Every choice is made from lengths in the data, so it follows a change of units and ignores the
origin.
"""

import argparse
import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
import scipy  # which loads `ndimage` when that is first used
import scipy.spatial
from jax import Array
from jax.typing import ArrayLike

from .. import io, kernels, losses
from .._flows._align import radius
from . import _inputs, _runtime, _summing
from ._inputs import Item

_WIDTH = 0.4  # of the source's radius
_COARSE_WIDTH = 2.0  # of the radius or of the longest way to go, whichever is greater
_LOSS_WIDTH = 0.5  # of the width
# ν against the loss's stiffness: about the share of a difference that is left. Less than this lets
# curves, clouds and images wander among many nearly equal minima.
_SOFTNESS = {"landmarks": 0.003, "surfaces": 0.005, "others": 0.02}
_MOST_CONTROL_POINTS = 2000
_SAMPLE = 1000

Mesh = tuple[ArrayLike, ArrayLike | None]
"""Points, and any cells."""


@dataclasses.dataclass(frozen=True)
class Choices:
    loss: str
    width: float
    coarse_width: float | None
    loss_width: float | None
    control_points: np.ndarray | None
    control_spacing: float | None  # if they are the source's points, thinned
    blurs: tuple[float, ...]  # coarser scales, at which a short fit goes first
    flow_sums: _summing.Plan
    loss_sums: _summing.Plan


def choose_loss(args: argparse.Namespace, source: Item, targets: list[Item]) -> str:
    meshes = source.cells is not None and any(target.cells is not None for target in targets)
    natural = "image" if isinstance(source, io.Image) else "varifold" if meshes else "landmarks"
    loss = args.loss or natural
    if args.loss_width is not None and loss in ("landmarks", "image"):
        raise ValueError(f"The {loss} loss has no width. Leave out --loss-width, or give --loss.")
    if args.align != "none" and loss == "image":
        raise ValueError("Images cannot be aligned. Leave out --align.")
    check_item(source, source, loss, "The source")
    return loss


def check_item(item: Item, source: Item, loss: str, name: str) -> None:
    """Refuse what this loss cannot match with the source."""
    if isinstance(item, io.Image) != (loss == "image"):
        raise ValueError(
            f"{name} is {'not ' * (loss == 'image')}an image, but the loss is '{loss}'. Give two "
            "images or two shapes; --loss and, for a .npy file, --kind say which."
        )
    _inputs.require_dimension(item, source.points.shape[1], name, "the source")
    if isinstance(item, io.Image) and np.ptp(item.values) == 0:
        raise ValueError(f"{name} has one grey level throughout, so nothing in it can be matched.")
    if not _inputs.present(item).any():
        raise ValueError(f"{name} has only missing points.")
    if loss == "landmarks" and len(item.points) != len(source.points):
        meshes = item.cells is not None and source.cells is not None
        raise ValueError(
            f"{name} has {len(item.points)} landmarks and the source has {len(source.points)}. "
            f"For points that do not correspond, give --loss {'varifold' if meshes else 'cloud'}."
        )
    if loss == "landmarks" and not (_inputs.present(item) & _inputs.present(source)).any():
        raise ValueError(f"{name} has no landmark that the source has too.")
    if loss in ("varifold", "current"):
        if item.cells is None or source.cells is None:
            raise ValueError(
                f"{name} has no segments or triangles, which a {loss} needs. "
                "Give --loss landmarks or --loss cloud."
            )
        if item.cells.shape[1] != source.cells.shape[1]:
            raise ValueError(
                f"Of {name} and the source, one is a curve and one a surface. Give --loss cloud."
            )
        if not _inputs.present(item).all():
            raise ValueError(
                f"{name} has missing points, which a {loss} cannot. Give --loss cloud."
            )


def make_loss(
    kind: str, source: Item, target: Item, width: float | None, dtype: str, tol: float | None
) -> Any:
    """The loss of the source's points that are present. For images, `width` blurs them."""
    if isinstance(source, io.Image) and isinstance(target, io.Image):
        pair = (scipy.ndimage.gaussian_filter(i.values, width or 0) for i in (source, target))
        return losses.Image(*(values.astype(dtype) for values in pair))
    y = target.points.astype(dtype)
    if width is None:
        return losses.Landmarks(y[_inputs.present(source)])
    moving = source.points.astype(dtype), source.cells
    return _measure_loss(kind, moving, (y, target.cells), kernels.Gaussian(width, tol))


def _measure_loss(
    kind: str, source: Mesh, target: Mesh, kernel: kernels.Gaussian
) -> losses.AbstractLoss:
    if kind == "cloud":
        return losses.PointCloud(target[0], kernel=kernel)
    measure = losses.Varifold if kind == "varifold" else losses.Current
    return measure(source, target, kernel=kernel)


def choose(
    args: argparse.Namespace, loss: str, source: Item, targets: list[Item], dtype: str
) -> Choices:
    """One set of choices for all targets, so that their distances and momenta compare."""
    x = source.points[_inputs.present(source)]
    travel = max(_travel(loss, source, target) for target in targets)
    size = radius(x) or travel or 1.0
    width, coarse = args.width or _WIDTH * size, args.coarse_width
    if args.width is None and coarse is None and travel > width:
        # A narrow kernel moves a whole shape only by crushing it on the way.
        coarse = _COARSE_WIDTH * max(size, travel)
    loss_width = args.loss_width
    blurs: tuple[float, ...] = ()
    if loss == "image":
        blurs = tuple(blur for blur in (width / 2, width / 6) if blur > 1)
    elif loss != "landmarks" and loss_width is None:
        loss_width = max(
            _LOSS_WIDTH * min(width, _WIDTH * size), *map(spacing_of, [source, *targets])
        )
        doublings = int(np.log2(max(travel / loss_width, 1)) + 1)
        blurs = tuple(loss_width * 2.0**k for k in range(doublings, 0, -1))
    spacing = _control_spacing(args, source, x, width)
    control_points = _given_control_points(args, x) if spacing is None else _thinned(x, spacing)
    _summing.check_option(args, x.shape[1], args.kernel == "gaussian" or loss_width is not None)
    flow_sums = _flow_sums(args, x, control_points, width, dtype)
    loss_sums = _summing.NO_SUMS
    if loss_width is not None:  # one choice serves all blurs, which then share their compilation
        work = _loss_work(loss, source, targets, dtype)
        tol = work.tolerance(loss_width, args.kernel_tol)
        loss_sums = work.plan(kernels.Gaussian(loss_width, tol))
    return Choices(
        loss, width, coarse, loss_width, control_points, spacing, blurs, flow_sums, loss_sums
    )


def _flow_sums(
    args: argparse.Namespace, x: np.ndarray, control: np.ndarray | None, width: float, dtype: str
) -> _summing.Plan:
    q, carried = (x, None) if control is None else (control, x)
    work = _summing.Work.of_flow(q, carried, dtype)
    tol = work.tolerance(width, args.kernel_tol) if args.kernel == "gaussian" else None
    return work.plan(_runtime.hamiltonian(args, width, tol=tol).kernel)


def _loss_work(loss: str, source: Item, targets: list[Item], dtype: str) -> _summing.Work:
    def terms(item: Item) -> int:
        return len(item.points if loss == "cloud" or item.cells is None else item.cells)

    shapes, dim = (source, max(targets, key=terms)), source.points.shape[1]
    features = {"cloud": 1, "current": dim, "varifold": dim * (dim + 1) // 2}[loss]
    points = np.concatenate([shape.points[_inputs.present(shape)] for shape in shapes])
    return _summing.Work.of_loss(sum(map(terms, shapes)), features, points, dtype)


def default_nu(
    loss: str,
    source: Item,
    width: float,
    loss_width: float | None,
    dtype: str,
    tol: float | None,
) -> float:
    """A fixed fraction of what the loss charges for a bump in the source of energy 1.

    The whole source moved by δ costs stiffness·δ². A bump of the kernel's width moves a share.
    """
    x = source.points[_inputs.present(source)]
    sample = x[np.random.default_rng(0).permutation(len(x))[:_SAMPLE]]
    share = np.mean(np.exp(-scipy.spatial.distance.cdist(sample, sample, "sqeuclidean") / width**2))
    if loss == "landmarks":
        return float(_SOFTNESS[loss] * share * len(x))
    delta = (loss_width or 1.0) / 4
    shifted = (x + delta * np.eye(x.shape[1])[:3, None]).astype(dtype)
    if loss_width is None or isinstance(source, io.Image):
        costs: ArrayLike = np.array(
            [*map(make_loss(loss, source, source, loss_width, dtype, tol), shifted)]
        )
    else:
        costs = _costs(
            loss, x.astype(dtype), source.cells, kernels.Gaussian(loss_width, tol), shifted
        )
    surface = loss != "cloud" and source.cells is not None and source.cells.shape[1] == 3
    softness = _SOFTNESS["surfaces" if surface else "others"]
    return float(softness * share * np.mean(np.asarray(costs)) / delta**2)


@eqx.filter_jit
def _costs(
    kind: str, x: ArrayLike, cells: ArrayLike | None, kernel: kernels.Gaussian, shifted: ArrayLike
) -> Array:
    """The loss between a shape and each copy of it, in one compilation."""
    return jax.lax.map(_measure_loss(kind, (x, cells), (x, cells), kernel), shifted)


def _travel(loss: str, source: Item, target: Item) -> float:
    """About how far the points must go. Overlapping shapes can have further than their gap."""
    if loss == "image":
        return 0.0
    x, y = (item.points[_inputs.present(item)].mean(axis=0) for item in (source, target))
    shift = 0.0 if loss == "landmarks" else float(np.linalg.norm(x - y))
    return max(shift, gap_between(loss, source, target))


def gap_between(loss: str, source: Item, target: Item) -> float:
    """The RMS distance between landmarks, or else to the nearest point of the other shape."""
    if loss == "landmarks":
        return float(np.sqrt(np.nanmean(np.sum((source.points - target.points) ** 2, axis=1))))
    x, y = (item.points[_inputs.present(item)] for item in (source, target))
    gaps = [scipy.spatial.KDTree(a).query(b)[0] for a, b in [(x, y), (y, x)]]
    return max(float(np.sqrt(np.mean(gap**2))) for gap in gaps)


def spacing_of(shape: Item) -> float:
    """The size of a cell, or the gap between points. A narrower loss would see only those."""
    if shape.cells is not None:
        edges = shape.points[shape.cells[:, 1]] - shape.points[shape.cells[:, 0]]
        return float(np.median(np.linalg.norm(edges, axis=1)))
    x = shape.points[_inputs.present(shape)]
    return float(np.median(scipy.spatial.KDTree(x).query(x, 2)[0][:, 1])) if len(x) > 1 else 0.0


def _given_control_points(args: argparse.Namespace, x: np.ndarray) -> np.ndarray | None:
    if args.control_points is None:
        return None
    given = _inputs.read_points(args.control_points, args)
    _inputs.require_complete(given, args.control_points)
    _inputs.require_dimension(given, x.shape[1], args.control_points, "the source")
    return given.points


def _control_spacing(
    args: argparse.Namespace, source: Item, x: np.ndarray, width: float
) -> float | None:
    if args.control_points is not None or args.control_spacing is not None:
        return args.control_spacing
    if isinstance(source, io.Image):
        return 0.7 * width
    return None if len(x) <= _MOST_CONTROL_POINTS or args.kernel_tol else width / 3


def _thinned(x: np.ndarray, spacing: float) -> np.ndarray:
    """The mean of the points in each cube of this side."""
    _, cube, counts = np.unique(
        np.floor((x - x.min(axis=0)) / spacing), axis=0, return_inverse=True, return_counts=True
    )
    return np.stack([np.bincount(cube.ravel(), column) / counts for column in x.T], axis=1)
