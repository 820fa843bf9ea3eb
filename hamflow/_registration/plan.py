"""Settle what the options leave open, once for all targets, so that their distances compare.

The data term makes each choice from lengths in the data, so a plan follows a change of units and
ignores the origin.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.spatial

from .. import kernels
from .._base import blas, checks
from .._base.errors import some
from .._base.progress import doing
from .._base.spelling import option
from .._data.reconcile import Reconciled, reconcile
from .._data.shapes import Shape
from .._data.specimens import (
    Item,
    objects_of,
    present,
    require_complete,
    require_dimension,
    shapes_of,
)
from .control_points import ControlPoints
from .inputs import Unusable
from .named_kernels import check_digits, check_range, named_kernel
from .options import Options
from .stages import COARSE_EVALUATIONS
from .summing import Sums, Work, check_kernel_tol, tolerances
from .targets import Target
from .terms.base import DataTerm
from .terms.choice import prepared_for

_BRIEF = 30_000  # points over all the targets, up to which compiling is most of the wait
_BUNDLED = 256  # coordinates, up to which second-order steps cost less than those that they save
_SINGULAR = 1e-3  # of the diagonal: a tenth of the ridge with which L-BFGS is preconditioned
_SECOND_ORDER = 400  # coordinates, each of which costs a Gauss–Newton step one tangent solve
_MIRRORED = "it is matched to the source's mirror image."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The choices for one run. The `Registrar` adds ν, since choosing that compiles a loss.

    Attributes:
        term: The finished data term, which holds the source, the options and the main widths.
        targets: The targets that can be fitted.
        coarse_width: The width of the kernel's second Gaussian, if it has one.
        coarse_scales: The loss's width in each coarse stage.
        control: Where the momenta sit.
        flow_sums: How the flow's kernel is summed.
        loss_sums: How the loss's kernel is summed.
        option_notes: What may surprise the user about the options that were given.
    """

    term: DataTerm
    targets: Sequence[Target]
    coarse_width: float | None
    coarse_scales: Sequence[float]
    control: ControlPoints
    flow_sums: Sums
    loss_sums: Sums
    option_notes: Sequence[str]

    @property
    def options(self) -> Options:
        """What the user asked for."""
        return self.term.options

    @property
    def aligned(self) -> list[Item]:
        """The targets in the source's frame."""
        return [target.aligned for target in self.targets]

    @property
    def affords_second_order(self) -> bool:
        """Whether Levenberg–Marquardt may start again where the first search has not converged.

        It does not for a user who has named an optimiser, or a number of evaluations.
        """
        control = self.control.points
        size = max(self.term.points.size, 0 if control is None else control.size)
        is_free = self.options.optimizer is None and self.options.max_evaluations is None
        return is_free and self.term.is_matched and size <= _SECOND_ORDER

    @property
    def is_for_bundles(self) -> bool:
        """Whether it fits a few plain landmarks by true geodesics, as a `Bundle` can shoot many."""
        options, points = self.options, self.term.points
        is_plain = self.control.points is None and options.steps is None and options.nu != 0
        has_goals = self.term.goals(self.term.source) is not None
        return self.affords_second_order and is_plain and has_goals and points.size <= _BUNDLED

    @property
    def is_dense(self) -> bool:
        """Whether such landmarks are so close that the kernel's matrix is nearly singular.

        L-BFGS then needs hundreds of evaluations, where a second-order method needs a dozen.
        """
        if not (self.is_for_bundles and self.options.kernel == "gaussian"):
            return False
        squares = scipy.spatial.distance.cdist(self.term.points, self.term.points, "sqeuclidean")
        values = np.linalg.eigvalsh(np.exp(-squares / (2 * self.term.width**2)))
        return bool(values[0] + self.options.nugget < _SINGULAR)

    @property
    def is_brief(self) -> bool:
        """Whether XLA's own code will run for less time than it would take to optimise it."""
        return (
            all(way.is_native for way in [*self.flow_sums.ways, *self.loss_sums.ways])
            and not self.term.takes_images
            and not self.is_dense  # whose Hessians take XLA through large arrays
            and self.options.optimizer in (None, "lbfgs")
            and len(self.term.points) * len(self.targets) <= _BRIEF
        )

    def notes_on(self, targets: Sequence[Target]) -> list[str]:
        """Each note on these targets or on the options once, after the names that it is about."""
        about = collections.defaultdict(list)
        for target in targets:
            for note in target.notes:
                about[note].append(target.label)
            if target.alignment is not None and np.linalg.det(target.alignment) < 0:
                about[_MIRRORED].append(target.label)
        return [*(f"{some(names)}: {note}" for note, names in about.items()), *self.option_notes]


@blas.on_one_thread()
def plan_registration(
    source: Item, items: Sequence[Item | Unusable], options: Options
) -> tuple[Plan, list[Target | Unusable]]:
    """Choose the term, prepare each item, and plan for the items that can be fitted.

    Raises:
        ValueError: If the source or an option is bad, or no item can be fitted.
    """
    term, prepared = prepared_for(source, items, options)
    if not (targets := [each for each in prepared if isinstance(each, Target)]):
        raise next(each.error for each in prepared if isinstance(each, Unusable))
    return make_plan(term, targets), prepared


@doing("choosing the settings")
def make_plan(term: DataTerm, targets: Sequence[Target]) -> Plan:
    """The plan for registering the term's source to these targets."""
    _warn_of_missing_landmarks(term)
    options, aligned = term.options, [target.aligned for target in targets]
    term = term.adapted_to(aligned)
    travel = max(map(term.travel, aligned))
    width, coarse_width = term.kernel_widths(term.body, travel)
    term = term.with_widths(width, aligned)
    notes = []
    if options.control_points is None:
        control = term.control_points(term.points)
    else:
        given = _given_control_points(options.control_points, term)
        control = ControlPoints(given.shape.points)
        notes = [f"{option('control_points')}: {note}" for note in given.notes]
    flow_sums, loss_sums = _sums(term, aligned, control)
    if options.float32:
        check_digits(term.points, width)
        check_range(width)
    term = term.with_tolerance(loss_sums.tol)
    return Plan(
        term=term,
        targets=targets,
        coarse_width=coarse_width,
        coarse_scales=_coarse_scales(term, travel),
        control=control,
        flow_sums=flow_sums,
        loss_sums=loss_sums,
        option_notes=notes + term.notes(),
    )


def _warn_of_missing_landmarks(term: DataTerm) -> None:
    # The reader has already warned of a mesh's NaN vertices, which are no landmarks.
    shapes = shapes_of(term.source).items()
    marks = [shape for key, shape in shapes if shape.cells is None or term.matches(key)]
    if missing := sum(int(np.sum(~present(shape))) for shape in marks):
        checks.warn(f"{missing} of the source's landmarks are missing, and are not matched")


def _coarse_scales(term: DataTerm, travel: float) -> Sequence[float]:
    """The scales that the user gave, or else the term's, unless they would take half the budget."""
    given, budget = term.options.coarse_stages, term.options.budget
    if given is None:
        scales = term.coarse_scales(travel)
        return scales if COARSE_EVALUATIONS * len(scales) <= budget / 2 else []
    if budget <= COARSE_EVALUATIONS * len(given):
        raise ValueError(
            f"The coarse stages may take {COARSE_EVALUATIONS * len(given)} evaluations, and leave "
            f"none for the fit. Raise {option('max_evaluations')}, or give fewer "
            f"{option('coarse_stages')}."
        )
    return given


def _given_control_points(given: Shape, term: DataTerm) -> Reconciled:
    name = option("control_points")
    require_complete(given, name)
    require_dimension(given, term.points.shape[1], name, "the source")
    return reconcile(given, next(iter(objects_of(term.source).values())), name, "the source")


def _sums(term: DataTerm, targets: Sequence[Item], control: ControlPoints) -> tuple[Sums, Sums]:
    """How to sum the flow and the loss. One way serves all stages, which then share their code."""
    options, x, of_loss = term.options, term.points, term.work(targets)
    kernel_tol, is_gaussian = options.kernel_tol, options.kernel == "gaussian"
    if kernel_tol is None and is_gaussian:
        kernel_tol = term.default_kernel_tol
    check_kernel_tol(kernel_tol, x.shape[1], is_gaussian or term.has_width)
    q, carried = (x, None) if control.points is None else (control.points, x)
    flow = Work.of_flow(q, carried, options.dtype)
    flow_gain = flow.gain(term.width, kernel_tol) if is_gaussian else 1.0
    if of_loss is None:
        (flow_tol,), loss_sums = tolerances([flow_gain], kernel_tol), Sums()
    else:
        loss, loss_width = of_loss
        flow_tol, loss_tol = tolerances([flow_gain, loss.gain(loss_width, kernel_tol)], kernel_tol)
        loss_sums = loss.summed(kernels.Gaussian(loss_width, loss_tol))
    return flow.summed(named_kernel(options.kernel, term.width, tol=flow_tol)), loss_sums
