"""The order of a method, from its coefficients."""

import functools
import math

import numpy as np

# Papers print coefficients with ten digits or more, and so meet their conditions at least so well.
TOLERANCE = 1e-9
_HIGHEST = 12  # The conditions grow threefold with each order, so no higher one is looked for.
_HIGHEST_PARTITIONED = 8


def order_of_splitting(a: np.ndarray, b: np.ndarray) -> int:
    """Return the order of exp(a₁A) exp(b₁B) exp(a₂A) …, for any two operators A and B.

    In exp(A + B) each word of n letters has the coefficient 1/n!. Here the product's coefficients
    are built up factor by factor, with an array of two entries for each letter of a word.
    """
    words = [np.ones(()), *(np.zeros((2,) * n) for n in range(1, _HIGHEST + 1))]
    for k, weight in enumerate(np.column_stack([a, np.resize([*b, 0], len(a))]).ravel()):
        for n in range(_HIGHEST, 0, -1):
            for m in range(1, n + 1):  # the word ends in m letters from this factor
                words[n].reshape(-1, 2**m)[:, -(k % 2)] += (
                    words[n - m].ravel() * weight**m / math.factorial(m)
                )
    defects = (np.abs(words[n] * math.factorial(n) - 1).max() for n in range(1, _HIGHEST + 1))
    return next((n for n, defect in enumerate(defects) if defect > 3**n * TOLERANCE), _HIGHEST)


def order_of_tableaus(tableaus: list[tuple[np.ndarray, np.ndarray]]) -> int:
    """Return the order of a Runge–Kutta method with one (a, b), or of a partitioned one with two.

    It is the largest for which Butcher's condition b·Φ(tree) = 1/γ(tree) holds for all rooted
    trees with so many vertices, whichever tableau each vertex takes.
    """
    highest = _HIGHEST if len(tableaus) == 1 else _HIGHEST_PARTITIONED
    branches: list[tuple[int, np.ndarray, float]] = []  # each with its size, a·Φ and γ

    @functools.cache
    def forests(size: int, first: int) -> list[tuple[np.ndarray, float]]:
        """The products of a·Φ and of γ, over each multiset of branches from the `first` on."""
        if size == 0:
            return [(np.ones(len(tableaus[0][1])), 1.0)]
        return [
            (weights * others, density * rest)
            for k, (own, weights, density) in enumerate(branches[first:], first)
            if own <= size
            for others, rest in forests(size - own, k)
        ]

    for order in range(1, highest + 1):
        trees = [(phi, order * density) for phi, density in forests(order - 1, 0)]
        defect = max(abs(b @ phi * gamma - 1) for phi, gamma in trees for _, b in tableaus)
        if defect > 3**order * TOLERANCE:
            return order - 1
        branches += [(order, a @ phi, gamma) for phi, gamma in trees for a, _ in tableaus]
    return highest
