"""Which shapes are visits of one subject."""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from ..._base.spelling import option
from .values import Column, as_column


class Visits:
    """Shapes, grouped by their subjects.

    Attributes:
        subjects: The subjects' names, sorted.
        firsts: The index of each subject's first shape.
        owners: For each shape, the index of its subject.
        counts: How many shapes each subject has.
    """

    def __init__(self, column: Column) -> None:
        found, self.firsts, self.owners, self.counts = np.unique(
            column, return_index=True, return_inverse=True, return_counts=True
        )
        self.subjects = [
            each if isinstance(each, str) else f"{each:.15g}" for each in found.tolist()
        ]

    @classmethod
    def of(cls, subject: ArrayLike, names: Sequence[str]) -> Self:
        """From the subject of each of the named shapes, as text or as a number."""
        return cls(as_column(subject, names, option("subject")))

    @functools.cached_property
    def means(self) -> Float[np.ndarray, "subjects shapes"]:
        """The matrix that takes each subject's mean over its shapes."""
        return (np.arange(len(self.counts))[:, None] == self.owners) / self.counts[:, None]

    def varies(self, column: Column) -> Bool[np.ndarray, " subjects"]:
        """Whether each subject's shapes differ in the column."""
        return np.bincount(self.owners, column != column[self.firsts][self.owners]) > 0

    def within(self, data: Float[np.ndarray, "shapes ..."]) -> np.ndarray:
        """The data less the mean of each shape's subject."""
        return data - np.tensordot(self.means, data, 1)[self.owners]

    def of_subject(self, index: int) -> Int[np.ndarray, " visits"]:
        """The indices of one subject's shapes."""
        return np.flatnonzero(self.owners == index)
