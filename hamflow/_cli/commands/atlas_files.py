"""What `atlas` writes beside its subjects' registrations, and where those go."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ... import io
from ..._data.shapes import suffix_of
from ..._data.specimens import Item, objects_of
from .. import output
from ..result_files import result_files
from ..runs.folder import Folder
from .atlas_statistics import STATISTICS_FILES, write_statistics
from .atlas_study import Study
from .register_files import TABLES, write_momenta
from .register_report import Job

if TYPE_CHECKING:
    from ..._registration.registrar import Registrar

_SAVED = "atlas.npz"


def subject_folders(jobs: Sequence[Job]) -> list[str]:
    """A name for each subject's folder, which none of the other files has."""
    templates = ["template", *(f"template{suffix}" for suffix in io.WRITE_SUFFIXES)]
    taken = [_SAVED, *templates, *TABLES, *STATISTICS_FILES]
    return io.safe_file_names([*taken, *(job.name for job in jobs)])[len(taken) :]


def check(folder: Folder, template: Item, jobs: Sequence[Job], args: argparse.Namespace) -> None:
    """Refuse before fitting what could not be written after it."""
    out, unused = folder.path, {"modes"}
    if args.onto is not None:
        unused.add(_SAVED)
    if not args.test:
        unused.add("tests.csv")
    files = [out / name for name in (_SAVED, *TABLES, *STATISTICS_FILES) if name not in unused]
    files += _template_files(out, template)
    for job, name in zip(jobs, subject_folders(jobs), strict=True):
        files += result_files(out / name, template) if job.error is None else []
    for image in ("minus_2.*", "plus_2.*"):
        files += out.glob(f"modes/mode_*/**/{image}")
    folder.check(files, series=[out / "modes"])


def _template_files(out: Path, template: Item) -> dict[Path, io.Shape | io.Image]:
    parts, files = objects_of(template), {}
    for (key, shape), name in zip(parts.items(), io.safe_file_names(parts), strict=True):
        place = out / "template" / name if key else out / "template"
        files[Path(f"{place}{suffix_of(shape)}")] = shape
    return files


def write(out: Path, study: Study, registrar: "Registrar") -> None:
    for file, shape in _template_files(out, study.atlas.template).items():
        io.write(file, shape)
    if not study.is_projection:
        study.atlas.save(out / _SAVED)
    write_momenta(out, registrar, study.jobs)
    output.write_json(out / "report.json", study.report)
    write_statistics(out, study.components, study.covariates, study.tests or {})


def draw(file: Path, study: Study) -> None:
    """The page of the modes and the scores."""
    from ... import plot

    label, groups = next(iter(study.covariates.items()))
    figure = output.new_figure(*plot.size_of_page(study.components, 3))
    plot.population(study.components, groups, label=label, figure=figure)
    output.save_figure(figure, file)
