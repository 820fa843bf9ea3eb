"""The record of the files that a run has put in its folder. No kill makes it wrong.

It is a line of JSON for each step, and only ever grows. A step is entered before its files move
into place, and a file counts only while it has the digest that was entered.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

from ._output import Json

Facts = dict[str, Json]


class Step(NamedTuple):
    """Files that were written together.

    Attributes:
        part: The part of the run that they belong to, such as one target.
        digests: Of each, by its path within the folder.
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


def append(record: Path, step: Step) -> None:
    with record.open("a", encoding="ascii") as stream:
        stream.write(f"\n{json.dumps(step._asdict())}")  # the last line may have been cut short


def read(record: Path) -> list[Step]:
    """The steps that are whole, and name nothing outside the folder."""
    steps = []
    for line in record.read_bytes().splitlines() if record.is_file() else []:
        with contextlib.suppress(ValueError, TypeError):
            step = Step(**json.loads(line))
            paths = map(PurePath, step.digests)
            if not any(path.anchor or ".." in path.parts for path in paths):
                steps.append(step)
    return steps
