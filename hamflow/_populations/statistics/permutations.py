"""Permutation tests of a linear model, from the subjects' inner products alone."""

import collections
import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base.spelling import option
from ..._data.shapes import real_array
from .model import Basis, LinearModel, residuals
from .values import are_groups

Gram = Float[np.ndarray, "subjects subjects"]

_ENTRIES = 2**21  # numbers of the permuted bases that are held at once, which is 16 MB
_TIE = 1e-11  # two shares of the variance that are this close are equal but for round-off
_TINY = 1e-280  # a sum of squares that stands for 0, and can still be divided by


@dataclasses.dataclass(frozen=True)
class PermutationTest:
    """The result of testing whether shape depends on a group or a covariate.

    `Atlas.test` returns it. The subjects' momenta are regressed on the groups or the covariate,
    with sums of squares taken in the kernel's metric. The regression is then repeated with the
    subjects in random orders, to see how often chance alone explains as much.

    Attributes:
        r2: The fraction of the total variance that the groups or the covariate explain, beyond
            whatever was adjusted for.
        p: The p-value, (1 + b)/(1 + `permutations`), where b permutations gave a statistic at least
            as large as the observed one. It is therefore never 0.
        statistic: The pseudo-F, (explained/ν₁)/(residual/ν₂), of the two sums of squares.
        degrees_of_freedom: (ν₁, ν₂), those of the explained and of the residual sum of squares.
        permutations: The number of permutations that were drawn.
        groups: The number of subjects in each group. It is empty for a covariate.
        adjusted: The names of the columns that were adjusted for.
        permuted: What was permuted: the "shapes"; or where subjects were named, whole "subjects",
            or the "visits" within each subject. For visits, R² is of the variance within subjects.

    Examples:
        >>> boxes = [[[-w, -1], [w, -1], [w, 1], [-w, 1]] for w in (0.8, 0.9, 1.2, 1.3)]
        >>> test = hf.atlas([hf.io.Shape(box) for box in boxes]).test(["a", "a", "b", "b"])
        >>> test.groups, round(test.r2, 1), round(test.p, 1)  # four subjects can show no less
        ({'a': 2, 'b': 2}, 0.9, 0.3)
    """

    r2: float
    p: float
    statistic: float
    degrees_of_freedom: tuple[int, int]
    permutations: int
    groups: dict[str, int]
    adjusted: tuple[str, ...]
    permuted: Literal["shapes", "subjects", "visits"] = "shapes"


def permutation_test(
    gram: ArrayLike,
    values: ArrayLike,
    *,
    permutations: int = 9999,
    seed: int = 0,
    adjust: Mapping[str, ArrayLike] | ArrayLike | None = None,
    subject: ArrayLike | None = None,
    names: Sequence[str] | None = None,
) -> PermutationTest:
    """Test whether the subjects depend on `values`, given only their inner products.

    Args:
        gram: The matrix of the subjects' inner products, centred or not.
        values: A value for each subject: strings or truth values for groups, or numbers for a
            covariate.
        permutations: How many permutations to draw.
        seed: The seed from which they are drawn.
        adjust: Another column of values, or several by name, whose effect is taken out first. The
            residuals are then permuted, by the method of Freedman and Lane.
        subject: Whose each shape is, if some have several. `LinearModel` says what follows.
        names: The subjects' names, for messages.
    """
    products = _checked_gram(gram)
    if isinstance(permutations, bool) or not (
        isinstance(permutations, numbers.Integral) and permutations > 0
    ):
        raise ValueError(
            f"{option('permutations')} must be a whole number of 1 or more, not {permutations!r}."
        )
    names = [f"#{index}" for index in range(len(products))] if names is None else names
    others = {} if adjust is None else adjust if isinstance(adjust, Mapping) else {"adjust": adjust}
    model = LinearModel.of(values, others, names, "values", subject)
    products = model.rows(model.rows(products).T)
    total = np.trace(_residual_gram(products, model.intercepts))
    variances, axes = np.linalg.eigh(_residual_gram(products, model.nuisance))
    floor = len(products) * np.finfo(float).eps * np.abs(products).max()
    if variances.sum() <= 8 * floor:
        beyond = f" beyond what {option('adjust')} explains" if total > 8 * floor else ""
        raise ValueError(f"The subjects do not differ{beyond}, so there is nothing to test.")
    kept = np.abs(variances) > floor  # so that the work grows only with the rank
    found = permute(model, axes[:, None, kept], variances[kept], permutations, seed)
    column = model.column
    return PermutationTest(
        r2=float(np.clip(found.explained[0] / total, 0, 1)),
        p=float(found.p[0]),
        statistic=float(found.f[0]),
        degrees_of_freedom=model.freedom,
        permutations=int(permutations),
        groups=dict(collections.Counter(sorted(column.tolist()) if are_groups(column) else [])),
        adjusted=tuple(others),
        permuted="shapes" if subject is None else "subjects" if model.blocks is None else "visits",
    )


class Permuted(NamedTuple):
    """For each place: the explained sum of squares, the pseudo-F, and its p-value."""

    explained: Float[np.ndarray, " places"]
    f: Float[np.ndarray, " places"]
    p: Float[np.ndarray, " places"]


def permute(
    model: LinearModel,
    data: Float[np.ndarray, "rows places k"],
    weights: Float[np.ndarray, " k"],
    permutations: int,
    seed: int,
) -> Permuted:
    """Test the model at each place, against the greatest statistic over all the places.

    The data are residuals from the model's nuisance, and their squares count with these weights.
    """
    terms, flat = np.hstack([model.adjusted, model.tested]).T, data.reshape(len(data), -1)
    (tested, left), total = model.freedom, np.sum(data**2 @ weights, axis=0)

    def sums_of_squares(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each order of the rows: the explained sum, and that sum plus the residual."""
        sums = terms[:, orders].reshape(-1, len(data)) @ flat
        shares = ((sums**2).reshape(-1, len(weights)) @ weights).reshape(
            len(terms), len(orders), -1
        )
        return shares[-tested:].sum(0), np.maximum(total - shares[:-tested].sum(0), _TINY)

    (explained,), (whole,) = sums_of_squares(np.arange(len(data))[None])
    greatest = []  # of part / out_of, with which F rises
    for orders in model.orders(permutations, seed, _ENTRIES // len(terms) // max(flat.shape) + 1):
        part, out_of = sums_of_squares(orders)
        greatest.append(np.max((part + _TIE * whole) / out_of, axis=1))
    smaller = np.searchsorted(np.sort(np.concatenate(greatest)), explained / whole)
    residual = whole - explained
    with np.errstate(divide="ignore"):
        f = explained / tested / np.where(residual > _TIE * whole, residual / left, 0)
    # The observed order counts as one permutation.
    return Permuted(explained, f, (1 + permutations - smaller) / (1 + permutations))


def _checked_gram(gram: ArrayLike) -> Gram:
    products = real_array(gram, "gram")
    is_square = products.ndim == 2 and products.shape[0] == products.shape[1] > 0
    if not (
        is_square
        and np.isfinite(products).all()
        and np.abs(products - products.T).max() <= 1e-4 * np.abs(products).max()
    ):
        raise ValueError("gram must be a finite, symmetric matrix with a row for each subject.")
    return (products + products.T) / 2


def _residual_gram(gram: Gram, basis: Basis) -> Gram:
    """The inner products of the residuals from a regression on an orthonormal basis."""
    return residuals(residuals(gram, basis).T, basis)
