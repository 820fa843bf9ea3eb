"""Choose what the options leave open: widths, stages, control points and the way to sum.

Every choice is made from lengths in the data, so it follows a change of units and ignores the
origin.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import kernels
from .._base import checks
from .._base.errors import some
from .._base.spelling import option
from .._data.grids import Grid
from .._data.objects import Objects
from .._data.reconcile import Reconciled, reconcile
from .._data.shapes import Shape
from .._data.specimens import Item, parts_of, present, require_complete, require_dimension
from .._flows import radius
from .._imaging.pyramid import grid_around
from .named_kernels import check_digits, check_range, named_kernel
from .nodes import as_given, leaves_of
from .options import Options
from .summing import Points, Sums, Work, check_kernel_tol, tolerances
from .targets import Target
from .terms import DataTerm, ObjectsTerm, ScanTerm, lead_scan
from .units import Units

STAGE_EVALUATIONS = 20
"""The most that the short fit of one coarse stage takes."""

_WIDTH = 0.4  # of the source's radius
_COARSE_WIDTH = 2.0  # of the radius or of the longest way to go, whichever is greater
_REGIONAL_WIDTH = 4.0  # widths, of the Gaussian that moves whole regions of an image
_IMAGE_KERNEL_TOL = 1e-3  # which halves the time of a volume, against 1e-4
_LOSS_WIDTH = 0.5  # of the width
_PIXEL_SPACING = 0.7  # widths between an image's control points
_MOST_CONTROL_POINTS = 2000  # beyond which they are thinned
_BRIEF = 30_000  # points, over all targets
_SECOND_ORDER = 400  # coordinates, each of which costs a Gauss–Newton step one tangent solve


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """One set of choices for all targets, so that their distances and momenta compare.

    ν is chosen later, since that takes a compiled loss. So do the weights of several objects, but
    nothing else here compiles.
    """

    options: Options
    term: DataTerm
    targets: Sequence[Item]
    """In the source's frame."""
    width: float
    coarse_width: float | None
    loss_width: float | None
    coarse_stages: Sequence[float]
    control_points: Points | None
    """None puts a momentum on each of the source's points."""
    control_spacing: float | None
    """If the control points are the source's points, thinned."""
    control_grid: Grid | None
    """If the momenta sit on one, as an image's do."""
    flow_sums: Sums
    loss_sums: Sums
    affords_second_order: bool
    """Whether Levenberg–Marquardt starts again where L-BFGS has not converged."""
    prepared: Sequence[Target]
    """The targets, with their names and notes."""
    control_notes: Sequence[str]
    """As a target's notes, for control points that came from a file."""
    weight_notes: Sequence[str]
    """Likewise, for weights that were given."""

    def notes_on(self, targets: Sequence[Target]) -> list[str]:
        """Each note of these targets and of the options once, after all that it is about."""
        about = collections.defaultdict(list)
        for target in targets:
            for note in target.notes:
                about[note].append(target.label)
        for note in self.control_notes:
            about[note].append(option("control_points"))
        for note in self.weight_notes:
            about[note].append(option("weights"))
        return [f"{some(names)}: {note}" for note, names in about.items()]

    @property
    def is_brief(self) -> bool:
        """Whether XLA's own code will run for less time than it would take to optimise it."""
        return (
            all(way.is_native for way in [*self.flow_sums.ways, *self.loss_sums.ways])
            and not self.term.takes_images
            and lead_scan(self.term) is None
            and self.options.optimizer in (None, "lbfgs")
            and len(self.term.points) * len(self.targets) <= _BRIEF
        )


def make_plan(term: DataTerm, targets: Sequence[Target], options: Options) -> Plan:
    """The plan for registering the term's source to these targets."""
    # The reader has already warned of a mesh's NaN vertices, which are no landmarks.
    marks = [
        part for k, part in parts_of(term.source).items() if part.cells is None or term.matches(k)
    ]
    if missing := sum(int(np.sum(~present(part))) for part in marks):
        checks.warn(f"{missing} of the source's landmarks are missing, and are not matched")
    items = [target.aligned for target in targets]
    travel = max(map(term.travel, items))
    size = radius(term.points) or travel or 1.0
    width, coarse_width = options.width or _WIDTH * size, options.coarse_width
    scan = lead_scan(term)
    if scan is not None:
        width, coarse_width = scan.width, coarse_width or _REGIONAL_WIDTH * scan.width
    elif options.width is None and coarse_width is None and travel > width:
        # A narrow kernel moves a whole shape only by crushing it on the way.
        coarse_width = _COARSE_WIDTH * max(size, travel)
    loss_width = _loss_width(term, items, min(width, _WIDTH * size), options.loss_width_of(""))
    if isinstance(term, ObjectsTerm):
        term = _with_widths(term, items, width, options)
    control_points: Points | None
    control_notes: Sequence[str] = ()
    control_grid, control_spacing = None, options.control_spacing
    if options.control_points is not None:
        given = _given_control_points(options.control_points, term)
        control_points, control_notes = given.shape.points, given.notes
    elif scan is not None:
        control_grid = _control_grid(term, scan, control_spacing)
        is_on_nodes = term is scan and control_spacing is None
        control_points = None if is_on_nodes else control_grid.points()
    else:
        control_points, control_spacing = _chosen_control_points(term, width, options)
    flow_sums, loss_sums = _sums(term, items, control_points, width, loss_width, options)
    if options.float32:
        check_digits(term.points, width)
        check_range(width)
    weight_notes: Sequence[str] = ()
    if isinstance(term, ObjectsTerm):
        term, weight_notes = _with_weights(term, loss_sums.tol, options)
    return Plan(
        options=options,
        term=term,
        targets=items,
        width=width,
        coarse_width=coarse_width,
        loss_width=loss_width,
        coarse_stages=_stages(term, width, loss_width, travel, options),
        control_points=control_points,
        control_spacing=control_spacing,
        control_grid=control_grid,
        flow_sums=flow_sums,
        loss_sums=loss_sums,
        affords_second_order=_affords_second_order(term, control_points, options),
        prepared=targets,
        control_notes=control_notes,
        weight_notes=weight_notes,
    )


def _loss_width(
    term: DataTerm, targets: Sequence[Item], detail: float, given: float | None
) -> float | None:
    """`detail` is the kernel's width, unless that is wide for this source."""
    if not term.has_width:
        return None
    if isinstance(term, ScanTerm):
        return term.loss_width
    return given or max(_LOSS_WIDTH * detail, *map(term.resolution, [term.source, *targets]))


def _with_widths(
    term: ObjectsTerm, targets: Sequence[Item], width: float, options: Options
) -> ObjectsTerm:
    widths = {}
    for key, part in term.parts.items():
        shapes = [leaves_of(target)[key] for target in targets]
        detail = min(width, _WIDTH * radius(part.points) or width)
        if own := _loss_width(part, shapes, detail, options.loss_width_of(key)):
            widths[key] = own
    return dataclasses.replace(term, kernel_width=width, loss_widths=widths)


def _with_weights(
    term: ObjectsTerm, tol: float | None, options: Options
) -> tuple[ObjectsTerm, list[str]]:
    """Also a note of each given weight that is far from the default, since weights have units."""
    units, given = Units.of(term), options.weights or {}
    reduced = units.reduced_term(term)
    chosen = {
        key: reduced.balancing_weight(key, tol, options.dtype) / term.unit_of(key, units.length)
        for key in term.parts
    }
    weights = chosen | dict(given)
    if not any(weights.values()):
        raise ValueError(f"All {option('weights')} are 0, so nothing is to match. Raise one.")
    notes = [
        f"{key} has {weight:g}, where {chosen[key]:.3g} would have been chosen."
        for key, weight in given.items()
        if weight and not 0.5 < weight / chosen[key] < 2
    ]
    return dataclasses.replace(term, weights=weights), notes


def _affords_second_order(term: DataTerm, control_points: Points | None, options: Options) -> bool:
    """Not for a user who has named an optimiser, or a number of evaluations."""
    size = max(term.points.size, 0 if control_points is None else control_points.size)
    return (
        options.optimizer is None
        and options.max_evaluations is None
        and term.is_matched
        and size <= _SECOND_ORDER
    )


def _stages(
    term: DataTerm, width: float, loss_width: float | None, travel: float, options: Options
) -> Sequence[float]:
    if (stages := options.coarse_stages) is not None:
        if options.budget <= STAGE_EVALUATIONS * len(stages):
            raise ValueError(
                f"The coarse stages may take {STAGE_EVALUATIONS * len(stages)} evaluations, and "
                f"leave none for the fit. Raise {option('max_evaluations')}, or give fewer "
                f"{option('coarse_stages')}."
            )
        return stages
    if options.loss_width is not None and lead_scan(term) is None:  # one loss was asked for
        return []
    stages = term.default_stages(width, loss_width, travel)
    is_affordable = STAGE_EVALUATIONS * len(stages) <= options.budget / 2
    return stages if is_affordable else []


def _given_control_points(given: Shape, term: DataTerm) -> Reconciled:
    name = option("control_points")
    require_complete(given, name)
    require_dimension(given, term.points.shape[1], name, "the source")
    source = as_given(term.source)
    reference = next(iter(source.values())) if isinstance(source, Objects) else source
    return reconcile(given, reference, name, "the source")


def _control_grid(term: DataTerm, scan: ScanTerm, spacing: float | None) -> Grid:
    """Along the image's axes, over its nodes and any other objects."""
    if term is scan and spacing is None:
        return scan.nodes
    return grid_around(term.points, scan.nodes, spacing or float(scan.nodes.spacing.max()))


def _chosen_control_points(
    term: DataTerm, width: float, options: Options
) -> tuple[Points | None, float | None]:
    """The control points if they are not the source's own, and the spacing that made them."""
    if options.control_spacing is not None:
        spacing = options.control_spacing
    elif term.takes_images:
        spacing = _PIXEL_SPACING * width
    elif len(term.points) > _MOST_CONTROL_POINTS and not options.kernel_tol:
        spacing = width / 3
    else:
        return None, None
    return _thinned(term.points, spacing), spacing


def _thinned(x: Points, spacing: float) -> Points:
    """The mean of the points in each cube of this side."""
    _, cube, counts = np.unique(
        np.floor((x - x.min(axis=0)) / spacing), axis=0, return_inverse=True, return_counts=True
    )
    return np.stack([np.bincount(cube.ravel(), column) / counts for column in x.T], axis=1)


def _sums(
    term: DataTerm,
    targets: Sequence[Item],
    control_points: Points | None,
    width: float,
    loss_width: float | None,
    options: Options,
) -> tuple[Sums, Sums]:
    """How to sum the flow and the loss. One way serves all stages, which then share their code."""
    x, kernel_tol, is_gaussian = term.points, options.kernel_tol, options.kernel == "gaussian"
    if kernel_tol is None and is_gaussian and lead_scan(term) is not None:
        kernel_tol = _IMAGE_KERNEL_TOL
    if isinstance(term, ObjectsTerm):  # the largest object decides for all
        targets = [leaves_of(target)[term.lead] for target in targets]
        loss_width = term.loss_widths.get(term.lead)
        term = term.parts[term.lead]
    check_kernel_tol(kernel_tol, x.shape[1], is_gaussian or term.has_width)
    q, carried = (x, None) if control_points is None else (control_points, x)
    flow, loss = Work.of_flow(q, carried, options.dtype), term.work(targets, options.dtype)
    flow_gain = flow.gain(width, kernel_tol) if is_gaussian else 1.0
    if loss is None or loss_width is None:
        (flow_tol,), loss_sums = tolerances([flow_gain], kernel_tol), Sums()
    else:
        flow_tol, loss_tol = tolerances([flow_gain, loss.gain(loss_width, kernel_tol)], kernel_tol)
        loss_sums = loss.summed(kernels.Gaussian(loss_width, loss_tol))
    return flow.summed(named_kernel(options.kernel, width, tol=flow_tol)), loss_sums
