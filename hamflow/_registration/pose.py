"""An alignment in the terms in which a user can check it."""

from typing import NamedTuple, Self

import numpy as np

from .._data.grids import Matrix


class Pose(NamedTuple):
    """What an alignment does, apart from its shift.

    Attributes:
        angle: By how many degrees it turns, from 0 to 180. If it mirrors too, that is the least
            turn that must follow a reflection, so in the plane it is 0.
        scale: By what factor it enlarges lengths, on the geometric mean over all directions.
        determinant: By what factor it enlarges volumes. It is negative if it mirrors.
        stretch: The ratio of the most to the least that it enlarges a length.
    """

    angle: float
    scale: float
    determinant: float
    stretch: float

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        """From the polar decomposition of an affine matrix."""
        u, factors, vt = np.linalg.svd(matrix[:-1, :-1])
        sign, scale = np.sign(np.linalg.det(u @ vt)), np.exp(np.mean(np.log(factors)))
        # The largest angle of a matrix that mirrors is the half turn of the mirror's normal.
        angles = np.sort(np.abs(np.angle(np.linalg.eigvals(u @ vt), deg=True)))
        angle = (angles if sign > 0 else angles[:-1]).max(initial=0)
        determinant, stretch = sign * factors.prod(), factors[0] / factors[-1]
        return cls(float(angle), float(scale), float(determinant), float(stretch))
