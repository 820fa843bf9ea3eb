"""The record of the files that a run has put in its folder.

The record is how hamflow tells its own results from the user's files. A command replaces or deletes
only its results, and the reader of a folder takes only the user's files for data.

The record has a line of JSON for each entry, and only ever grows. An entry is appended before its
files move into place, and a file counts as intact only while it has the digest that was entered. So
the record stays true even if the process is killed.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple, TypeAlias

OWN = ".hamflow"
"""The hidden folder, within an output folder, that holds a record for each command."""

KEPT = "hamflow-kept"
"""The folder, within an output folder, to which a file moves when a result needs its name.

It is not hidden, since it holds the user's files, and hamflow never deletes anything from it.
"""

ADDED = "added.log"
"""The record of files that belong to no run, such as those that `apply` gathers in a folder."""

SIGNATURE = "Drawn by hamflow"
"""The comment in our PNG and JPEG figures. They may be saved anywhere, and are never data."""

_SIGNED_WITHIN = 512  # bytes; both formats have the comment straight after a short header

Json: TypeAlias = "dict[str, Json] | list[Json] | str | float | None"
Facts = dict[str, Json]


class Entry(NamedTuple):
    """One line of the record, for files that were written together.

    Attributes:
        part: The part of the run that they belong to, such as one target.
        digests: The SHA-256 of each file, by its path within the folder.
        facts: What a resumed run needs to know of the part.
    """

    part: str
    digests: Mapping[str, str]
    facts: Facts | None


def digest_of(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def append(record: Path, entry: Entry) -> None:
    with record.open("a", encoding="ascii") as stream:
        stream.write(f"\n{json.dumps(entry._asdict())}")  # the last line may have been cut short


def read(record: Path) -> list[Entry]:
    """Read a record, skipping entries that are cut short or name a file outside the folder."""
    entries = []
    for line in record.read_bytes().splitlines() if record.is_file() else []:
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            entry = Entry(**json.loads(line))
            paths = map(PurePath, entry.digests.keys())
            if not any(path.anchor or ".." in path.parts for path in paths):
                entries.append(entry)
    return entries


def digests_in(entries: Iterable[Entry]) -> dict[str, set[str]]:
    """Map the name of each file in the entries to the digests of all its versions."""
    known: dict[str, set[str]] = {}
    for entry in entries:
        for name, digest in entry.digests.items():
            known.setdefault(name, set()).add(digest)
    return known


def results_in(folder: Path) -> dict[str, set[str]]:
    """The names of the files that any run wrote straight into a folder, each with its digests.

    The output folder of such a run is this folder or one above it. Links can give a folder two
    lines of ancestors, and both are searched.
    """
    found: dict[str, set[str]] = {}
    for place in {Path(os.path.abspath(folder)), Path(os.path.realpath(folder))}:
        for home in (place, *place.parents):
            with contextlib.suppress(OSError):  # a folder above may be closed to this user
                for record in (home / OWN).glob("*.jsonl"):
                    status = record.stat()
                    listed = _by_folder(record, status.st_mtime_ns, status.st_size)
                    for name, digests in listed.get(place.relative_to(home), {}).items():
                        found[name] = found.get(name, set()) | digests
    return found


@functools.lru_cache(maxsize=16)  # or else each of a thousand subjects would parse it again
def _by_folder(record: Path, *_version: int) -> dict[PurePath, dict[str, set[str]]]:
    """Group a record's files by folder. `_version` renews the cache when the record changes."""
    folders: dict[PurePath, dict[str, set[str]]] = {}
    for name, digests in digests_in(read(record)).items():
        path = PurePath(name)
        folders.setdefault(path.parent, {})[path.name] = digests
    return folders


def is_figure(file: Path) -> bool:
    """Whether the file is a picture that bears `SIGNATURE`."""
    if file.suffix.lower() in (".png", ".jpg", ".jpeg") and file.is_file():
        with contextlib.suppress(OSError), file.open("rb") as stream:
            return SIGNATURE.encode() in stream.read(_SIGNED_WITHIN)
    return False
