"""`hamflow register`: read, align, choose the settings, and fit each target in turn."""

import argparse
import concurrent.futures
import dataclasses
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import io
from .._atomic import refuse_inputs
from .._errors import SolveError, some
from .._progress import bar
from .._shapes import notes_of, suffix_of
from ..io import files_in, safe_file_names
from . import _inputs, _output, _runtime
from ._apply import NUGGET_NOTE
from ._inputs import Item
from ._output import BAD_INPUT, FAILED, PICTURES, say

if TYPE_CHECKING:  # these import JAX, which must wait for `_runtime.start`
    from ._choices import Choices
    from ._fitter import Fitter

_BRIEF = 30_000  # points, over all targets
_RESERVED = ["report.json", "distances.csv", "momenta.csv", "control_points.csv"]


@dataclasses.dataclass
class Target:
    """One target, and what became of it."""

    name: str
    item: Item | None = None
    aligned: Item | None = None  # in the source's frame
    alignment: np.ndarray | None = None  # from that frame back to its own
    error: Exception | None = None
    row: dict[str, Any] = dataclasses.field(default_factory=dict)
    momenta: np.ndarray | None = None


def run(args: argparse.Namespace) -> int:
    _output.check_destination(args.out, "--out")
    _output.check_destination(args.plot, "--plot", suffixes=PICTURES)
    source, targets = _read_source(args), _read_targets(args)
    dtype = _runtime.start(float32=args.float32)
    from . import _advice, _choices, _register_output
    from ._fitter import Fitter

    kind = _choices.choose_loss(args, source, [t.item for t in targets if t.item is not None])
    for target in targets:
        _prepare(target, source, kind, args.align)
    usable = [target.aligned for target in targets if target.aligned is not None]
    if not usable:
        raise targets[0].error or ValueError("There is no target.")
    _output.check_drawable(args, source.points.shape[1])
    several = len(targets) > 1
    names = safe_file_names([*_RESERVED, *(target.name for target in targets)])[len(_RESERVED) :]
    folders = [args.out / (name if several else "") for name in names if args.out is not None]
    _check_folders(args, folders, f"warped{suffix_of(source)}")
    choices = _choices.choose(args, kind, source, usable, dtype)
    x = source.points[_inputs.present(source)]
    _runtime.check_digits(args, x, choices.width)
    with (
        _runtime.compiling_lightly(_is_brief(args, choices, len(x) * len(usable))),
        concurrent.futures.ThreadPoolExecutor(1) as other_core,
    ):
        if args.plot is not None or (args.out is not None and not several):
            other_core.submit(importlib.import_module, "hamflow.plot")
        fitter = Fitter(args, source, choices, dtype, usable)
        settings = _register_output.settings(args, source, choices, fitter.nu, fitter.flow)
        say(_register_output.describe(settings))
        say(_register_output.describe_sums(settings))
        if advice := _advice.on_control_points(choices, x):
            say(f"warning: {advice}")
        if args.kernel_tol and choices.flow_sums.tol is None:
            say(f"note: {_advice.on_exact_flow(choices)}")
        if args.nugget and choices.control_points is None:
            say(NUGGET_NOTE)
        ready = other_core.submit(_register_output.get_ready, args, source, fitter.flow, several)
        interrupted = _fit_each(args, source, targets, names, fitter, settings, ready)
    _register_output.finish(args, source, targets, settings, fitter.flow)
    errors = [target.error for target in targets if target.error is not None]
    if interrupted:
        return 130
    return BAD_INPUT if any(isinstance(e, ValueError) for e in errors) else FAILED if errors else 0


def _is_brief(args: argparse.Namespace, choices: "Choices", points: int) -> bool:
    """Whether XLA's own code will run for less time than it would take to optimise it."""
    native = all(way.is_native for way in [*choices.flow_sums.ways, *choices.loss_sums.ways])
    return native and choices.loss != "image" and args.optimizer == "lbfgs" and points <= _BRIEF


def _fit_each(
    args: argparse.Namespace,
    source: Item,
    targets: list[Target],
    names: list[str],
    fitter: "Fitter",
    settings: dict[str, Any],
    ready: concurrent.futures.Future[None],
) -> bool:
    """Fit and record the targets in turn, and tell whether the user interrupted that."""
    from ._register_output import record

    several, interrupted = len(targets) > 1, False
    with bar("registering", total=len(targets), show=several, unit="target") as progress:
        for target, name in zip(targets, names, strict=True):
            try:
                if target.aligned is not None and not interrupted:
                    result = fitter.fit(target.aligned, target.name)
                    interrupted = result.status == "interrupted"
                    ready.result()
                    record(args, source, target, result, settings, name if several else None)
            except (SolveError, ValueError) as error:
                target.error = error
            except KeyboardInterrupt:
                interrupted = True
            if target.error is not None and not several:
                raise target.error
            if target.error is not None:
                say(f"error: {target.name} is left out: {target.error}")
            progress.update()
    return interrupted


def _check_folders(args: argparse.Namespace, folders: list[Path], warped: str) -> None:
    """Refuse before fitting what could not be written after it, and point out older results."""
    if args.out is None:
        return
    planned = [args.out / name for name in _RESERVED] + [folder / warped for folder in folders]
    refuse_inputs(*planned)
    if args.plot is not None and args.plot.resolve() in {file.resolve() for file in planned}:
        raise ValueError(f"--plot {args.plot} is where the warped image goes. Choose another name.")
    models = [*args.out.glob("model.npz"), *args.out.glob("*/model.npz")]
    if older := [str(model) for model in models if model.parent not in folders]:
        say(f"warning: these are from another run, and stay as they are: {some(older)}")


def _read_source(args: argparse.Namespace) -> Item:
    items = _inputs.read(args.source, args)
    source = items[0]
    if args.source_specimen is not None:
        source = _inputs.pick(items, args.source_specimen, "--source-specimen")
    elif len(items) > 1:
        say(f"the source is {source.name}, the first of {len(items)}; see --source-specimen")
    for note in notes_of(source):
        say(f"note: {note}")
    if missing := int(np.sum(~_inputs.present(source))):
        say(f"warning: {missing} of the source's landmarks are missing, and are not matched")
    return source


def _read_targets(args: argparse.Namespace) -> list[Target]:
    files: list[Path] = []
    for path in args.target:
        files += files_in(path) if path.is_dir() else [path]
    targets = []
    for file in files:
        try:
            targets += [Target(item.name, item) for item in _inputs.read(file, args)]
        except ValueError as error:
            targets.append(Target(file.stem, error=error))
    if all(target.item is None for target in targets):
        raise targets[0].error or ValueError("There is no target.")
    if args.target_specimen:
        return [
            dataclasses.replace(_inputs.pick(targets, key, "--target-specimen"))
            for key in args.target_specimen
        ]
    return targets


def _prepare(target: Target, source: Item, kind: str, how: str) -> None:
    """Check the target, and bring it to the source's frame, where all momenta then compare."""
    from .. import align
    from ._advice import on_target
    from ._choices import check_item

    if target.item is None:
        return
    try:
        check_item(target.item, source, kind, f"The target {target.name}")
        aligned = target.item
        if how != "none" and isinstance(aligned, io.Shape):
            matrix = align(source, aligned, scale=how == "similarity", matched=kind == "landmarks")
            back = (aligned.points - matrix[:-1, -1]) @ np.linalg.inv(matrix[:-1, :-1]).T
            aligned, target.alignment = dataclasses.replace(aligned, points=back), matrix
        target.aligned = aligned
        if advice := on_target(kind, source, aligned):
            say(f"warning: {target.name} {advice}")
    except ValueError as error:
        target.error = error
