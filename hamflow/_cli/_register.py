"""`hamflow register`: the steps of `hf.register`, with a report on each target as it is done.

Unlike the library, it goes on past a target that fails.
"""

import argparse
import concurrent.futures
import dataclasses
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _registration
from .._errors import SolveError
from .._progress import bar
from .._registration import Item, Unreadable, read_control_points, read_source, read_targets
from .._shapes import notes_of
from . import _bars, _inputs, _output, _register_report, _runtime
from ._output import BAD_INPUT, FAILED, INTERRUPTED, PICTURES, say
from ._register_files import Files
from ._register_report import Job

if TYPE_CHECKING:
    from .._registration import Options, Plan, Registrar


def run(args: argparse.Namespace) -> int:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    source, items = _read(args)
    _output.check_drawable(args, source.points.shape[1])
    jobs = [Job(item.name) for item in items]
    files = Files(args.out, args.plot, source, jobs)
    _runtime.start(float32=args.float32)
    plan = _plan(_options(args), source, items, jobs)
    files.check()
    with (
        _runtime.compiling_lightly(plan.is_brief),
        concurrent.futures.ThreadPoolExecutor(1) as other_core,
    ):
        if files.has_pictures:
            other_core.submit(importlib.import_module, "hamflow.plot")
        registrar = _registration.Registrar(plan)
        _register_report.announce(registrar, args.control_points)
        ready = other_core.submit(_compile_assessment, registrar, files)
        was_interrupted = _fit_each(jobs, registrar, files, ready)
    files.write_tables(registrar)
    _register_report.print_results(registrar, jobs, as_json=args.json)
    say(f"wrote {args.out}" if args.out else "nothing was saved; give --out DIR for the model")
    return INTERRUPTED if was_interrupted else _status(jobs)


def _read(args: argparse.Namespace) -> tuple[Item, list[Item | Unreadable]]:
    read = functools.partial(_inputs.read, args=args)
    source, count = read_source(args.source, read, args.source_specimen, args.kind)
    if args.source_specimen is None and count > 1:
        say(f"the source is {source.name}, the first of {count}; see --source-specimen")
    for note in notes_of(source):
        say(f"note: {note}")
    return source, read_targets(args.target, read, args.target_specimen, source)


def _options(args: argparse.Namespace) -> "Options":
    names = [field.name for field in dataclasses.fields(_registration.Options)]
    options = {name: vars(args)[name] for name in names}
    if args.control_points is not None:
        read = functools.partial(_inputs.read, args=args)
        options["control_points"] = read_control_points(args.control_points, read)
    return _registration.Options(**options)


def _plan(
    options: "Options", source: Item, items: Sequence[Item | Unreadable], jobs: Sequence[Job]
) -> "Plan":
    """Give each job its target or its error, and plan for the targets."""
    readable = [item for item in items if not isinstance(item, Unreadable)]
    term = _registration.choose_term(source, readable, options)
    for job, item in zip(jobs, items, strict=True):
        if isinstance(item, Unreadable):
            job.error = item.error
            continue
        try:
            job.target = _registration.prepare_target(item, term, options.align)
        except ValueError as error:
            job.error = error
    targets = [job.target for job in jobs if job.target is not None]
    if not targets:
        raise next(job.error for job in jobs if job.error is not None)
    return _registration.make_plan(term, targets, options)


def _compile_assessment(registrar: "Registrar", files: Files) -> None:
    registrar.compile_assessment(extra=files.grid(registrar.flow), frames=files.has_frames)


def _fit_each(
    jobs: Sequence[Job],
    registrar: "Registrar",
    files: Files,
    ready: concurrent.futures.Future[None],
) -> bool:
    """Fit and record the targets in turn, and tell whether the user interrupted that."""
    are_several, was_interrupted = len(jobs) > 1, False
    shows_fits = len(registrar.plan.targets) == 1 or sys.stderr.isatty()  # a log holds one bar
    with bar("registering", total=len(jobs), show=are_several, unit="target") as progress:
        for job in jobs:
            try:
                if job.target is not None and not was_interrupted:
                    with _bars.for_fit(job.name, show=shows_fits) as show:
                        fitted = registrar.fit(job.target, show)
                    was_interrupted = fitted.status == "interrupted"
                    ready.result()
                    found = registrar.assess(
                        job.target,
                        fitted,
                        extra=files.grid(registrar.flow),
                        frames=files.has_frames,
                    )
                    job.record(found.result)
                    files.write(job, found)
            except (SolveError, ValueError) as error:
                job.error = error
            except KeyboardInterrupt:
                was_interrupted = True
            if job.error is not None and not are_several:
                raise job.error
            if job.error is not None:
                say(f"error: {job.name} is left out: {job.error}")
            progress.update()
    return was_interrupted


def _status(jobs: Sequence[Job]) -> int:
    errors = [job.error for job in jobs if job.error is not None]
    if any(isinstance(error, ValueError) for error in errors):
        return BAD_INPUT
    return FAILED if errors else 0
