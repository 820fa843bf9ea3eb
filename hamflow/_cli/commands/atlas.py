"""`hamflow atlas`: the steps of `hf.atlas`, and then its statistics.

Unlike the library, it writes each subject's registration and does not keep it in memory.
"""

import argparse
import contextlib
import importlib
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.atomic import WriteError, keep, refuse_inputs
from ..._base.errors import SolveError
from ..._base.progress import bar
from ..._data.specimens import Item, dimension_in
from ..._registration.inputs import Unusable, read_each, read_source
from .. import cluster, inputs, output, runtime
from ..arguments import Commands, add_method, add_reading, add_subject, command, count, whole
from ..output import BAD_INPUT, INTERRUPTED, PICTURES, say
from ..result_files import write_result
from ..runs import interrupts, resume
from ..runs.folder import Folder, claimed
from . import atlas_files
from .atlas_study import Questions, Study
from .landmark_files import Landmarks, add_landmarks
from .register_report import Job, announce, status_of

if TYPE_CHECKING:
    from ..._populations.atlas.estimation import Estimation
    from ..._populations.atlas.result import Atlas


def add_parser(commands: Commands) -> None:
    parser = command(commands, "atlas", "estimate a population's mean shape, its modes, and tests")
    add = parser.add_argument
    add("input", type=Path, nargs="+", metavar="INPUT", help="files, collections or folders")
    start = parser.add_mutually_exclusive_group().add_argument
    start(
        "--template", type=Path, metavar="FILE", help="to start from (default: a typical subject)"
    )
    start("--onto", type=Path, metavar="DIR", help="fit new subjects from a finished atlas instead")
    add("--rounds", type=whole, metavar="N", help="how often the template may move (default: 30)")
    add("--out", type=Path, metavar="DIR", help="for the template, the models, tables and figures")
    add("--resume", action="store_true", help="go on from where the run in --out stopped")
    add("--plot", type=Path, metavar="FILE", help="a .png, .pdf or .svg of the modes and scores")

    add_landmarks(parser)
    cluster.add_scheduler(parser)

    add = parser.add_argument_group("permutation tests").add_argument
    add(
        "--test",
        action="append",
        default=[],
        metavar="COLUMN",
        help="of --table or of the shapes' own table, or 'size'; may be repeated. "
        "Write COLUMN:group if its numbers stand for groups",
    )
    add("--adjust", action="append", default=[], metavar="COLUMN", help="take out its effect first")
    add_subject(add)
    add("--table", type=Path, metavar="FILE", help="with a header, and a row for each subject")
    add("--permutations", type=count, default=9999, metavar="N", help="default: 9999")
    add_method(parser, "atlas")
    add_reading(parser)


def run(args: argparse.Namespace) -> int:
    _check(args)
    with (
        claimed(args.out, "atlas", ["template.*", "*/model.npz"]) as folder,
        cluster.executor_at(args.scheduler) as executor,
    ):
        items = _read(args)
        questions = Questions(args, items)
        runtime.start(float32=args.float32)
        first = next(item for item in items if not isinstance(item, Unusable))
        landmarks = Landmarks(args, first, [item.name for item in items])
        estimation, onto = _planned(args, items, executor)
        jobs = [Job(item.name) for item in items]
        _leave_out(jobs, estimation)
        questions.check(estimation.indices)
        refuse_inputs(args.plot)
        if folder is not None:
            atlas_files.check(folder, estimation.cohort.plan.term.source, jobs, args, landmarks)
        is_brief = estimation.cohort.plan.is_brief
        with runtime.compiling_lightly(is_brief), runtime.other_core() as other_core:
            ready = other_core.submit(estimation.registrar.compile_assessment)
            if folder is not None or args.plot is not None:
                other_core.submit(importlib.import_module, "hamflow.plot")
            if not _estimate(args, folder, estimation, jobs):
                return INTERRUPTED
            ready.result()
            return _conclude(args, folder, estimation, jobs, questions, landmarks, onto)


def _check(args: argparse.Namespace) -> None:
    output.check_destination(args.out, "--out")
    output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    if args.resume and args.out is None:
        raise ValueError("--resume goes on with the run in a folder. Give that as --out.")
    if not args.test and (args.table is not None or args.adjust or args.subject):
        raise ValueError(
            "--table, --adjust and --subject are for tests. Name a column to test by --test."
        )
    if args.onto is None:
        return
    if args.rounds is not None:
        raise ValueError("--onto keeps the template as it is. Leave out --rounds.")
    home = args.onto if args.onto.is_dir() else args.onto.parent
    if args.out is not None and args.out.resolve() == home.resolve():
        raise ValueError("--out is the folder of the atlas in --onto. Write to another place.")


def _read(args: argparse.Namespace) -> list[Item | Unusable]:
    read = inputs.reader(args)
    items = read_each(args.input, read, "points", "subject", objects=args.objects)
    first = next(item for item in items if not isinstance(item, Unusable))
    output.check_drawable(args, dimension_in(first))
    for note in inputs.notes_on(first):
        say(f"note: {note}")
    return items


def _planned(
    args: argparse.Namespace, items: Sequence[Item | Unusable], executor: Executor | None
) -> tuple["Estimation", "Atlas | None"]:
    """The estimation, and the finished atlas that it goes onto, if any."""
    from ..._populations.atlas.cohort import gather
    from ..._populations.atlas.estimation import Estimation
    from ..._populations.atlas.result import Atlas, estimation_onto

    template = None
    if args.template is not None:
        read = inputs.reader(args)
        template, _ = read_source(args.template, read, None, "points", objects=args.objects)
    if args.onto is None:
        is_fixed = template is not None and args.rounds == 0
        cohort = gather(items, inputs.options(args, "atlas"), template=template, keep=is_fixed)
        estimation = Estimation(cohort, args.rounds, executor)
        announce(estimation.registrar, args)
        return estimation, None
    onto = Atlas.load(args.onto)
    keep([args.onto / "atlas.npz"])
    runtime.start(float32=bool(onto.options.get("float32")))
    given = inputs.options(args, "project").given() | {"align": args.align or onto.options["align"]}
    say(f"using the template and the settings of {args.onto}")
    return estimation_onto(onto, items, given, executor), onto


def _leave_out(jobs: Sequence[Job], estimation: "Estimation") -> None:
    """Tell of each subject that has newly failed."""
    for index, error in estimation.failures.items():
        if jobs[index].error is None:
            jobs[index].fail(error)
            say(f"error: {jobs[index].name} is left out: {error}")


def _estimate(
    args: argparse.Namespace,
    folder: Folder | None,
    estimation: "Estimation",
    jobs: Sequence[Job],
) -> bool:
    """Take the rounds that are left, and tell whether they came to their end."""
    checkpoints = None
    if folder is not None:
        identity = resume.identity(estimation.registrar, [job.name for job in jobs], None)
        folder.identity = identity | {"whether the template moves": estimation.rounds > 0}
        checkpoints = resume.Checkpoints(folder)
        if args.resume and (arrays := checkpoints.latest()) is not None:
            estimation.resume(estimation.state.from_arrays(arrays))
            rounds = len(estimation.state.history)
            say(f"resuming after {rounds} round{'s' * (rounds != 1)}")
    with bar("round 1", total=len(estimation.pending), unit="fit") as shown:

        def fitted(rounds: int, pending: int) -> None:
            shown.set_description(f"round {rounds + 1}", refresh=False)
            if history := estimation.state.history:
                shown.set_postfix_str(f"objective {history[-1]:.6g}", refresh=False)
            shown.total = shown.n + 1 + pending
            shown.update()
            _leave_out(jobs, estimation)
            if checkpoints is not None and checkpoints.is_due:
                checkpoints.save(estimation.state.as_arrays())

        try:
            estimation.run(fitted)
        except KeyboardInterrupt:
            with interrupts.deferred():
                if checkpoints is None or not checkpoints.save(estimation.state.as_arrays()):
                    raise
            say(f"interrupted; the progress is kept in {args.out}. Add --resume to go on.")
            return False
    if checkpoints is not None:
        checkpoints.save(estimation.state.as_arrays())
    return True


def _conclude(
    args: argparse.Namespace,
    folder: Folder | None,
    estimation: "Estimation",
    jobs: Sequence[Job],
    questions: Questions,
    landmarks: Landmarks,
    onto: "Atlas | None",
) -> int:
    """Assess the subjects, answer the questions, and return the exit status.

    All files are put in place in one step.
    """
    with contextlib.ExitStack() as stack:
        out = None if folder is None else stack.enter_context(folder.step())(folder.path)
        unwritten = _assess(estimation, jobs, out)
        study = Study.of(estimation, jobs, questions, onto)
        study.show(as_json=args.json)
        if unwritten is not None:
            raise unwritten
        if out is not None:
            atlas_files.write(out, study, estimation.registrar, landmarks)
    status = BAD_INPUT if study.tests is None else status_of(jobs)
    if folder is None:
        say("nothing was saved; give --out DIR for the template, the models and the figures")
    else:
        if not status:
            folder.complete()
        say(f"wrote {folder.path}")
    if args.plot is not None:
        atlas_files.draw(args.plot, study)
        say(f"wrote {args.plot}")
    return status


def _assess(estimation: "Estimation", jobs: Sequence[Job], out: Path | None) -> WriteError | None:
    """Record and write each subject's registration. It goes on if a file cannot be written."""
    unwritten, folders = None, atlas_files.subject_folders(jobs)
    with bar("checking", total=len(estimation.kept), unit="subject") as shown:
        for k, found in estimation.assessments():
            index = estimation.indices[k]
            if isinstance(found, SolveError):
                estimation.leave_out(k, found)
                _leave_out(jobs, estimation)
                continue
            jobs[index].record(found.result, is_drawn=out is not None)
            try:
                if out is not None and unwritten is None:
                    write_result(out / folders[index], found.result)
            except WriteError as error:
                unwritten = error
            shown.update()
    return unwritten
