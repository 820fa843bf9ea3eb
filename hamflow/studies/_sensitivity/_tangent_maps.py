"""Long products of tangent maps: their singular values, and their conjugate points."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

# Singular values are found in groups whose logarithms span this much, since e^d itself could
# overflow.
_WINDOW = 100.0


class TangentProduct:
    """A product M of many matrices, held as M = Q diag(e^d) T.

    Q is orthogonal and T is well conditioned. Multiplying the matrices out would lose every
    singular value under 1e-16 of the largest.
    """

    def __init__(self, size: int) -> None:
        self._q, self._d, self._t = np.eye(size), np.zeros(size), np.eye(size)

    def multiply(self, matrix: Float[np.ndarray, "size size"]) -> None:
        """Replace M by matrix·M, through a QR factorisation with the columns sorted by size."""
        moved = matrix @ self._q
        order = np.argsort(-self._d - np.log(np.linalg.norm(moved, axis=0)))
        self._q, r = np.linalg.qr(moved[:, order])
        d, sizes = self._d[order], np.abs(np.diag(r))
        self._t = (r / sizes[:, None] * np.exp(np.triu(d[None] - d[:, None]))) @ self._t[order]
        self._d = d + np.log(sizes)

    def log_singular_values(self) -> Float[np.ndarray, " size"]:
        """Return log σ of M from the largest down, each to high relative accuracy."""
        ranked, values = np.sort(self._d)[::-1], np.empty(len(self._d))
        done = 0
        while done < len(values):
            # Rows far larger or smaller than a singular value hardly affect it, however far.
            centre = ranked[done] - _WINDOW / 2
            scales = np.exp(np.clip(self._d - centre, -_WINDOW, _WINDOW))
            found, _, _, work, _, _ = scipy.linalg.lapack.dgejsv(
                (scales[:, None] * self._t).T, joba=0, jobu=3, jobv=3, jobr=0, jobp=0
            )
            end = int(np.sum(ranked >= centre - _WINDOW / 2 - 1e-9))
            values[done:end] = centre + np.log(np.sort(found)[::-1][done:end] * work[0] / work[1])
            done = end
        return values


def conjugate_times(maps: list[Float[np.ndarray, "size size"]], h: float) -> list[float] | None:
    """Return the times at which ∂q(t)/∂p(0) is singular, given the Jacobian of each step h.

    A time is repeated once for each dimension lost. The result is None if the steps are too long to
    follow the turning of the tangent map.

    The determinant would not change sign where two dimensions are lost at once. So, with Q and P
    the derivatives of q and p in p(0), this counts the eigenvalues of the unitary matrix (P + iQ)(P
    − iQ)⁻¹ that pass through 1.
    """
    n = len(maps[0]) // 2
    frame, z = np.eye(2 * n, n, -n), np.eye(n, dtype=complex)
    phases, times = np.zeros(n), []
    for k, step in enumerate(maps):
        frame, r = np.linalg.qr(step @ frame)
        frame = frame * np.sign(np.diag(r))
        before, z = z, frame[n:] + 1j * frame[:n]
        turns = np.angle(np.linalg.eigvals(z @ before.conj().T))
        if np.abs(turns).max() > 0.5:
            return None
        # A kernel of low rank leaves some eigenvalues at 1, which round-off must not carry past it.
        old, phases = phases, np.sort((np.angle(np.linalg.eigvals(z @ z.T)) + 1e-9) % (2 * np.pi))
        passed = round((2 * turns.sum() - phases.sum() + old.sum()) / (2 * np.pi))
        if passed > 0:
            short = 2 * np.pi - old[-passed:]
            times += list(h * (k + short / (short + phases[:passed])))
        elif passed < 0 and k:
            over = old[:-passed]
            times += list(h * (k + over / (over + 2 * np.pi - phases[passed:])))
    return sorted(map(float, times), key=abs)
