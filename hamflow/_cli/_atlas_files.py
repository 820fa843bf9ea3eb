"""What `atlas` writes beside its subjects' registrations, and where those go."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .. import io
from .._registration import leaves_of
from .._shapes import suffix_of
from . import _output
from ._atlas_statistics import STATISTICS_FILES, write_statistics
from ._atlas_study import Study
from ._register_files import TABLES, write_momenta
from ._register_report import Job

if TYPE_CHECKING:
    from .._registration import Registrar

_SAVED = "atlas.npz"


def subject_folders(jobs: Sequence[Job]) -> list[str]:
    """A name for each, which none of the other files has."""
    templates = ["template", *(f"template{suffix}" for suffix in io.WRITE_SUFFIXES)]
    taken = [_SAVED, *templates, *TABLES, *STATISTICS_FILES]
    return io.safe_file_names([*taken, *(job.name for job in jobs)])[len(taken) :]


def write(out: Path, study: Study, registrar: "Registrar") -> None:
    parts = leaves_of(study.atlas.template)
    for (key, shape), name in zip(parts.items(), io.safe_file_names(parts), strict=True):
        place = out / "template" / name if key else out / "template"
        io.write(f"{place}{suffix_of(shape)}", shape)
    if not study.is_projection:
        study.atlas.save(out / _SAVED)
    write_momenta(out, registrar, study.jobs)
    _output.write_json(out / "report.json", study.report)
    write_statistics(out, study.components, study.covariates, study.tests or {})


def draw(file: Path, study: Study) -> None:
    """The page of the modes and the scores."""
    from .. import plot

    label, groups = next(iter(study.covariates.items()))
    figure = _output.new_figure(*plot.size_of_page(study.components, 3))
    plot.population(study.components, groups, label=label, figure=figure)
    _output.save_figure(figure, file)
