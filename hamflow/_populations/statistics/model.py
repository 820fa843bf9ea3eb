"""The linear model of a test, and the orders in which its shapes may be permuted."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from ..._base.spelling import option
from .values import Column, as_column, check_values, design_of
from .visits import Visits

Basis = Float[np.ndarray, "rows terms"]

_COLLINEAR = 1e-8  # a unit column with less than this outside a basis adds nothing to the basis


@dataclasses.dataclass(frozen=True)
class LinearModel:
    """What is tested and what is taken out first, as bases that are orthonormal together.

    Where subjects have several visits, there are two cases. If the tested values vary within a
    subject, a row is a visit, each subject has its own intercept, and visits are permuted within
    their subject. Otherwise a row is the mean of a subject's visits, and subjects are permuted.

    Attributes:
        column: The tested value of each row.
        design: The columns of those values in a design matrix.
        intercepts: The basis of the constant, or of each subject's own constant.
        adjusted: The basis of what the columns to adjust for add to the intercepts.
        tested: The basis of what the tested values add to both.
        blocks: The subject of each row, if rows are permuted only within their subjects.
        means: The matrix that takes shapes to rows, if a row is the mean of several.
    """

    column: Column
    design: Basis
    intercepts: Basis
    adjusted: Basis
    tested: Basis
    blocks: Int[np.ndarray, " rows"] | None
    means: Float[np.ndarray, "rows shapes"] | None

    @classmethod
    def of(
        cls,
        values: ArrayLike,
        adjust: Mapping[str, ArrayLike],
        names: Sequence[str],
        what: str,
        subject: ArrayLike | None = None,
    ) -> Self:
        """The model of the named shapes, or an error that calls the values `what`.

        No shapes are needed, so a command can check its tests before it fits anything.
        """
        column, blocks, means = check_values(values, names, what), None, None
        others = [
            design_of(as_column(other, names, f"{option('adjust')}: {name!r}"))
            for name, other in adjust.items()
        ]
        visits = Visits.of(np.arange(len(names)) if subject is None else subject, names)
        if visits.varies(column).any():
            blocks, intercepts = visits.owners, visits.means.T * np.sqrt(visits.counts)
        else:
            if len(visits.subjects) < len(names):
                means, others = visits.means, [visits.means @ other for other in others]
                column = check_values(column[visits.firsts], visits.subjects, what)
            intercepts = np.full((len(column), 1), len(column) ** -0.5)
        nuisance, design = intercepts, design_of(column)
        for other in others:
            nuisance = np.hstack([nuisance, _basis_beyond(other, nuisance)])
        tested = _basis_beyond(design, nuisance)
        if not tested.shape[1]:
            raise ValueError(
                f"{what} follows wholly from {option('adjust')}, so nothing is left to test. "
                "Adjust for less."
            )
        if nuisance.shape[1] + tested.shape[1] >= len(column):
            raise ValueError(
                f"{what} and {option('adjust' if blocks is None else 'subject')} together fit any "
                f"{len(column)} subjects exactly. Adjust for less, or give more subjects."
            )
        adjusted = nuisance[:, intercepts.shape[1] :]
        return cls(column, design, intercepts, adjusted, tested, blocks, means)

    @property
    def nuisance(self) -> Basis:
        """The basis of all that is taken out before the test."""
        return np.hstack([self.intercepts, self.adjusted])

    @property
    def freedom(self) -> tuple[int, int]:
        """The degrees of freedom of the explained and of the residual sum of squares."""
        tested = self.tested.shape[1]
        return tested, len(self.column) - self.nuisance.shape[1] - tested

    def rows(self, data: Float[np.ndarray, "shapes ..."]) -> Float[np.ndarray, "rows ..."]:
        """The model's rows of something that each shape has."""
        return data if self.means is None else np.tensordot(self.means, data, 1)

    def orders(self, count: int, seed: int, batch: int) -> Iterator[Int[np.ndarray, "batch rows"]]:
        """Random permutations, a batch at a time. They do not depend on the size of the batches."""
        rng, rows = np.random.default_rng(seed), len(self.column)
        for start in range(0, count, batch):
            orders = np.tile(np.arange(rows), (min(batch, count - start), 1))
            if self.blocks is None:
                yield rng.permuted(orders, axis=1)
            else:
                shuffled = np.argsort(self.blocks + rng.random(orders.shape), axis=1)
                orders[:, np.argsort(self.blocks)] = shuffled
                yield orders


def residuals(data: Float[np.ndarray, "rows ..."], basis: Basis) -> np.ndarray:
    """What a regression on an orthonormal basis leaves of the data."""
    return data - np.tensordot(basis, np.tensordot(basis.T, data, 1), 1)


def _basis_beyond(design: Basis, basis: Basis) -> Basis:
    """An orthonormal basis of what the columns of `design` add to an orthonormal `basis`."""
    vectors, lengths, _ = np.linalg.svd(residuals(design, basis), full_matrices=False)
    return vectors[:, lengths > _COLLINEAR]
