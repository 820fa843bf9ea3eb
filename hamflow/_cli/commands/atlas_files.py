"""What `atlas` writes beside its subjects' registrations, and where those go."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ... import io
from ..._data.specimens import Item
from .. import output
from ..result_files import result_files
from ..runs.folder import Folder
from . import report_page
from .atlas_differences import DIFFERENCES, files_of, write_differences
from .atlas_statistics import STATISTICS_FILES, TEST_COLUMNS, rows_of_tests, write_statistics
from .atlas_study import Study
from .landmark_files import LANDMARK_FILES, Landmarks
from .register_files import TABLES, write_momenta
from .register_report import Job

if TYPE_CHECKING:
    from ..._registration.registrar import Registrar

_SAVED = "atlas.npz"


def subject_folders(jobs: Sequence[Job]) -> list[str]:
    """A name for each subject's folder, which none of the other files has."""
    templates = ["template", *(f"template{suffix}" for suffix in io.WRITE_SUFFIXES)]
    taken = [_SAVED, *templates, *TABLES, *STATISTICS_FILES, *LANDMARK_FILES, DIFFERENCES]
    return io.safe_file_names([*taken, *(job.name for job in jobs)])[len(taken) :]


def check(
    folder: Folder,
    template: Item,
    jobs: Sequence[Job],
    args: argparse.Namespace,
    landmarks: Landmarks,
) -> None:
    """Refuse before fitting what could not be written after it."""
    out, unused = folder.path, {"modes"}
    if args.onto is not None:
        unused.add(_SAVED)
    if not args.test:
        unused |= {"tests.csv", "allometry.png"}
    files = [out / name for name in (_SAVED, *TABLES, *STATISTICS_FILES) if name not in unused]
    files += [*files_of(out / "template", template), *(out / name for name in landmarks.files)]
    files += [
        file
        for file in out.glob(f"{DIFFERENCES}/*/**/*")
        if args.test
        and file.is_file()
        and file.name.startswith(("map", "mean_", "pairs.", "slopes."))
    ]
    for job, name in zip(jobs, subject_folders(jobs), strict=True):
        files += result_files(out / name, template) if job.error is None else []
    for image in ("minus_2.*", "plus_2.*"):
        files += out.glob(f"modes/mode_*/**/{image}")
    folder.check(files, series=[out / "modes"])


def write(out: Path, study: Study, registrar: "Registrar", landmarks: Landmarks) -> None:
    atlas = study.atlas
    for file, shape in files_of(out / "template", atlas.template).items():
        io.write(file, shape)
    if not study.is_projection:
        atlas.save(out / _SAVED)
    write_momenta(out, registrar, study.jobs)
    output.write_json(out / "report.json", study.report)
    write_statistics(out, study.components, study.covariates, study.tests or {})
    sections = [
        report_page.heading("Modes"),
        report_page.picture(out / "overview.png", "The components, the scores and the modes"),
    ]
    if study.tests:
        rows = (row.values() for row in rows_of_tests(study.tests))
        sections += [report_page.heading("Tests"), report_page.table(TEST_COLUMNS, rows)]
        sections.append(report_page.picture(out / "allometry.png", "Shape against size"))
    sections += write_differences(out, study.differences, study.trends)
    if landmarks.files:
        flows = dict(zip(atlas.names, atlas.flows, strict=True))
        sections += landmarks.write(out, atlas.template, flows)
    title = f"An atlas of {len(atlas.names)} subjects: {atlas.status.replace('_', ' ')}"
    report_page.write_page(out, title, study.jobs, atlas.settings, sections)


def draw(file: Path, study: Study) -> None:
    """The page of the modes and the scores."""
    from ... import plot

    label, groups = next(iter(study.covariates.items()))
    figure = output.new_figure(*plot.size_of_page(study.components, 3))
    plot.population(study.components, groups, label=label, figure=figure)
    output.save_figure(figure, file)
