"""`--resume`: go on with a run, if it is the same run.

There is one mechanism. A run enters each piece of its work as a part in the record of a `Folder`,
beneath the run's `identity`. A later run with the same identity takes the `intact_parts`. For
`register` a part is a target. An atlas has no results until it ends, so it saves `Checkpoints`.
"""

import hashlib
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from ..._base.atomic import WriteError, replacing
from ..._base.errors import some
from ..._base.record import Facts, Json
from ..._data.objects import Objects
from ..._data.shapes import Image, Shape, suffix_of
from ..._data.space import space_of
from ..._data.specimens import Item, objects_of
from ..._version import __version__
from ..arguments import flag
from ..output import plain, say
from .folder import Folder

if TYPE_CHECKING:
    from ..._registration.registrar import Registrar

_DIGEST = "sha256:"
_LEAST_WAIT = 2.0  # the least seconds between two checkpoints; redoing less work costs nothing
_PATIENCE = 20  # times as long as a checkpoint took, so that saving costs at most 5% of a run


def identity(registrar: "Registrar", names: Sequence[str], plot: Path | None) -> Facts:
    """All that the results depend on, each by the name that a message gives it.

    Shapes count as they were read, so their files may move. Options count as they were used,
    whether given or chosen. `names` are those of all the targets, usable or not.
    """
    options = {
        flag(name): digest([value]) if isinstance(value, Shape | Image) else plain(value)
        for name, value in registrar.options.items()
    }
    # The record goes wherever the folder is copied, so it must not spell out a path.
    options["--plot"] = None if plot is None else digest([str(plot)])
    source, targets = (
        registrar.plan.term.source,
        [target.given for target in registrar.plan.targets],
    )
    return {
        "the source": digest([source, *map(suffix_of, objects_of(source).values())]),
        "the targets": digest([*names, *targets]),
        "hamflow's version": __version__,
        **options,
    }


def intact_parts(folder: Folder, shown_as: Path | None = None) -> dict[str, Facts] | None:
    """Go on with the folder's run, and give the facts of each part whose files have not changed.

    It returns None if the folder holds no run. Messages call the folder `shown_as`, if given.

    Raises:
        ValueError: If the folder's run had another identity.
    """
    before, now, path = folder.recorded_identity, folder.identity, shown_as or folder.path
    if before is None:
        say(f"note: {path} holds no run to resume, so this one starts afresh")
        return None
    if changed := [key for key in now | before if before.get(key) != now.get(key)]:
        changes = [_change(key, before.get(key), now.get(key)) for key in changed]
        raise ValueError(
            f"--resume: this run differs from the one in {path} in {some(changes)}. Give "
            "the same inputs and options, or another --out, or leave out --resume to start again."
        )
    return folder.resume()


class Checkpoints:
    """The state of an unfinished run, as arrays that are saved now and then.

    They make a run of their own in the hidden part of the output folder, so the results of an
    earlier run stay until this one has ended. Two files take turns, so a kill spoils at most one.
    """

    def __init__(self, out: Folder) -> None:
        self._out, self._folder = out.path, Folder(out.hidden("progress"), "progress")
        self._folder.identity = out.identity
        self._count, self._due = 0, time.monotonic() + _LEAST_WAIT

    def latest(self) -> dict[str, np.ndarray] | None:
        """The arrays of the last checkpoint that is intact, if there is one."""
        if (parts := intact_parts(self._folder, self._out)) is None:
            return None
        self._count = max((cast(int, facts.get("count", 0)) for facts in parts.values()), default=0)
        if not self._count:
            say(f"warning: the progress in {self._out} is damaged, so this run starts afresh")
            return None
        with np.load(self._file(self._count)) as saved:
            return dict(saved)

    @property
    def is_due(self) -> bool:
        """Whether enough has been done since the last checkpoint to be worth saving."""
        return time.monotonic() >= self._due

    def save(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Save a checkpoint, and say whether that worked. The run can go on without one."""
        started, file = time.monotonic(), self._file(self._count + 1)
        try:
            step = self._folder.step(file.stem, {"count": self._count + 1})
            with step as staged, replacing(staged(file)) as scratch:
                np.savez(scratch, **arrays)  # type: ignore[arg-type]
        except WriteError as error:
            self._due = float("inf")
            say(f"warning: progress cannot be saved for --resume: {error}")
            return False
        self._folder.complete()  # which deletes the checkpoints of any earlier run
        self._count += 1
        self._due = started + max(_LEAST_WAIT, _PATIENCE * (time.monotonic() - started))
        return True

    def _file(self, count: int) -> Path:
        return self._folder.path / f"state-{count % 2}.npz"


def _change(key: str, before: Json, now: Json) -> str:
    if _DIGEST in f"{before}{now}":
        return key
    then, here = ("the default" if value is None else value for value in (before, now))
    return f"{key} ({then} there, {here} here)"


def digest(items: Iterable[Item | str]) -> str:
    """One digest of texts, and of specimens as they were read."""
    total = hashlib.sha256()
    for item in items:
        if isinstance(item, str):
            total.update(ascii(item).encode())
            continue
        if isinstance(item, Objects):
            total.update(digest([item.name, *item, *item.values()]).encode())
            continue
        arrays = (
            (item.values, item.affine) if isinstance(item, Image) else (item.points, item.cells)
        )
        for array in (each for each in arrays if each is not None):
            total.update(ascii((item.name, array.shape, space_of(item))).encode())
            total.update(array.tobytes())
    return _DIGEST + total.hexdigest()
