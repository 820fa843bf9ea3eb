"""What a long tangent map tells: its singular values, and its conjugate points."""

import numpy as np
import scipy.linalg
from jaxtyping import Float

# Singular values are found in groups whose logarithms span this much, since e^d itself could
# overflow.
_WINDOW = 100.0
_PLAIN_SPREAD = 10.0  # Over a smaller span of logarithms, the ordinary SVD keeps eleven digits.
_LARGEST_TURN = 0.5  # in radians, of a frame between two times, for its phases to be followed
_NEIGHBOURS = 4  # on each side of a crossing, through which its phase is interpolated
_ASIDE = 1.0  # The frame is turned by an angle that is not special, since P itself may be singular.
_OFFSET = 1e-9  # A kernel of low rank leaves some phases at 0, where round-off must not move them.


def log_singular_values(
    logs: Float[np.ndarray, " size"], factor: Float[np.ndarray, "size size"]
) -> Float[np.ndarray, " size"]:
    """Return log σ of diag(e^logs)·factor from the largest down, each to high relative accuracy.

    The factor must be well conditioned. Multiplying the two out would lose every singular value
    under 1e-16 of the largest.
    """
    if np.ptp(logs) < _PLAIN_SPREAD:
        scaled = np.exp(logs - logs.max())[:, None] * factor
        return logs.max() + np.log(scipy.linalg.svdvals(scaled))
    ranked, values = np.sort(logs)[::-1], np.empty(len(logs))
    done = 0
    while done < len(values):
        # Rows far larger or smaller than a singular value hardly affect it, however far.
        centre = ranked[done] - _WINDOW / 2
        scales = np.exp(np.clip(logs - centre, -_WINDOW, _WINDOW))
        found, _, _, work, _, _ = scipy.linalg.lapack.dgejsv(
            (scales[:, None] * factor).T, joba=0, jobu=3, jobv=3, jobr=0, jobp=0
        )
        end = int(np.sum(ranked >= centre - _WINDOW / 2 - 1e-9))
        values[done:end] = centre + np.log(np.sort(found)[::-1][done:end] * work[0] / work[1])
        done = end
    return values


def conjugate_times(
    t: Float[np.ndarray, " times"], frames: Float[np.ndarray, "times n state"]
) -> list[float] | None:
    """Return the times at which ∂q(t)/∂p(0) is singular, once for each dimension that is lost.

    The rows of each frame span the changes of (q, p) that come from changes of p(0), and vary
    smoothly with time. The result is None if the times are too far apart to follow their turning.

    The determinant would not change sign where two dimensions are lost at once. So, with Q and P
    the two halves of a frame, this counts the eigenvalues of the unitary matrix (P + iQ)(P − iQ)⁻¹
    that pass through 1. Their phases are twice the arctangents of the eigenvalues of QP⁻¹.
    """
    n, before = frames.shape[1], None
    phases, passed = np.empty((len(t), n)), np.zeros(len(t), int)
    for k, rows in enumerate(frames):
        frame, r = np.linalg.qr(rows.T)
        Q, P = np.split(frame * np.sign(np.diag(r))[None], 2)
        turned = (P + 1j * Q) * np.exp(-1j * _ASIDE)
        slopes = np.linalg.solve(turned.real.T, turned.imag.T)
        halves = np.arctan(np.linalg.eigvalsh(slopes + slopes.T) / 2) + _ASIDE
        phases[k] = np.sort((2 * halves + _OFFSET) % (2 * np.pi))
        if before is not None:
            turn = (P + 1j * Q) @ before.conj().T
            sines = np.linalg.eigvalsh((turn - turn.conj().T) / 2j)
            # A turn by nearly π has a small sine too, but shows in the sum of the cosines.
            if (
                np.abs(sines).max() > _LARGEST_TURN
                or turn.trace().real < np.sqrt(1 - sines**2).sum() - 1
            ):
                return None
            gone = 2 * np.arcsin(sines).sum() - phases[k].sum() + phases[k - 1].sum()
            passed[k] = passed[k - 1] + round(gone / (2 * np.pi))
        before = P + 1j * Q

    def crossing(k: int, number: int) -> float:
        """The time between those of index k and k + 1 at which the phase of this number is 0."""
        near = np.arange(max(k + 1 - _NEIGHBOURS, 0), min(k + 1 + _NEIGHBOURS, len(t)))
        laps, place = np.divmod(passed[near] - 1 - number, n)
        lifted = phases[near, place] + 2 * np.pi * laps - _OFFSET
        roots = np.polynomial.Polynomial.fit(t[near], lifted, len(near) - 1).roots()
        first, second = lifted[k - near[0] :][:2]
        guess = t[k] + (t[k + 1] - t[k]) * first / (first - second)
        best = roots[np.argmin(np.abs(roots - guess))]
        return float(best.real if abs(best - guess) < abs(t[k + 1] - t[k]) / 2 else guess)

    # All the phases start at 0, and their leaving it in the first step is no crossing.
    steps = [(k, range(*sorted(passed[k : k + 2]))) for k in range(1, len(t) - 1)]
    return sorted((crossing(k, number) for k, numbers in steps for number in numbers), key=abs)
