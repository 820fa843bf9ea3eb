"""A problem of point masses as N-body codes take it: positions and velocities in space."""

import numpy as np
from jaxtyping import Float

from ._equations import Vector
from ._posed import Posed


class Newtonian:
    """The bodies that a problem declares, once they are seen to move as its H says.

    Attributes:
        G: The constant of gravity.
        masses: Of the bodies. A fixed centre comes first, and what orbits it then has no mass.
        start: A row (x, y, z, vx, vy, vz) for each.
    """

    def __init__(self, posed: Posed) -> None:
        gravity, equations = posed.problem.gravity, posed.equations
        assert gravity is not None
        self.G, self._inertia = float(gravity.G), np.reshape(gravity.masses, (-1, 1)).astype(float)
        count = len(self._inertia)
        self._dim, spare = divmod(equations.y0.size, 2 * count)
        if spare or self._dim > 3 or not equations.is_coordinate.all():
            raise ValueError("gravity= needs a mass for each row of q, in up to three dimensions")
        self.masses = np.array([gravity.centre, 0.0]) if gravity.centre else self._inertia.ravel()
        self.start = self._rows(equations.y0)
        for t, y in zip(*posed.orbit.sample(3), strict=True):
            found, declared = self._rows(np.asarray(equations.field(t, y))), self._rates(y)
            for part in slice(0, 3), slice(3, 6):
                gap = np.abs(found - declared)[:, part].max()
                if not gap <= 1e-9 * np.abs(declared[:, part]).max():
                    raise ValueError("gravity= does not describe this H. Correct or remove it")

    def vector(self, rows: Float[np.ndarray, "bodies 6"]) -> Vector:
        rows = rows[-len(self._inertia) :]
        return np.concatenate(
            [rows[:, : self._dim], self._inertia * rows[:, 3 : 3 + self._dim]], axis=None
        )

    def _rows(self, y: Vector) -> Float[np.ndarray, "bodies 6"]:
        q, p = y.reshape(2, -1, self._dim)
        rows = np.zeros((len(self.masses), 6))
        rows[-len(q) :, : self._dim], rows[-len(q) :, 3 : 3 + self._dim] = q, p / self._inertia
        return rows

    def _rates(self, y: Vector) -> Float[np.ndarray, "bodies 6"]:
        x, v = np.split(self._rows(y), 2, axis=1)
        gaps = x[None] - x[:, None]
        cubes = (np.sum(gaps**2, axis=2) + np.eye(len(x))) ** 1.5
        return np.hstack([v, self.G * np.einsum("ij,ijk->ik", self.masses / cubes, gaps)])
