"""SciPy, pyhamsys and heyoka on Gaussian landmarks of unit width, as runs from coarse to fine.

Each function yields `(steps, tol, run)`, where `run()` returns the end state and the number of
evaluations of the field.
"""

import itertools
import time

import numpy as np
import scipy.integrate
import scipy.spatial.distance
from _timing import require

heyoka, pyhamsys = require("heyoka", "pyhamsys")

TOLERANCES = (10.0 ** -np.arange(3, 12.1, 0.25)).tolist()
STEPS = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 64, 96, 128]


class Field:
    """Hamilton's equations in NumPy, with one exponential for each pair and no temporaries."""

    def __init__(self, shape):
        self.shape, self.calls = (2, *shape), 0
        self.kernel, self.weights = np.empty((2, shape[0], shape[0]))

    def __call__(self, t, y):
        self.calls += 1
        (q, p), kernel, weights = y.reshape(self.shape), self.kernel, self.weights
        scipy.spatial.distance.cdist(q, q, "sqeuclidean", out=kernel)
        kernel *= -0.5
        np.exp(kernel, out=kernel)
        np.matmul(p, p.T.copy(), out=weights)
        weights *= kernel
        force = q * weights.sum(axis=1, keepdims=True) - weights @ q
        return np.concatenate([kernel @ p, force], axis=None)


def start_of(problem):
    return np.concatenate([problem.q0, problem.p0], axis=None)


def reference(problem):
    field, y0 = Field(problem.q0.shape), start_of(problem)
    return scipy.integrate.solve_ivp(field, (0, 1), y0, "DOP853", rtol=3e-14, atol=1e-14).y[:, -1]


def by_scipy(problem):
    field, y0 = Field(problem.q0.shape), start_of(problem)
    for tol in TOLERANCES:

        def run(tol=tol):
            result = scipy.integrate.solve_ivp(field, (0, 1), y0, "DOP853", rtol=tol, atol=tol)
            return result.y[:, -1], result.nfev

        yield None, tol, run


def by_pyhamsys(problem, method):
    """With the midpoint projection, its most accurate way with a non-separable H."""
    field, y0 = Field(problem.q0.shape), start_of(problem)
    system = pyhamsys.HamSys(ndof=problem.q0.size, y_dot=field)
    for steps in STEPS[1:]:
        # pyhamsys takes one step more than the step size asks for.
        size = 1 / (steps - 1.5)
        settings = pyhamsys.Parameters(step=size, solver=method, extension=True, display=False)

        def run(settings=settings):
            field.calls = 0
            return system.integrate(y0, np.array([0.0, 1.0]), settings).y[:, -1], field.calls

        yield steps, None, run


def heyoka_equations(shape):
    """The equations with each pair visited once."""
    n, d = shape
    names = [f"{letter}{i}" for letter in "qp" for i in range(n * d)]
    variables = np.array(heyoka.make_vars(*names))
    q, p = variables.reshape(2, n, d)
    terms = {(part, i, k): [] if part else [p[i, k]] for part, i, k in np.ndindex(2, n, d)}
    for i, j in itertools.combinations(range(n), 2):
        z = q[i] - q[j]
        kernel = heyoka.exp(-0.5 * heyoka.sum([c**2 for c in z]))
        weight = kernel * heyoka.sum(list(p[i] * p[j]))
        for k in range(d):
            terms[0, i, k].append(kernel * p[j, k])
            terms[0, j, k].append(kernel * p[i, k])
            terms[1, i, k].append(weight * z[k])
            terms[1, j, k].append(-(weight * z[k]))
    return [(x, heyoka.sum(sum_)) for x, sum_ in zip(variables, terms.values(), strict=True)]


def by_heyoka(problem, compiling):
    """`compiling` is a list that gets the seconds of each compilation."""
    # Its fastest code is written out in full, which compiles for too long beyond a few points.
    large = len(problem.q0) > 16
    options = {"compact_mode": large, "parallel_mode": large}
    equations, y0 = heyoka_equations(problem.q0.shape), start_of(problem)
    for tol in [1e-6, 1e-7, 1e-8, 1e-9]:  # it raises its order at about each of these
        start = time.perf_counter()
        integrator = heyoka.taylor_adaptive(equations, y0, tol=tol, fast_math=True, **options)
        compiling.append(time.perf_counter() - start)

        def run(integrator=integrator):
            integrator.time, integrator.state[:] = 0.0, y0
            integrator.propagate_until(1.0)
            return integrator.state.copy(), None

        yield None, tol, run


def heyoka_kepler(state):
    x, y, u, v = heyoka.make_vars("x", "y", "u", "v")
    pull = -((x**2 + y**2) ** -1.5)
    equations = [(x, u), (y, v), (u, x * pull), (v, y * pull)]
    return heyoka.taylor_adaptive(equations, state, tol=1e-18, high_accuracy=True)
