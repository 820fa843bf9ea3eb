"""`hamflow register`: the steps of `hf.register`, with a report on each target as it is done.

Unlike the library, it goes on past a target that fails.
"""

import argparse
import concurrent.futures
import functools
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.atomic import WriteError
from ..._base.errors import SolveError
from ..._base.progress import bar
from ..._data.specimens import Item
from ..._registration.inputs import Unreadable, read_source, read_targets
from .. import bars, inputs, output, runtime
from ..arguments import SPECIMEN, Commands, add_method, add_reading, command
from ..output import INTERRUPTED, PICTURES, say
from ..runs import interrupts, resume
from ..runs.folder import Folder, claimed
from . import register_report
from .register_files import Files
from .register_report import Job

if TYPE_CHECKING:
    from ..._registration.options import Options
    from ..._registration.plan import Plan
    from ..._registration.registrar import Registrar


def add_parser(commands: Commands) -> None:
    parser = command(commands, "register", "find the geodesic from a source to each target")
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="landmarks, a curve, a surface or an image")
    add("target", type=Path, nargs="+", metavar="TARGET", help="files, collections or folders")
    add("--source-specimen", metavar="NAME", help=f"{SPECIMEN} (default: the first)")
    add("--target-specimen", metavar="NAME", action="append", help="may be repeated (default: all)")
    add_method(parser, align="none")
    add("--mask", type=Path, metavar="FILE", help="an image that is 0 where the source is ignored")
    add("--target-mask", type=Path, metavar="FILE", help="likewise, in the targets' space")
    add("--out", type=Path, metavar="DIR", help="for the model, the warped source and the report")
    add("--resume", action="store_true", help="keep the targets that the run in --out finished")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg; one for each target")
    add_reading(parser)


def run(args: argparse.Namespace) -> int:
    output.check_destination(args.out, "--out")
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if args.resume and args.out is None:
        raise ValueError("--resume goes on with the run in a folder. Give that as --out.")
    with claimed(args.out, "register", ["model.npz", "*/model.npz"]) as folder:
        return _run(args, folder)


def _run(args: argparse.Namespace, folder: Folder | None) -> int:
    from ..._registration.registrar import Registrar

    source, items = _read(args)
    output.check_drawable(args, source.points.shape[1])
    jobs = [Job(item.name) for item in items]
    files = Files(folder, args.plot, source, jobs)
    runtime.start(float32=args.float32)
    plan = _plan(inputs.options(args), source, items, jobs)
    files.check()
    with runtime.compiling_lightly(plan.is_brief), runtime.other_core() as other_core:
        if files.has_pictures:
            other_core.submit(importlib.import_module, "hamflow.plot")
        registrar = Registrar(plan)
        register_report.announce(registrar, args)
        if folder is not None:
            folder.identity = resume.identity(registrar, jobs, args.plot)
            if args.resume:
                resume.restore(folder, jobs)
        ready = other_core.submit(_compile_assessment, registrar, files)
        try:
            was_interrupted = _fit_each(jobs, registrar, files, ready)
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


def _read(args: argparse.Namespace) -> tuple[Item, list[Item | Unreadable]]:
    read = functools.partial(inputs.read, args=args)
    source, count = read_source(
        args.source, read, args.source_specimen, args.kind, objects=args.objects
    )
    if args.source_specimen is None and count > 1:
        say(f"the source is {source.name}, the first of {count}; see --source-specimen")
    for note in inputs.notes_on(source):
        say(f"note: {note}")
    return source, read_targets(args.target, read, args.target_specimen, source)


def _plan(
    options: "Options", source: Item, items: Sequence[Item | Unreadable], jobs: Sequence[Job]
) -> "Plan":
    """Give each job its target or its error, and plan for the targets."""
    from ..._registration.plan import make_plan
    from ..._registration.targets import prepare_target
    from ..._registration.terms import choose_term

    readable = [item for item in items if not isinstance(item, Unreadable)]
    term = choose_term(source, readable, options)
    for job, item in zip(jobs, items, strict=True):
        if isinstance(item, Unreadable):
            job.error = item.error
            continue
        try:
            job.target = prepare_target(item, term, options.align)
        except ValueError as error:
            job.error = error
    targets = [job.target for job in jobs if job.target is not None]
    if not targets:
        raise next(job.error for job in jobs if job.error is not None)
    return make_plan(term, targets, options)


def _compile_assessment(registrar: "Registrar", files: Files) -> None:
    registrar.compile_assessment(extra=files.grid(registrar.flow), frames=files.has_frames)


def _fit_each(
    jobs: Sequence[Job],
    registrar: "Registrar",
    files: Files,
    ready: concurrent.futures.Future[None],
) -> bool:
    """Fit and record the unfinished targets in turn, and tell whether that was interrupted."""
    are_several, left = len(jobs) > 1, [job for job in jobs if not job.is_finished]
    with bar("registering", total=len(left), show=are_several, unit="target") as progress:
        for job in left:
            try:
                _fit(job, registrar, files, ready)
            except WriteError as error:
                job.write_error = error
                say(f"error: {error}")
            except (SolveError, ValueError) as error:
                job.fail(error)
                files.withdraw(job)
            files.keep_tables_current(registrar)
            if job.error is not None and not are_several:
                raise job.error
            if job.error is not None:
                say(f"error: {job.name} is left out: {job.error}")
            if interrupts.is_asked() or job.row["status"] == "interrupted":
                return True
            progress.update()
    return False


def _fit(
    job: Job, registrar: "Registrar", files: Files, ready: concurrent.futures.Future[None]
) -> None:
    if job.target is None:
        return
    has_bar = len(registrar.plan.targets) == 1 or sys.stderr.isatty()  # a log holds one bar
    with interrupts.keeping_the_best() as allow_stop:

        def evaluated() -> None:
            allow_stop()
            files.keep_tables_current(registrar)

        with bars.for_fit(job.name, evaluated, show=has_bar) as show:
            fitted = registrar.fit(job.target, show)
        if note := registrar.note_on(job.target, fitted):
            say(f"note: {note}")
        ready.result()
        grid = files.grid(registrar.flow)
        found = registrar.assess(job.target, fitted, extra=grid, frames=files.has_frames)
        job.record(found.result)
        files.write(job, found)
