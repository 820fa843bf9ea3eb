"""What `register` writes, and where."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ... import io
from ..._base.atomic import WriteError, refuse_inputs
from ..._data.shapes import Origin
from ..._data.space import headings_for
from ..._data.specimens import Item, dimension_in, images_of, present, refill, without_images
from .. import output
from ..result_files import result_files, write_frames, write_result
from ..runs.folder import Folder, adding
from .landmark_files import Landmarks
from .register_report import COLUMNS, Job, report
from .report_page import PAGE, write_page

if TYPE_CHECKING:
    from ..._flows import GeodesicFlow
    from ..._registration.registrar import Assessment, Registrar

TABLES = ["report.json", "distances.csv", "momenta.csv", "control_points.csv", PAGE]
_NEGLIGIBLE = 0.05  # seconds for the tables, below which they are written after every target
_PATIENCE = 10  # otherwise, how many times as long the fits go on before they are written again


class Files:
    """The files of one run. Of several targets, each has a folder of its own under --out.

    Attributes:
        has_pictures: Whether each fit is drawn large. Without --plot, only a single target's is.
        has_page: Whether report.html is written, which needs a small picture of each fit.
        has_frames: Whether each fit's path is written.
    """

    def __init__(
        self,
        folder: Folder | None,
        plot: Path | None,
        source: Item,
        jobs: Sequence[Job],
        landmarks: Landmarks,
    ) -> None:
        self._landmarks, self._sections = landmarks, list[str]()
        out = None if folder is None else folder.path
        self._out, self._plot, self._source, self._jobs = folder, plot, source, jobs
        self._parts = {job: str(index) for index, job in enumerate(jobs)}
        self._tables_are_behind, self._tables_due = False, 0.0
        self._are_several = len(jobs) > 1
        self._tables = [*TABLES, *landmarks.files]
        names = io.safe_file_names([*self._tables, *(job.name for job in jobs)])[-len(jobs) :]
        self._names = dict(zip(jobs, names, strict=True))
        dim = dimension_in(source)
        if plot is None and out is not None and not self._are_several and dim <= 3:
            self._plot = out / "registration.png"
        is_in_space = without_images(source) is not None and dim in (2, 3)
        self.has_pictures = self._plot is not None
        self.has_page = out is not None
        self.has_frames = is_in_space and out is not None
        self._has_grid = not images_of(source) and dim == 2 and self.has_pictures

    def check(self) -> None:
        """Refuse before fitting what could not be written after it."""
        refuse_inputs(*map(self._picture, self._jobs))
        if self._out is None:
            return
        out = self._out.path
        folders = [self._folder(out, job) for job in self._jobs]
        planned = [out / name for name in self._tables]
        planned += [file for folder in folders for file in result_files(folder, self._source)]
        reports = [folder / "report.json" for folder in folders]
        pictures = [p for p in map(self._picture, self._jobs) if p is not None and p.parent == out]
        series = [folder / "path" for folder in folders if self.has_frames]
        self._out.check([*planned, *reports, *pictures], series)
        if self._plot is not None and self._plot.resolve() in {file.resolve() for file in planned}:
            raise ValueError(
                f"--plot {self._plot} is where the warped image goes. Choose another name."
            )

    def grid(self, flow: "GeodesicFlow") -> Float[np.ndarray, "n d"] | None:
        """The points of the pictures' grid, which an assessment must carry, if they have one."""
        lines = self._lines(flow)
        return None if lines is None else lines.reshape(-1, lines.shape[-1])

    def write(self, job: Job, found: "Assessment") -> None:
        """One target's files. The model goes first, and the last step marks the target as done."""
        out, picture = self._out, self._picture(job)
        if out is None:
            return None if picture is None else self._draw_outside(picture, found)
        self._tables_are_behind = True
        with out.step(self._parts[job], job.facts if picture is None else None) as staged:
            self._write_folder(self._folder(staged(out.path), job), job, found)
        if picture is not None:
            with out.step(self._parts[job], job.facts) as staged:
                if staged(picture) == picture.absolute():
                    self._draw_outside(picture, found)
                else:
                    self._draw(staged(picture), found)

    def withdraw(self, job: Job) -> None:
        """Remove what an interrupted fit left of a target that has now failed."""
        if self._out is not None:
            self._out.withdraw(self._parts[job])
            self._tables_are_behind = True

    def keep_tables_current(self, registrar: "Registrar") -> None:
        """Write the tables if they are behind, but so seldom that large ones cost little."""
        started, has_begun = time.monotonic(), self._out is not None and self._out.has_begun
        if not (has_begun and self._tables_are_behind and started >= self._tables_due):
            return
        with contextlib.suppress(WriteError):  # the fits go on, and the last attempt reports it
            self.write_tables(registrar)
        took = time.monotonic() - started
        self._tables_due = 0.0 if took < _NEGLIGIBLE else started + (1 + _PATIENCE) * took

    def write_tables(self, registrar: "Registrar") -> None:
        """The files that hold all targets."""
        self._tables_are_behind = False
        if self._out is not None:
            with self._out.step("tables") as staged:
                out = staged(self._out.path)
                write_momenta(out, registrar, self._jobs)
                output.write_json(out / "report.json", report(registrar.settings, self._jobs))
                title = f"Registrations of {self._source.name or 'the source'}"
                write_page(out, title, self._jobs, registrar.settings, self._sections)

    def write_landmarks(self) -> None:
        """The files of --landmarks, from the saved models, which a resumed run has too."""
        done = [job for job in self._jobs if job.is_finished and job.write_error is None]
        if self._out is None or not (self._landmarks.files and done):
            return
        models = {job.name: self._folder(self._out.path, job) / "model.npz" for job in done}
        flows = {self._source.name: None} | {name: io.load(file) for name, file in models.items()}
        with self._out.step("landmarks") as staged:
            self._sections = self._landmarks.write(staged(self._out.path), self._source, flows)

    def _folder(self, out: Path, job: Job) -> Path:
        return out / self._names[job] if self._are_several else out

    def _picture(self, job: Job) -> Path | None:
        if self._plot is None or not self._are_several:
            return self._plot
        return self._plot.with_stem(f"{self._plot.stem}_{self._names[job]}")

    def _draw_outside(self, picture: Path, found: "Assessment") -> None:
        """Draw beyond the output folder, where only the very name in --plot is free to take."""
        with adding(picture) if self._are_several else contextlib.nullcontext():
            self._draw(picture, found)

    def _write_folder(self, folder: Path, job: Job, found: "Assessment") -> None:
        result = found.result
        write_result(folder, result)
        if found.frames is not None:
            write_frames(folder / "path", self._source, found.frames, found.times)
        if self._are_several:
            output.write_json(folder / "report.json", report(result.settings, [job]))

    def _lines(self, flow: "GeodesicFlow") -> Float[np.ndarray, "lines along d"] | None:
        if not self._has_grid:
            return None
        from ...plot import grid_around

        return np.asarray(grid_around(flow.points))

    def _draw(self, picture: Path, found: "Assessment") -> None:
        from ...plot import draw_registration

        result, figure = found.result, output.new_figure()
        lines = self._lines(result.flow)
        bent = None if lines is None else found.extra.reshape(lines.shape)
        draw_registration(result.source, result.target, result, figure, bent)
        output.save_figure(figure, picture)


def write_momenta(out: Path, registrar: "Registrar", jobs: Sequence[Job]) -> None:
    """The tables of all targets: their momenta, where those sit, and their distances."""
    term = registrar.plan.term
    from ..._imaging.placement import shared_space

    def numbered(values: Float[np.ndarray, "m d"]) -> Float[np.ndarray, "n d"]:
        """A row for each control point. Landmarks keep their numbers if some are missing."""
        if registrar.plan.control.points is not None or images_of(term.source):
            return values
        return refill(values, present(term.source))

    control_points = numbered(np.asarray(registrar.flow.control_points))
    count, dim = control_points.shape
    axes = headings_for(shared_space(term.source), dim)
    stems = axes if dim <= 3 else [f"{axis}_" for axis in axes]
    header = ["specimen", *(f"{stem}{i + 1}" for i in range(count) for stem in stems)]
    blank = [None] * (count * dim)
    momenta = (
        [job.name, *(blank if job.momenta is None else numbered(job.momenta).ravel())]
        for job in jobs
    )
    output.write_csv(out / "momenta.csv", header, momenta)
    io.write(out / "control_points.csv", Origin(suffix="", axes=tuple(axes)).shape(control_points))
    joined = (job.row | {"doubts": " ".join(job.figures.get("doubts", ()))} for job in jobs)  # type: ignore[arg-type]
    rows = (list(row.values()) for row in joined)
    output.write_csv(out / "distances.csv", COLUMNS, rows)
