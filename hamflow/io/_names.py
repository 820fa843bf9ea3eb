"""Make names from files safe to use, so that none acts as a path or a spreadsheet's formula."""

import collections
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from ._numbers import is_number

# Leading apostrophes count too, so that `plain_cell` can give such text back unchanged.
_FORMULA = re.compile(r"[\s']*[-=+@＝＋－＠]")
_SEPARATOR = re.compile(r'[",;|]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 120  # Well under the usual limit of 255, to leave room for a number and a suffix.


def one_line(text: str) -> str:
    """Replace line breaks and other control characters with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", " ", text)


def safe_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would evaluate. Numbers stay numbers."""
    text = one_line(text)
    return f"'{text}" if _FORMULA.match(text) and not is_number(text) else text


def plain_cell(text: str) -> str:
    """Undo `safe_cell`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def table_cell(text: str, delimiter: str = ",") -> str:
    """Apply `safe_cell`, and quote the text if it could be taken for a comment or several cells."""
    text = safe_cell(text)
    if text.lstrip().startswith(("#", "%", "//")) or _could_split(text, delimiter):
        return '"' + text.replace('"', '""') + '"'
    return text


def _could_split(text: str, delimiter: str) -> bool:
    """Whether a reader that has to find the delimiter could cut `text` in two."""
    if delimiter in text or (_SEPARATOR.search(text) and not is_number(text)):
        return True
    words = text.split()
    if delimiter == " ":
        return words != [text]
    # "molar 2" is known for a label, but "2 3" and "molar 0.5" are not.
    return len(words) > 1 and any(map(is_number, words[:-1] if words[-1].isdigit() else words))


def csv_line(cells: Iterable[object]) -> str:
    """Format one line of a CSV file, with `table_cell` for text. None is an empty cell."""
    texts = ("" if c is None else table_cell(c) if isinstance(c, str) else str(c) for c in cells)
    return (",".join(texts) or '""') + "\n"


def distinct(names: Iterable[str], key: Callable[[str], str] = str) -> list[str]:
    """Number the second and later names that share a `key`: a, a_2, a_3."""
    names = list(names)
    taken = {key(name) for name in names}
    last: dict[str, int] = {}
    result = []
    for name in names:
        shared = key(name)
        if shared in last:
            while key(numbered := f"{name}_{last[shared] + 1}") in taken:
                last[shared] += 1
            taken.add(key(numbered))
            result.append(numbered)
        else:
            last[shared] = 1
            result.append(name)
    return result


def unify_spellings(cells: Sequence[str]) -> list[str]:
    """Give each word its commonest spelling, so that Male, male and MALE are one group.

    Case is the whole difference between genotypes such as AA and Aa, or AaBb and aabb. So only
    words of three different letters or more are unified, and only from the usual ways to case them.
    """

    def word(cell: str) -> str:
        text = unicodedata.normalize("NFKC", cell).rstrip(".")
        is_usual = text in (text.lower(), text.upper(), text.title(), text.capitalize())
        letters = set(filter(str.isalpha, text.casefold()))
        return text.casefold() if is_usual and len(letters) >= 3 else cell

    commonest: dict[str, str] = {}
    counts = collections.Counter(cells).most_common()
    spelling = {cell: commonest.setdefault(word(cell), cell) for cell, _ in counts}
    return [spelling[cell] for cell in cells]


def safe_file_names(names: Iterable[str]) -> list[str]:
    """Turn names into file names that are valid on any system, and differ by more than case."""
    safe = distinct(map(_file_name, names), key=lambda name: name.upper().casefold())
    return [os.fsdecode(name.encode()) for name in safe]  # UTF-8 on the disk, in any locale


def _file_name(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    # \w leaves out combining marks, which are the vowels of many scripts.
    marks = "".join(c for c in set(name) if unicodedata.category(c).startswith("M"))
    name = re.sub(rf"[^\w{marks}.-]+", "_", name)
    name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("._-") or "shape"
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def natural_key(name: str) -> tuple[list[str | int], str]:
    """A key that sorts numbers by value and ignores case, so that s2 comes before S10."""
    parts = re.split(r"([0-9]{1,30})", name.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name
