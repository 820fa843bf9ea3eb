"""Choose the ridge, the scale of the head's random features, and ν from a table.

The head comes first, with the flow at rest. It is then a Gaussian process, whose marginal
likelihood has a closed form that uses every row. The flow has no such form, so ν is lowered step by
step for as long as that helps on rows that are held out.
"""

import dataclasses
import itertools
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from .. import kernels, losses
from .._base import checks
from .._base.errors import SolveError
from .._base.progress import doing
from .._base.spelling import option
from .._fitting import fit_quietly
from ._encoding import Encoding, InputRows, RowWeights, Targets
from ._settings import Settings
from ._task import Task, budget, flow_at_rest, make_task, random_head

_SCALES = 0.25, 0.6, 1.5, 4.0, 10.0  # from nearly linear features to nearly steps
_RIDGES = np.outer(10.0 ** np.arange(-10, 7), [1, 2, 5]).ravel()
_LEAST_RIDGE = 1e-9  # relative to K(x, x). A smaller one leaves too few digits in the objective.
_NUS = 1.0, 0.03, 0.01, 0.003, 0.001, 0.0003  # for targets of variance 1. At 1 little moves.
_ROUGH_EVALUATIONS, _ROUGH_TOL = 20, 1e-3  # for each ν, whose fit starts from the one before

_MOST_ROWS = 4096  # that the choice looks at, which bounds its time
_MOST_ROWS_WITHOUT_FEATURES = 1024  # since such a head costs the cube of the rows
_FOLDS = 4
_FEWEST_ROWS = 40  # With fewer, the rows that are held out cannot show that a flow helps.

# Copies of a row and large weights are usually no new evidence, and to count them would overfit.
# But in a table of a few categories rows repeat by chance, so they do count up to this total.
_TRUSTED_REPEATS = 100

# In standard errors of the difference between two costs on the held-out rows: how much worse a ν
# must be to end the search, and how much better to be preferred to a larger ν.
_CLEARLY_WORSE, _CLEARLY_BETTER = 1.0, 0.5


class DistinctRows(NamedTuple):
    """A table's distinct rows of positive weight, in an order that does not depend on the table's.

    Attributes:
        rows: The index in the table of a copy of each.
        weights: The total weight of the copies of each.
        place: For each row of the table, its place among them, or −1 if it has no weight.
    """

    rows: Int[np.ndarray, " distinct"]
    weights: Float[np.ndarray, " distinct"]
    place: Int[np.ndarray, " n"]

    @classmethod
    def of(cls, x: InputRows, y: Targets, weights: RowWeights | None) -> "DistinctRows":
        weights = np.ones(len(x)) if weights is None else weights
        (kept,) = np.nonzero(weights)
        codes = y[kept] if y.dtype.kind == "f" else np.unique(y[kept], return_inverse=True)[1]
        # Equal rows have equal sums along a random direction, and unequal rows almost never do.
        keys, rng = np.zeros(len(kept)), np.random.default_rng(0)
        for column in itertools.chain((c[kept] for c in x.T), codes.reshape(len(kept), -1).T):
            column = column.astype(float) / (np.abs(column).max() or 1)
            keys += rng.normal() * (column - column.min()) / (np.ptp(column) or 1)
        _, first, among_kept = np.unique(keys, return_index=True, return_inverse=True)
        place = np.full(len(x), -1)
        place[kept] = among_kept
        return cls(kept[first], np.bincount(among_kept, weights[kept]), place)

    def sample(self, size: int) -> tuple[Int[np.ndarray, " size"], RowWeights]:
        """Evenly spaced rows and their weights. If there are too few, rows of weight 0 follow."""
        count = len(self.rows)
        spaced = np.linspace(0, count - 1, min(count, size)).astype(int)
        padding = 0, size - len(spaced)
        return np.pad(self.rows[spaced], padding, "edge"), np.pad(self.weights[spaced], padding)


def is_choosing(settings: Settings, columns: int) -> bool:
    """Whether the settings leave anything to choose, with a loss that allows a choice.

    Optimal recovery and a head of vector fields take no weights, and so can hold no rows out.
    """
    is_open = settings.ridge is None or (settings.nu is None and settings.layers != 0)
    head = settings.head_kernel
    if head is not None:
        kernels.require_kernel(option("head_kernel"), head)
    is_scalar = head is None or kernels.is_scalar(head, jnp.zeros((1, columns)))
    return is_open and is_scalar and settings.loss != "recovery"


def chosen(
    x: InputRows,
    y: Targets,
    settings: Settings,
    encoding: Encoding,
    dtype: np.dtype,
    weights: RowWeights | None,
) -> Settings:
    """The settings with ν and the ridge filled in, and the head's kernel if the ridge was open."""
    if not is_choosing(settings, x.shape[1]):
        return settings.with_prices()
    # Whatever is wrong with the whole table or the settings is refused before time is spent here.
    classify = encoding.classes is not None
    make_task(x, y, settings, classify=classify, dtype=dtype, weights=weights, encoding=encoding)
    head = settings.head_kernel
    has_features = head is None or kernels.feature_space(head) is not None
    size = min(len(x), _MOST_ROWS if has_features else _MOST_ROWS_WITHOUT_FEATURES)
    rows, totals = DistinctRows.of(x, y, weights).sample(size)

    def task_of(settings: Settings) -> Task:
        table = x[rows], y[rows]
        return make_task(
            *table, settings, classify=classify, dtype=dtype, weights=totals, encoding=encoding
        )

    if settings.ridge is None:
        settings = _with_head(
            task_of(dataclasses.replace(settings, loss="ridge")), settings, totals
        )
    if settings.nu is None and settings.layers != 0:
        settings = dataclasses.replace(
            settings, nu=_validated_nu(task_of(settings), settings, totals)
        )
    return settings.with_prices()


class _Evidence(NamedTuple):
    """The best ridge for one kernel, with −2/N times its log marginal likelihood, and the noise."""

    surprise: float
    ridge: float
    noise: float


@doing("choosing the ridge")
def _with_head(task: Task, settings: Settings, weights: RowWeights) -> Settings:
    """Add the head's kernel and the ridge under which the targets are likeliest."""
    heads = [task.loss.kernel]
    if settings.head_kernel is None:
        # With biases as large as the weights, the features bend all over the data. With small ones
        # they are nearly odd functions, and a sum of them cannot follow an even trend.
        (rows, dim), dtype = task.points.shape, task.points.dtype
        heads = [random_head(settings, rows, dim, dtype, scale=s, bias_scale=s) for s in _SCALES]
    found = [_evidence(head, task, weights) for head in heads]
    best = int(np.argmin([each.surprise for each in found]))
    ridge, noise = found[best].ridge, found[best].noise
    if settings.loss != "ridge":
        # As in discriminant analysis, a logit is about the least-squares score over the variance
        # of the noise. The same prior on the scores is therefore this ridge on the logits.
        ridge = max(float(f"{ridge * noise / 2:.1g}"), _least_ridge_of_logits(task))
    return dataclasses.replace(settings, head_kernel=heads[best], ridge=ridge)


def _least_ridge_of_logits(task: Task) -> float:
    """Classes that can be separated show no noise, and without a ridge their logits diverge."""
    return 1e-6 if task.points.dtype == np.float64 else 1e-3


@eqx.filter_jit
def _normal_equations(
    kernel: kernels.AbstractKernel, points: InputRows, targets: np.ndarray, shares: RowWeights
) -> tuple[Array, Array, bool]:
    """FᵀF and FᵀY if the kernel has fewer features than points, or else K and Y, all weighted."""
    design = losses.DesignMatrix.at(checks.cast(kernel, points.dtype), jnp.asarray(points))
    design = design.scaled(jnp.sqrt(shares))
    y = jnp.sqrt(shares)[:, None] * targets
    right = y if design.features is None else design.features.T @ y
    return design.smaller_gram(), right, design.has_features


def _evidence(kernel: kernels.AbstractKernel, task: Task, weights: RowWeights) -> _Evidence:
    """Maximise the marginal likelihood over the ridge, and over the noise in closed form.

    If J is the least cost of the head and e are the eigenvalues of K/N, then the noise has the
    variance J, and −2/N times the log likelihood is log J + Σ log(1 + e/λ)/N and a constant.
    """
    shares = weights / weights.sum()
    count = max(np.count_nonzero(weights), min(weights.sum(), _TRUSTED_REPEATS))
    y = np.asarray(task.loss.targets, float).reshape(len(shares), -1)
    gram, right, has_features = _normal_equations(kernel, task.points.astype(float), y, shares)
    if not np.isfinite(gram).all():
        task.loss.head(task.points)  # which raises an error that names the cause
    values, vectors = np.linalg.eigh(np.asarray(gram))
    values = np.maximum(values, 0)
    floor = max(_LEAST_RIDGE, 100 * np.finfo(task.points.dtype).eps) * values.sum()
    ridges = _RIDGES[min(np.searchsorted(_RIDGES, floor), len(_RIDGES) - 1) :, None]
    squares = np.sum((vectors.T @ np.asarray(right)) ** 2, axis=1)
    explained = np.sum(squares * (1 if has_features else values) / (values + ridges), axis=1)
    total = np.sum(shares[:, None] * y**2) or 1.0
    cost = np.maximum(total - explained, np.finfo(float).eps * total)
    surprise = np.log(cost) + np.sum(np.log1p(values / ridges), axis=1) / count
    k = int(np.argmin(surprise))
    return _Evidence(surprise[k], float(f"{ridges[k, 0]:.1g}"), cost[k] / y.shape[1])


@doing("choosing nu")
def _validated_nu(task: Task, settings: Settings, weights: RowWeights) -> float:
    """The largest ν than which no other is clearly better on a quarter of the rows.

    Rows are held out by giving them no weight, so that all the fits share their compiled code.
    """
    loss, flow = task.loss, flow_at_rest(task, settings.layers)
    assert flow is not None and not isinstance(loss, losses.OptimalRecovery)
    targets = np.asarray(loss.targets, float)
    size = np.average(np.max(targets.reshape(len(targets), -1) ** 2, axis=1), weights=weights)
    nus = [float(f"{nu * (size or 1):.1g}") for nu in _NUS]
    if np.count_nonzero(weights) < _FEWEST_ROWS:
        return nus[0]
    is_held_out = np.arange(len(weights)) % _FOLDS == _FOLDS - 1
    on_the_rest = losses.reweighted(loss, np.where(is_held_out, 0, weights))
    shares = weights[is_held_out] / weights[is_held_out].sum()
    evaluations = int(np.clip(budget(task, settings) // 4, 1, _ROUGH_EVALUATIONS))

    def held_out_costs(end: Array) -> Float[np.ndarray, " n"]:
        return np.asarray(losses.row_costs(on_the_rest, end), np.float64)[is_held_out]

    def is_worse(costs: np.ndarray, than: np.ndarray, errors: float) -> bool:
        excess = shares @ (costs - than)
        return not excess <= errors * np.linalg.norm(shares * (costs - than - excess))

    tried = [held_out_costs(flow.points)]  # The flow at rest stands for the largest ν.
    best = tried[0]
    for nu in nus[1:]:
        try:
            result = fit_quietly(
                flow, on_the_rest, nu=nu, tol=_ROUGH_TOL, max_evaluations=evaluations
            )
        except SolveError:  # A flow that blows up is no candidate, and nor is any that is cheaper.
            break
        if result.status == "interrupted":
            raise KeyboardInterrupt
        flow, costs = result.flow, held_out_costs(result.points)
        if is_worse(costs, best, _CLEARLY_WORSE):
            break
        tried.append(costs)
        best = min(best, costs, key=lambda each: shares @ each)
    good = (k for k, costs in enumerate(tried) if not is_worse(costs, best, _CLEARLY_BETTER))
    return nus[next(good, 0)]
