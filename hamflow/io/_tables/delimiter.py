"""Find what separates the cells of a text table."""

import collections
import csv
import re

from ..._base.spelling import option
from .._numbers import is_number, quoted
from .._source import Source
from . import header

_DELIMITERS = "\t;|, "  # in order of preference; a space stands for any white space


def split(line: str, delimiter: str) -> list[str]:
    """The cells of one line, without their quotes and padding."""
    if '"' not in line:
        return line.split() if delimiter == " " else [c.strip() for c in line.split(delimiter)]
    if delimiter == " ":
        line = re.sub(r'("[^"]*")|\s+', lambda match: match[1] or " ", line.strip())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a cell of enormous length
        return [line]
    return [cell.strip() for cell in cells]


def find_delimiter(source: Source, texts: list[str]) -> str:
    """Let each line vote for the delimiter that leaves most of its digits within numbers."""
    decimals = source.options.decimal or ".,"
    votes: collections.Counter[str] = collections.Counter()
    for text in reversed(texts):
        scores, labelled = {}, False
        for delimiter in _DELIMITERS:
            if delimiter == " " and labelled:
                continue  # a space would cut the number off a label
            cells = split(text[:2000], delimiter)
            if len(cells) > 1 and not (delimiter == decimals and '"' not in text):
                scores[delimiter] = sum(
                    sum(map(str.isdigit, cell)) or 1
                    for cell in cells
                    if (is_number(cell, decimals) or cell.lower() == "nan")
                    and not (delimiter == "," and " " in cell and '"' not in text)
                )
                labelled = labelled or (" " in text and _is_labelled_point(cells))
        if any(scores.values()):
            votes[max(scores, key=scores.__getitem__)] += 1
    best = votes.most_common(1)[0][0] if votes else " "
    last = texts[-1].split("\t") if texts else []
    if best == " " and len(last) > 1 and any(map(_mixes_words_and_numbers, last)):
        source.warn(
            f"{quoted(texts[-1])} is cut at spaces as well as at tabs. If its label has a space, "
            f"give {option('delimiter', 'tab')}; if not, {option('delimiter', 'space')}."
        )
    if best == "\t" and len({len(text.split()) for text in texts}) == 1:
        aligned = len({text.count("\t") for text in texts}) > 1  # tabs as padding
        return " " if aligned else best
    if best == "," and source.options.decimal is None:
        pairs = [re.fullmatch(r"-?\d+(,\d+)?", text.strip()) for text in texts]
        one_name = "," not in texts[0] and header.is_axis(texts[0])
        padded = any(pair and re.match(r",0\d", pair[1] or "") for pair in pairs)
        if all(pairs[1:]) and (one_name or padded):
            raise source.error(
                f"{quoted(texts[-1])} is one number with a decimal comma, or two numbers. "
                f"Say which with {option('decimal', ',')} or {option('delimiter', ',')}."
            )
    return best


def delimiter_by_width(texts: list[str]) -> str:
    """Find the delimiter that cuts most lines into equally many cells, for a table of words."""

    def agreeing(delimiter: str) -> int:
        widths = [len(split(text, delimiter)) for text in texts]
        return max((widths.count(width) for width in set(widths) - {1}), default=0)

    counts = {delimiter: agreeing(delimiter) for delimiter in _DELIMITERS}
    most = max(counts.values())
    return next(delimiter for delimiter, count in counts.items() if 2 * count > most or not most)


def _is_labelled_point(cells: list[str]) -> bool:
    """Whether the cells are a point, and labels such as "molar 2" whose numbers are all whole."""
    texts = [cell.split() for cell in cells if cell and not is_number(cell)]
    return (
        bool(texts)
        and sum(map(is_number, cells)) > 1
        and all(
            not all(map(is_number, words)) and all(w.isdigit() for w in words if is_number(w))
            for words in texts
        )
    )


def _mixes_words_and_numbers(cell: str) -> bool:
    return len(set(map(is_number, cell.split()))) == 2
