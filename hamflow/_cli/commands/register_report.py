"""What `register` prints: its choices, and a row for each target."""

import argparse
import base64
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from numpy.linalg import LinAlgError

from ..._base.atomic import WriteError, without_folder
from ..._base.errors import SolveError
from ..._base.record import Facts
from ..._base.spelling import option
from .. import output
from ..output import BAD_INPUT, FAILED, NUGGET_NOTE, say

if TYPE_CHECKING:
    from ..._registration.registrar import Registrar
    from ..._registration.result import Registration

COLUMNS = [
    "name",
    "distance",
    "energy",
    "loss",
    "residual",
    "objective",
    "initial_objective",
    "evaluations",
    "converged",
    "status",
    "folds",
    "min_jacobian",
    "error",
    "penalty",
    "score",
    "doubts",
    "mirrored",
    "angle",
    "scale",
    "determinant",
]
_PRINTED = ["name", "distance", "residual", "objective", "evaluations", "status", "folds", "score"]


@dataclasses.dataclass(eq=False)
class Job:
    """One target, and what became of it. Of its fit it keeps only what the tables need.

    Attributes:
        error: Why the target has no result.
        write_error: Why its result is not in its files.
        is_pending: Whether the run is still to come to it.
        picture: A small JPEG of its fit in base64, if it has one.
    """

    name: str
    error: Exception | None = None
    write_error: Exception | None = None
    is_pending: bool = True
    momenta: Float[np.ndarray, "m d"] | None = None
    figures: dict[str, object] = dataclasses.field(default_factory=dict)
    picture: str = ""

    def record(self, result: "Registration", *, is_drawn: bool) -> None:
        if is_drawn:
            from ...plot import thumbnail

            self.picture = base64.b64encode(thumbnail(result) or b"").decode()
        self.momenta = np.asarray(result.flow.momenta)
        self.figures = {
            key: getattr(result, key) for key in COLUMNS if key not in ("name", "error")
        }

    def fail(self, error: Exception) -> None:
        self.error, self.momenta, self.figures, self.picture = error, None, {}, ""

    @property
    def facts(self) -> Facts:
        """What `record` has kept, in a form that JSON can hold and `restore` can take."""
        return {key: output.plain(value) for key, value in self.figures.items()} | {
            "momenta": output.plain(self.momenta),
            "picture": self.picture,
        }

    def restore(self, facts: Facts) -> None:
        self.momenta = np.array(facts["momenta"], float)
        self.picture = str(facts.get("picture", ""))
        self.figures = {key: value for key, value in facts.items() if key in COLUMNS}

    @property
    def is_finished(self) -> bool:
        """Whether its search ran to its end."""
        return self.figures.get("status", "interrupted") != "interrupted"

    @property
    def row(self) -> dict[str, object]:
        """A value or None for each of `COLUMNS`."""
        row = dict.fromkeys(COLUMNS) | self.figures | {"name": self.name}
        if (error := self.error or self.write_error) is not None:
            row["error"] = without_folder(str(error))
        if self.error is not None:
            return row | {"converged": False, "status": "failed"}
        if self.figures:
            return row
        return row | {"converged": False, "status": "pending" if self.is_pending else "interrupted"}


def report(settings: Mapping[str, object], jobs: Sequence[Job]) -> dict[str, object]:
    """What --json prints, and report.json holds."""
    return output.with_version({"settings": settings, "results": [job.row for job in jobs]})


def announce(registrar: "Registrar", args: argparse.Namespace, *, nu: float | None = None) -> None:
    """Say what will be done, as the options that would do it again. A `nu` replaces the plan's."""
    from ..._registration.advice import on_plan

    plan, options = registrar.plan, registrar.options
    if nu is not None:
        options["nu"] = nu
    for name in ("control_points", "mask", "target_mask"):
        if (file := vars(args).get(name)) is not None:
            options[name] = str(file)
    if options.get("coarse_stages") == []:
        options["coarse_stages"] = "none"
    # Numbers are printed in full: after a change in the last digit, a search can end elsewhere.
    typed = " ".join(option(name, value) for name, value in options.items())
    say(f"using {typed}, with {len(registrar.flow.control_points)} control points")
    ways = {"flow": plan.flow_sums.in_words(), "loss": plan.loss_sums.in_words()}
    say("summing " + ", ".join(f"the {use} by {way}" for use, way in ways.items() if way))
    if notes := on_plan(plan):
        say(f"note: {' '.join(notes)}")
    if plan.options.nugget and plan.control.points is None:
        say(NUGGET_NOTE)


def print_results(registrar: "Registrar", jobs: Sequence[Job], *, as_json: bool) -> None:
    if as_json:
        output.print_json(report(registrar.settings, jobs))
    else:
        print_rows(jobs)


def print_rows(jobs: Sequence[Job]) -> None:
    output.print_table(_PRINTED, ([job.row[key] for key in _PRINTED] for job in jobs))


def status_of(jobs: Sequence[Job]) -> int:
    """The command's exit status."""
    errors = [error for job in jobs if (error := job.error or job.write_error) is not None]
    if any(not isinstance(error, SolveError | LinAlgError | WriteError) for error in errors):
        return BAD_INPUT
    return FAILED if errors else 0
