"""`hamflow atlas`: the steps of `hf.atlas`, then its statistics, with one subject in memory at a time."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from .. import _populations
from .._errors import SolveError
from .._progress import bar
from .._registration import Item, Unreadable, read_each, read_source
from . import _atlas_files, _folder, _inputs, _interrupts, _output, _register_resume, _runtime
from ._atlas_progress import Progress
from ._atlas_report import Columns, Study
from ._output import INTERRUPTED, PICTURES, say
from ._register_report import Job, announce, status_of

if TYPE_CHECKING:
    from .._populations import Atlas, Estimation

Subjects = Sequence[Item | Unreadable]


def run(args: argparse.Namespace) -> int:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if args.resume and args.out is None:
        raise ValueError("--resume goes on with the run in a folder. Give that as --out.")
    if not args.test and (args.table is not None or args.adjust):
        raise ValueError("--table and --adjust are for tests. Name a column to test by --test.")
    if args.onto is not None and args.rounds is not None:
        raise ValueError("--onto keeps the template as it is. Leave out --rounds.")
    if args.onto and args.out and args.out.resolve() in (args.onto.resolve(), args.onto.parent.resolve() if args.onto.is_file() else None):
        raise ValueError("--out is the folder of the atlas in --onto. Write to another place.")
    with _folder.claimed(args.out, "atlas", ["template.*", "*/model.npz"]) as folder:
        return _run(args, folder)


def _run(args: argparse.Namespace, folder: _folder.Folder | None) -> int:
    read = functools.partial(_inputs.read, args=args)
    items = read_each(args.input, read, "points", "subject", objects=args.objects)
    first = next(item for item in items if not isinstance(item, Unreadable))
    _output.check_drawable(args, first.points.shape[1])
    for note in _inputs.notes_on(first):
        say(f"note: {note}")
    columns = Columns(args, items)
    estimation, saved = _planned(args, items)
    jobs = [Job(item.name) for item in items]
    for index, target in estimation.cohort.targets.items():
        jobs[index].target = target
    _leave_out(jobs, estimation)
    columns.check(estimation.indices)
    announce(estimation.registrar, args.control_points)
    with _runtime.compiling_lightly(estimation.cohort.plan.is_brief), _ahead(args, estimation):
        if not _estimate(args, folder, estimation, jobs):
            return INTERRUPTED
        with contextlib.ExitStack() as stack:
            out = None if folder is None else stack.enter_context(folder.step())(folder.path)
            failed_write = _assess(estimation, jobs, out)
            atlas = _populations.atlas_of(estimation, [job.name for job in jobs])
            kept = [estimation.indices[k] for k in estimation.kept]
            study = Study.of(atlas, saved, jobs, columns, kept)
            stack.enter_context(_output.or_else(lambda: study.show(as_json=args.json)))
    return 0
