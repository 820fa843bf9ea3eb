"""Permutation tests of a linear model, from the subjects' inner products alone."""

import collections
import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..._base.spelling import option
from ..._data.shapes import real_array
from .values import are_groups, as_column, check_values, design_of

Basis = Float[np.ndarray, "subjects terms"]
Gram = Float[np.ndarray, "subjects subjects"]

_ENTRIES = 2**21  # numbers of the permuted bases that are held at once, which is 16 MB
_TIE = 1e-11  # two shares of the variance that are this close are equal but for round-off
_COLLINEAR = 1e-8  # a unit column with less than this outside a basis adds nothing to the basis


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


def permutation_test(
    gram: ArrayLike,
    values: ArrayLike,
    *,
    permutations: int = 9999,
    seed: int = 0,
    adjust: Mapping[str, ArrayLike] | ArrayLike | None = None,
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
    column = check_values(values, names, "values")
    others = {} if adjust is None else adjust if isinstance(adjust, Mapping) else {"adjust": adjust}
    nuisance, tested = bases_of(column, others, names, "values")
    freedom = tested.shape[1], len(column) - nuisance.shape[1] - tested.shape[1]

    total = np.trace(_residual_gram(products, nuisance[:, :1]))
    variances, axes = np.linalg.eigh(_residual_gram(products, nuisance))
    floor = len(column) * np.finfo(float).eps * np.abs(products).max()
    if variances.sum() <= 8 * floor:
        beyond = f" beyond what {option('adjust')} explains" if total > 8 * floor else ""
        raise ValueError(f"The subjects do not differ{beyond}, so there is nothing to test.")
    kept = np.abs(variances) > floor  # so that the work grows only with the rank
    variances, axes = variances[kept], axes[:, kept]
    model = np.hstack([nuisance[:, 1:], tested])

    def sums_of_squares(orders: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each order of the subjects: the explained sum, and that sum plus the residual."""
        rows = model.T[:, orders].reshape(-1, len(column))
        shares = ((rows @ axes) ** 2 @ variances).reshape(-1, len(orders))
        return shares[-freedom[0] :].sum(0), variances.sum() - shares[: -freedom[0]].sum(0)

    explained, whole = (x.item() for x in sums_of_squares(np.arange(len(column))[None]))
    as_large = 1  # the observed order counts as one permutation
    for orders in _random_orders(len(column), permutations, seed, _ENTRIES // model.size + 1):
        part, out_of = sums_of_squares(orders)  # F rises with part / out_of
        as_large += int(np.sum(part >= explained / whole * out_of - _TIE * whole))
    residual = whole - explained
    is_exact = residual <= _TIE * whole
    return PermutationTest(
        r2=float(np.clip(explained / total, 0, 1)),
        p=as_large / (permutations + 1),
        statistic=np.inf if is_exact else explained / freedom[0] / (residual / freedom[1]),
        degrees_of_freedom=freedom,
        permutations=int(permutations),
        groups=dict(collections.Counter(sorted(column.tolist()) if are_groups(column) else [])),
        adjusted=tuple(others),
    )


def bases_of(
    values: ArrayLike, adjust: Mapping[str, ArrayLike], names: Sequence[str], what: str
) -> tuple[Basis, Basis]:
    """Two orthonormal bases: of the constant with `adjust`, and of what `values` add to those.

    A model that cannot be tested is refused, with a message that calls the values `what`. No shapes
    are needed, so a command can check its tests before it fits anything.
    """
    nuisance = np.full((len(names), 1), len(names) ** -0.5)
    for name, other in adjust.items():
        design = design_of(as_column(other, names, f"{option('adjust')}: {name!r}"))
        nuisance = np.hstack([nuisance, _basis_beyond(design, nuisance)])
    tested = _basis_beyond(design_of(check_values(values, names, what)), nuisance)
    if not tested.shape[1]:
        raise ValueError(
            f"{what} follows wholly from {option('adjust')}, so nothing is left to test. Adjust "
            "for less."
        )
    if nuisance.shape[1] + tested.shape[1] >= len(names):
        raise ValueError(
            f"{what} and {option('adjust')} together fit any {len(names)} subjects exactly. Adjust "
            "for less, or give more subjects."
        )
    return nuisance, tested


def _basis_beyond(design: Basis, basis: Basis) -> Basis:
    """An orthonormal basis of what the columns of `design` add to an orthonormal `basis`."""
    vectors, lengths, _ = np.linalg.svd(design - basis @ (basis.T @ design), full_matrices=False)
    return vectors[:, lengths > _COLLINEAR]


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
    half = gram - basis @ (basis.T @ gram)
    return half - (half @ basis) @ basis.T


def _random_orders(subjects: int, count: int, seed: int, batch: int) -> Iterator[np.ndarray]:
    """Random permutations, a batch at a time. They do not depend on the size of the batches."""
    rng = np.random.default_rng(seed)
    for start in range(0, count, batch):
        yield rng.permuted(np.tile(np.arange(subjects), (min(batch, count - start), 1)), axis=1)
