"""`hamflow register`: the steps of `hf.register`, which writes each target's files as it goes."""

import argparse
import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.atomic import WriteError
from ..._base.progress import bar
from ..._data.grids import Points
from ..._data.specimens import Item, dimension_in
from ..._registration.inputs import Unusable, read_source, read_targets
from .. import bars, cluster, inputs, output, runtime
from ..arguments import SPECIMEN, Commands, add_method, add_reading, command
from ..output import INTERRUPTED, PICTURES, say
from ..runs import interrupts, resume
from ..runs.folder import Folder, claimed
from . import register_report
from .landmark_files import Landmarks, add_landmarks
from .register_files import Files
from .register_report import Job

if TYPE_CHECKING:
    from ..._registration.registrar import Assessment, Registrar


def add_parser(commands: Commands) -> None:
    parser = command(commands, "register", "find the geodesic from a source to each target")
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="landmarks, a curve, a surface or an image")
    add("target", type=Path, nargs="+", metavar="TARGET", help="files, collections or folders")
    add("--source-specimen", metavar="NAME", help=f"{SPECIMEN} (default: the first)")
    add("--target-specimen", metavar="NAME", action="append", help="may be repeated (default: all)")
    add_method(parser, "register")
    add("--out", type=Path, metavar="DIR", help="for the model, the warped source and the report")
    add("--resume", action="store_true", help="keep the targets that the run in --out finished")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg; one for each target")
    add_landmarks(parser)
    cluster.add_scheduler(parser)
    add_reading(parser)


def run(args: argparse.Namespace) -> int:
    output.check_destination(args.out, "--out")
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if args.resume and args.out is None:
        raise ValueError("--resume goes on with the run in a folder. Give that as --out.")
    with (
        claimed(args.out, "register", ["model.npz", "*/model.npz"]) as folder,
        cluster.executor_at(args.scheduler) as executor,
    ):
        return _run(args, folder, executor)


def _run(args: argparse.Namespace, folder: Folder | None, executor: Executor | None) -> int:
    source, items = _read(args)
    output.check_drawable(args, dimension_in(source))
    jobs = [Job(item.name) for item in items]
    runtime.start(float32=args.float32)
    names = [job.name for job in jobs]  # The source may be among the targets too.
    landmarks = Landmarks(args, source, [source.name] * (source.name not in names) + names)
    files = Files(folder, args.plot, source, jobs, landmarks)
    from ..._registration.plan import plan_registration
    from ..._registration.registrar import Registrar
    from ..._registration.run import register_each

    plan, targets = plan_registration(source, items, inputs.options(args, "register"))
    files.check()
    for job, target in zip(jobs, targets, strict=True):
        job.error = target.error if isinstance(target, Unusable) else None
    with runtime.compiling_lightly(plan.is_brief), runtime.other_core() as other_core:
        if files.has_pictures or folder is not None:
            other_core.submit(importlib.import_module, "hamflow.plot")
        registrar = Registrar(plan)
        register_report.announce(registrar, args)
        if folder is not None:
            folder.identity = resume.identity(registrar, [job.name for job in jobs], args.plot)
            if args.resume:
                _restore(folder, jobs)
        left = {index: targets[index] for index, job in enumerate(jobs) if not job.is_finished}
        try:
            with bar("registering", total=len(left), show=len(jobs) > 1, unit="target") as shown:
                reporter = _Reporter(jobs, registrar, files, shown.update)
                was_interrupted = not register_each(registrar, left, reporter, other_core, executor)
            if not was_interrupted:
                files.write_landmarks()
        except KeyboardInterrupt:
            was_interrupted = True
    for job in jobs:
        job.is_pending = False
    status = INTERRUPTED if was_interrupted else register_report.status_of(jobs)
    with interrupts.deferred():
        try:
            _conclude(folder, files, registrar, status)
        finally:
            register_report.print_results(registrar, jobs, as_json=args.json)
    return status


def _conclude(folder: Folder | None, files: Files, registrar: "Registrar", status: int) -> None:
    """Write the final tables, unless they alone would displace an earlier run, and say so."""
    if folder is None:
        return say("nothing was saved; give --out DIR for the model")
    if not folder.has_begun and (folder.path / "report.json").exists():
        return say(f"no file was written, and {folder.path} still holds the run before")
    has_models = folder.has_begun
    files.write_tables(registrar)
    if status == 0:
        folder.complete()
    wrote = f"wrote {folder.path}" if has_models else f"{folder.path} has tables, but no model"
    say(f"interrupted; {wrote}. Add --resume to go on." if status == INTERRUPTED else wrote)


def _read(args: argparse.Namespace) -> tuple[Item, list[Item | Unusable]]:
    read = inputs.reader(args)
    source, count = read_source(
        args.source, read, args.source_specimen, args.kind, objects=args.objects
    )
    if args.source_specimen is None and count > 1:
        say(f"the source is {source.name}, the first of {count}; see --source-specimen")
    for note in inputs.notes_on(source):
        say(f"note: {note}")
    return source, read_targets(args.target, read, args.target_specimen, source)


def _restore(folder: Folder, jobs: Sequence[Job]) -> None:
    """Give the jobs what the run in the folder had found for them."""
    if (parts := resume.intact_parts(folder)) is None:
        return
    for index, job in enumerate(jobs):
        if (facts := parts.get(str(index))) is not None:
            job.restore(facts)
    say(f"resuming: {sum(job.is_finished for job in jobs)} of {len(jobs)} targets are finished")


class _Reporter:
    """The `Listener` of the command. It shows progress, and writes each target's files."""

    def __init__(
        self, jobs: Sequence[Job], registrar: "Registrar", files: Files, done: Callable[[], object]
    ) -> None:
        self._jobs, self._registrar, self._files, self._done = jobs, registrar, files, done
        self.wants_frames = files.has_frames

    def extra_points(self) -> Points | None:
        return self._files.grid(self._registrar.flow)

    @contextlib.contextmanager
    def fitting(self, index: int) -> Iterator[Callable[[int, float], None]]:
        has_bar = len(self._registrar.plan.targets) == 1 or sys.stderr.isatty()  # a log holds one
        with interrupts.keeping_the_best() as allow_stop, contextlib.ExitStack() as self._bar:

            def evaluated() -> None:
                allow_stop()
                self._files.keep_tables_current(self._registrar)

            name = self._jobs[index].name
            yield self._bar.enter_context(bars.for_fit(name, evaluated, show=has_bar))

    def finished(self, index: int, found: "Assessment") -> None:
        self._bar.close()
        job, plan = self._jobs[index], self._registrar.plan
        if found.result.options.get("optimizer") != plan.options.optimizer:
            say(f"note: {found.result.notes[-1]}")  # that another optimiser has started again
        job.record(found.result, is_drawn=self._files.has_page)
        try:
            self._files.write(job, found)
        except WriteError as error:
            job.write_error = error
            say(f"error: {error}")

    def failed(self, index: int, error: Exception) -> None:
        job = self._jobs[index]
        job.fail(error)
        self._files.withdraw(job)
        if len(self._jobs) == 1:
            self._files.keep_tables_current(self._registrar)
            raise error
        say(f"error: {job.name} is left out: {error}")

    def go_on(self) -> bool:
        self._files.keep_tables_current(self._registrar)
        self._done()
        return not interrupts.is_asked()
