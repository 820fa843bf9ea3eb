"""report.html: one file, with no script and nothing to fetch, on which every fit can be checked."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from ..._version import __version__
from .. import output
from .register_report import Job

PAGE = "report.html"

# Iglewicz and Hoaglin's rule: a robust z-score above 3.5, where the MAD is 0.6745 deviations.
_OUTLYING = 3.5 / 0.6745
_FEWEST_FOR_OUTLIERS = 5
_LEAST_SPREAD = 0.05  # of a logarithm, so that subjects that are all alike have no outliers
_FIGURES = "score", "distance", "residual"
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; color: #222; background: white; margin: 1.5em }
p { max-width: 60em } img { max-width: 100%; vertical-align: top }
main { display: grid; grid-template-columns: repeat(auto-fill, 340px); gap: 12px }
article { border: 2px solid #ddd; border-radius: 6px; overflow-wrap: anywhere }
article.suspect { border-color: #c0392b } article > :not(img) { margin: .3em .6em }
h3 { font-size: 1em } mark { background: #c0392b; color: white; padding: 0 .4em; font-weight: 400 }
ul { padding-left: 1.1em; font-size: .9em } table { border-collapse: collapse; margin: 1em 0 }
th, td { padding: .2em .8em; text-align: left; border-bottom: 1px solid #ddd }
"""
_KEY = (
    "The worst fits come first. A score runs from 0 to 1, and 1 is a perfect match. A surface is "
    "shown as it was given, and then as it was fitted, in red where the fit is off by a tenth of "
    "its radius or more. Anything else is overlaid on the source before the fit, and after it. An "
    "outlier lies much further from the source than the others do, or is matched much worse."
)


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{html.escape(text)}</h{level}>"


def picture(file: Path, description: str) -> str:
    """A PNG file inside the page, or nothing if the file was not drawn."""
    if not file.is_file():
        return ""
    return _image(base64.b64encode(file.read_bytes()).decode(), "png", description)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    return (
        "<table>" + "\n".join([line("th", header), *(line("td", row) for row in rows)]) + "</table>"
    )


def write_page(
    folder: Path,
    title: str,
    jobs: Sequence[Job],
    settings: Mapping[str, object],
    sections: Sequence[str] = (),
) -> None:
    """Write the page. `sections` are HTML from the functions above, and follow the subjects."""
    outliers = _outliers(jobs)

    def rank(job: Job) -> tuple[bool, bool, float]:
        is_suspect = job in outliers or bool(job.figures.get("doubts"))
        score = _figure(job, "score")
        return job.error is None, not is_suspect, 2.0 if np.isnan(score) else score

    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        '<meta name="viewport" content="width=device-width">',
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head><body>",
        heading(title, 1),
        f"<p>{_KEY}</p><main>",
        *(_card(job, job in outliers) for job in sorted(jobs, key=rank)),
        "</main>",
        *sections,
        heading("Settings"),
        table(["hamflow", __version__], settings.items()),
        "</body></html>\n",
    ]
    output.write_text(folder / PAGE, "\n".join(parts))


def _image(data: str, kind: str, description: str) -> str:
    return (
        f'<img src="data:image/{kind};base64,{html.escape(data)}" alt="{html.escape(description)}">'
    )


def _text(value: object) -> str:
    value = output.plain(value)
    return html.escape(
        "–" if value is None else f"{value:.3g}" if type(value) is float else str(value)
    )


def _figure(job: Job, key: str) -> float:
    value = cast(float | None, job.figures.get(key))
    return np.nan if value is None else value


def _outliers(jobs: Sequence[Job]) -> set[Job]:
    """The fits whose distance, or whose shortfall from a perfect score, is far above the rest."""
    fitted = [job for job in jobs if np.isfinite(_figure(job, "score") + _figure(job, "distance"))]
    if len(fitted) < _FEWEST_FOR_OUTLIERS:
        return set()
    distances, scores = (
        np.array([_figure(j, key) for j in fitted]) for key in ("distance", "score")
    )
    # Scores above 0.95 differ by nothing that shows in a picture.
    logs = np.log(np.c_[np.maximum(distances, np.finfo(float).tiny), np.maximum(1 - scores, 0.05)])
    excess = logs - np.median(logs, axis=0)
    spread = np.maximum(np.median(np.abs(excess), axis=0), _LEAST_SPREAD)
    return {
        job for job, own in zip(fitted, excess, strict=True) if (own > _OUTLYING * spread).any()
    }


def _card(job: Job, is_outlier: bool) -> str:
    row, name = job.row, html.escape(job.name)
    doubts = [*filter(None, [row["error"]]), *cast(list[str], row["doubts"] or [])]
    marks = ["outlier"] * is_outlier + [str(row["status"])] * (not job.figures)
    figures = [f"{key} {_text(row[key])}" for key in _FIGURES if row[key] is not None]
    parts = [
        '<article class="suspect">' if doubts or marks else "<article>",
        f"<h3><span>{name}</span>{''.join(f' <mark>{mark}</mark>' for mark in marks)}</h3>",
        _image(job.picture, "jpeg", f"The fit of {job.name}") if job.picture else "",
        f"<p>{', '.join(figures + ['mirrored'] * bool(row['mirrored']))}</p>",
        f"<ul>{''.join(f'<li>{_text(doubt)}</li>' for doubt in doubts)}</ul>" if doubts else "",
        "</article>",
    ]
    return "".join(parts)
