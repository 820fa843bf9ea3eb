"""A study's summary as a LaTeX table, which needs no package."""

import json
import re
from collections.abc import Mapping, Sequence

from .._types import Row

_COLUMNS = {
    "order": "order",
    "measured_order": "measured",
    "symplectic_defect": "defect",
    "reversibility": "way back",
    "energy_error": r"$|\Delta H/H|$",
    "energy_growth": "growth",
    "long_time": "to $t$",
}
_ESCAPES = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # or `\\` or a ligature eats them
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def table(summary: Sequence[Row], record: Mapping[str, object]) -> str:
    """Return a `tabular` with a part for each problem. `record` goes above it, in comments."""
    lines = [f"% {json.dumps({name: value})[1:-1]}" for name, value in record.items()]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(_COLUMNS)}l}}", r"\hline"]
    lines.append(_line(["solver", *_COLUMNS.values(), "status"]))
    for problem in dict.fromkeys(row["problem"] for row in summary):
        title = rf"\multicolumn{{{len(_COLUMNS) + 2}}}{{l}}{{\textit{{{_text(problem)}}}}}"
        lines += [r"\hline", _line([title])]
        for row in summary:
            if row["problem"] == problem:
                numbers = [
                    _number(row.get(key), 3 if key == "long_time" else 2) for key in _COLUMNS
                ]
                lines.append(_line([_text(row["solver"]), *numbers, _text(_verdict(row))]))
    return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])


def _verdict(row: Row) -> str:
    """Shorten a status to its keywords, such as "energy lost, cut short"."""
    marks = re.findall("(?:^|; )(ok$|failed|skipped|energy lost|cut short)", row["status"])
    return ", ".join(dict.fromkeys(marks))


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(text: object) -> str:
    return "".join(_ESCAPES.get(c, c) if c.isprintable() else " " for c in str(text))


def _number(value: float | None, digits: int) -> str:
    if value is None:
        return "--"
    if isinstance(value, int) or value == 0:
        return f"${value:g}$"
    if 0.01 <= abs(value) < 1000:
        return f"${float(f'{value:.{digits}g}'):g}$"
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    return rf"${mantissa} \times 10^{{{int(exponent)}}}$" if exponent else r"$\infty$"
