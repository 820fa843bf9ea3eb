"""`register --resume`: go on with a run, if it is the same run."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..._base.errors import some
from ..._base.record import Facts, Json
from ..._data.objects import Objects
from ..._data.shapes import Image, Shape, suffix_of
from ..._data.specimens import Item
from ..._registration.nodes import as_given
from ..._version import __version__
from ..arguments import flag
from ..commands.register_report import Job
from ..output import plain, say
from .folder import Folder

if TYPE_CHECKING:
    from ..._registration.registrar import Registrar

_DIGEST = "sha256:"


def identity(registrar: "Registrar", jobs: Sequence[Job], plot: Path | None) -> Facts:
    """All that the results depend on, each by the name that a message gives it.

    Shapes count as they were read, so their files may move. Options count as they were used,
    whether given or chosen.
    """
    options = {
        flag(name): digest([value]) if isinstance(value, Shape | Image) else plain(value)
        for name, value in registrar.options.items()
    }
    # The record goes wherever the folder is copied, so it must not spell out a path.
    options["--plot"] = None if plot is None else digest([str(plot)])
    source = as_given(registrar.plan.term.source)
    targets = [job.name if job.target is None else job.target.given for job in jobs]
    return {
        "the source": digest([source, *map(suffix_of, _leaves(source))]),
        "the targets": digest(targets),
        "hamflow's version": __version__,
        **options,
    }


def restore(folder: Folder, jobs: Sequence[Job]) -> None:
    """Give the jobs what the folder's run found for them.

    Raises:
        ValueError: If that run had another identity.
    """
    if (before := folder.recorded_identity) is None:
        return say(f"note: {folder.path} holds no run to resume, so this one starts afresh")
    require_same(before, folder)
    found = folder.resume()
    for index, job in enumerate(jobs):
        if (facts := found.get(str(index))) is not None:
            job.restore(facts)
    say(f"resuming: {sum(job.is_finished for job in jobs)} of {len(jobs)} targets are finished")


def require_same(before: Facts, folder: Folder) -> None:
    """Refuse to go on with a run whose identity is not the folder's."""
    now = folder.identity
    if changed := [key for key in now | before if before.get(key) != now.get(key)]:
        changes = [_change(key, before.get(key), now.get(key)) for key in changed]
        raise ValueError(
            f"--resume: this run differs from the one in {folder.path} in {some(changes)}. Give "
            "the same inputs and options, or another --out, or leave out --resume to start again."
        )


def _change(key: str, before: Json, now: Json) -> str:
    if _DIGEST in f"{before}{now}":
        return key
    then, here = ("the default" if value is None else value for value in (before, now))
    return f"{key} ({then} there, {here} here)"


def _leaves(item: Item) -> list[Shape | Image]:
    return list(item.values()) if isinstance(item, Objects) else [item]


def digest(items: Iterable[Item | str]) -> str:
    """Of shapes as they were read, and of texts."""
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
            total.update(ascii((item.name, array.shape)).encode())
            total.update(array.tobytes())
    return _DIGEST + total.hexdigest()
