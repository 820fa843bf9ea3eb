"""`samples`: the energy and the errors of networks against the number of rows that they learn."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from ..._base import checks
from ..._base.errors import HamflowWarning, some
from ..._base.spelling import option
from ..._fitting import Model
from ..._flows import LayerFlow, own_determinants
from ..._supervised import Settings, Trained, train
from .._types import Callback, Row, RowCallback

Table = tuple[np.ndarray, np.ndarray]
"""Inputs with a row for each sample, and their targets."""

_HELD_OUT = 0.2  # of the rows, if no others are given for the test
_SIZES = 5  # each of which is half of the next
_FEWEST = 10  # rows in a default size
_MEASURES = ("energy", "objective", "train_error", "test_error")
_MOST_CLASSES = 20  # whole numbers with more values are a quantity


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SampleStudy:
    """The result of `samples`.

    Attributes:
        rows: A row for each N and L. It has `n` and `layers`; the means over the draws of the
            `energy`, the `objective`, the `train_error` and the `test_error`; the standard error of
            each, as in `energy_sem`; and how many fits are `unconverged`, or have `folds`.
        error: What the errors are: "mean squared error", in the targets' units, or "share
            misclassified".
        models: For each (N, L), the `hf.Model` of the last draw. It works in standardised units.
    """

    rows: list[Row]
    error: str
    models: dict[tuple[int, int], Model] = dataclasses.field(default_factory=dict)


def samples(
    X: ArrayLike,
    y: ArrayLike,
    *,
    sizes: Sequence[int] | None = None,
    layers: Sequence[int] = (0, 2, 4, 8),
    draws: int = 3,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    classify: bool | None = None,
    seed: int = 0,
    callback: Callback | None = None,
    on_row: RowCallback | None = None,
    **settings: Any,
) -> SampleStudy:
    """Train networks of each depth on ever more rows of a table, and measure them.

    This is the experiment of section 3 of Smirnov, Hamzi and Owhadi (2022). If the networks have a
    mean-field limit, their energy settles as N grows. Each draw shuffles the rows and takes the
    first N, so within a draw the samples are nested, and all depths learn from the same rows.

    Args:
        X: The inputs, of the shape (rows, columns).
        y: The targets: one or several columns of numbers, or a label for each row.
        sizes: The numbers N of rows. By default they halve four times from all that there are.
        layers: The depths L. With 0 the head is fitted alone.
        draws: How many samples are drawn at each N.
        test: Inputs and targets that no fit sees. By default a fifth of the rows are set aside.
        classify: Whether y holds labels. By default it does if it is one column of text, or of
            integers with at most 20 values.
        seed: The seed from which the samples are drawn.
        callback: Called with the number of fits done and their total.
        on_row: Called with each row of the table as soon as it is finished.
        **settings: The parameters of `FlowRegressor`, such as `nu`, `ridge` and `activation`. One
            ν and one ridge serve all the fits, so that their energies compare. Both are 0.01
            unless they are given.

    Examples:
        >>> x = np.linspace(-2, 2, 50)[:, None]
        >>> study = hf.studies.samples(x, x[:, 0] ** 2, sizes=[40], layers=[0, 1], features=8)
        >>> [row["energy"] > 0 for row in study.rows]
        [False, True]
        >>> figure = hf.plot.samples(study)
    """
    known = {field.name for field in dataclasses.fields(Settings)}
    if unknown := sorted(settings.keys() - known):
        raise ValueError(f"samples has no option {some(unknown)}. See those of FlowRegressor.")
    rng = np.random.default_rng(checks.count("seed", seed, least=0))
    x, targets = _table(X, y, "X and y")
    classify = _has_labels(targets) if classify is None else classify
    if test is None:
        unseen, seen = np.split(rng.permutation(len(x)), [max(int(_HELD_OUT * len(x)), 1)])
        test, x, targets = (x[unseen], targets[unseen]), x[seen], targets[seen]
    held_out = _table(*test, "The test's inputs and targets")
    if held_out[0].shape[1] != x.shape[1]:
        raise ValueError(f"The test has {held_out[0].shape[1]} inputs, and X has {x.shape[1]}.")
    counts = _checked_sizes(sizes, len(x))
    depths = sorted({checks.count("layers", count, least=0) for count in np.ravel(layers)})
    orders = [_shuffled(targets, classify, rng) for _ in range(checks.count("draws", draws))]
    rows: list[Row] = []
    models = {}
    for n in counts:
        for depth in depths:
            runs: list[Row] = []
            own = Settings(**settings, layers=depth).with_prices()
            for order in orders:
                if callback is not None:
                    callback(len(rows) * draws + len(runs), len(counts) * len(depths) * draws)
                table = x[order[:n]], targets[order[:n]]
                trained = _trained_quietly(table, own, classify)
                runs.append(_measured(trained, table, held_out))
            models[n, depth] = trained.model
            rows.append({"n": n, "layers": depth} | _over_draws(runs))
            if on_row is not None:
                on_row(dict(rows[-1]))
    if doubtful := [f"({r['n']}, {r['layers']})" for r in rows if r["unconverged"] or r["folds"]]:
        checks.warn(
            f"At (N, L) = {some(doubtful)}, some fits did not converge or have layers that fold. "
            f"Raise {option('nu')}, or take more layers."
        )
    error = "share misclassified" if classify else "mean squared error"
    return SampleStudy(rows=rows, error=error, models=models)


def _table(X: ArrayLike, y: ArrayLike, name: str) -> Table:
    x, targets = np.asarray(X), np.asarray(y)
    if x.ndim != 2 or x.dtype.kind not in "fiub" or targets.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"{name} must be a table of numbers, and a target for each of its rows, but they have "
            f"the shapes {x.shape} and {targets.shape}."
        )
    if not (np.isfinite(x).all() and (targets.dtype.kind != "f" or np.isfinite(targets).all())):
        raise ValueError(f"{name} have missing or infinite values. Fill them, or drop their rows.")
    return x if x.dtype == np.float32 else x.astype(float), targets


def _has_labels(y: np.ndarray) -> bool:
    is_few = len(np.unique(y)) <= min(_MOST_CLASSES, len(y) / 2)
    return y.ndim == 1 and y.dtype.kind != "f" and (y.dtype.kind not in "iu" or is_few)


def _checked_sizes(sizes: Sequence[int] | None, rows: int) -> list[int]:
    halved = [rows // 2**k for k in range(_SIZES) if not k or rows // 2**k >= _FEWEST]
    counts = {
        checks.count("sizes", n, least=2) for n in np.ravel(halved if sizes is None else sizes)
    }
    if max(counts) > rows:
        raise ValueError(
            f"Only {rows} rows are left to learn from, and {option('sizes')} asks for "
            f"{max(counts)}. Give smaller sizes."
        )
    return sorted(counts)


def _shuffled(y: np.ndarray, classify: bool, rng: np.random.Generator) -> np.ndarray:
    """A random order of the rows. One of each class goes first, so that no sample lacks any."""
    order = rng.permutation(len(y))
    if not classify:
        return order
    first = np.unique(y[order], return_index=True)[1]
    return np.r_[order[first], np.delete(order, first)]


def _trained_quietly(table: Table, settings: Settings, classify: bool) -> Trained:
    x, y = table
    with warnings.catch_warnings(action="ignore", category=HamflowWarning):  # the rows say it all
        trained = train(x, y if classify else y.astype(float), settings, classify=classify)
    if trained.status == "interrupted":
        raise KeyboardInterrupt
    return trained


def _measured(trained: Trained, table: Table, held_out: Table) -> Row:
    def error(x: np.ndarray, y: np.ndarray) -> float:
        quality = trained.quality(trained.predict(x), y)
        return 1 - quality["accuracy"] if "accuracy" in quality else quality["rmse"] ** 2

    flow = trained.model.flow
    with jax.enable_x64(True):
        has_points = isinstance(flow, LayerFlow) and len(flow.points)
        folds = has_points and bool(np.any(own_determinants(flow) <= 0))  # type: ignore[arg-type]
    return {
        "energy": trained.energy,
        "objective": trained.objective,
        "train_error": error(*table),
        "test_error": error(*held_out),
        "unconverged": trained.status != "converged",
        "folds": bool(folds),
    }


def _over_draws(runs: list[Row]) -> Row:
    row: Row = {}
    for key in _MEASURES:
        values = [run[key] for run in runs]
        row[key] = float(np.mean(values))
        row[f"{key}_sem"] = float(np.std(values, ddof=1) / len(runs) ** 0.5) if runs[1:] else None
    return row | {key: sum(run[key] for run in runs) for key in ("unconverged", "folds")}
