"""Morphologika's text files, whose sections have headings such as [rawpoints]."""

import itertools
import re

from ..._data.shapes import Origin, Shape
from .._format import Format, Signature
from .._source import RECOPY, Source
from .common import RESULT_SUFFIX, Line, count_in, fields, filled_lines, point_a_row

_HEADING = re.compile(r"\[ *([A-Za-z]+) *\]\s*(.*)")
_COUNTS = ("individuals", "landmarks", "dimensions")


def read(source: Source) -> list[Shape]:
    """One shape an individual. Groups, labels of individuals and wireframes are not used."""
    sections = _sections(source)
    individuals, landmarks, dim = (_count(source, sections, name) for name in _COUNTS)
    rows = _rows(source, sections.get("rawpoints", []), individuals, landmarks)
    points = point_a_row(source, [(number, fields(text)) for number, text in rows], dim)
    names = [line.text for line in sections.get("names", []) if not _is_comment(line)]
    if names and len(names) != individuals:
        why = f"[names] has {len(names)} line(s) for {individuals} individual(s). Give one each."
        raise source.error(why, sections["names"][0].number)
    if not names:
        names = [
            f"{source.name}_{i}" if individuals > 1 else source.name for i in range(individuals)
        ]
    specimens = zip(points.reshape(individuals, landmarks, dim), names, strict=True)
    return [Origin(suffix=RESULT_SUFFIX).shape(own, name=name) for own, name in specimens]


def _is_comment(line: Line) -> bool:
    return line.text.startswith("'")


def _sections(source: Source) -> dict[str, list[Line]]:
    """The lines under each heading, which is given in lower case."""
    sections: dict[str, list[Line]] = {}
    current: list[Line] = []
    for line in filled_lines(source):
        if heading := _HEADING.fullmatch(line.text):
            name, rest = heading[1].lower(), heading[2]
            if name in sections and name in (*_COUNTS, "names", "rawpoints"):
                why = f"[{name}] comes a second time. Give each data set a file of its own."
                raise source.error(why, line.number)
            current = sections[name] = [Line(line.number, rest)] if rest else []
        else:
            current.append(line)
    return sections


def _count(source: Source, sections: dict[str, list[Line]], name: str) -> int:
    lines = [line for line in sections.get(name, []) if not _is_comment(line)]
    if not lines:
        raise source.error(f"Morphologika's [{name}] is absent or empty. Add it, with the count.")
    return count_in(source, lines[0], name)


def _rows(source: Source, lines: list[Line], individuals: int, landmarks: int) -> list[Line]:
    """The rows of [rawpoints], if there are as many as the counts say."""
    blocks = [
        list(block) for comment, block in itertools.groupby(lines, _is_comment) if not comment
    ]
    if len(blocks) == individuals:  # a comment opens each, so a short one cannot hide by a long one
        for block in blocks:
            if len(block) != landmarks:
                why = f"this individual has {len(block)} landmark(s), not {landmarks}. {RECOPY}"
                raise source.error(why, block[0].number)
    rows = [row for block in blocks for row in block]
    if len(rows) != individuals * landmarks:
        raise source.error(
            f"[rawpoints] has {len(rows)} row(s), not {landmarks} for each of {individuals} "
            f"individual(s). {RECOPY}",
            rows[-1].number if rows else None,
        )
    return rows


FORMAT = Format(
    suffixes=(),
    read=read,
    signature=Signature(
        name="Morphologika's data",
        suffixes=(".txt", ".tsv", ".csv"),
        pattern=re.compile(r"^[ \t]*\[ *(individuals|rawpoints) *\]", re.IGNORECASE | re.MULTILINE),
    ),
    only_landmarks=True,
)
