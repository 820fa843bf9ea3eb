"""The calls from Python that `wide.py` times, each in a process of its own.

    python benchmarks/_calls.py DATA NAME SIZE

It prints the seconds of the first call and of a later one, as JSON. Each function below prepares
its input, which is not timed, and returns the call. Only names from the manual are used, so that
an earlier release can run this file too.
"""

import itertools
import json
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from _jobs import LONG

DATA = Path(sys.argv[1])


def library():
    """hamflow in float64. The peers' calls do not import it."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import hamflow

    return hamflow


def particles(count):
    """Points in a cube, and momenta that move them by about half a width of 1."""
    rng = np.random.default_rng(count)
    size = 0.5 / (1 + count / 22) ** 0.5
    return rng.uniform(0, 5, (count, 3)), size * rng.normal(size=(count, 3))


def shoot(count):
    hf, (q, p) = library(), particles(count)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    return lambda: np.asarray(hf.shoot(H, q, p).q)


def scipy_shoot(count):
    from scipy.integrate import solve_ivp
    from scipy.spatial.distance import cdist

    def field(t, y):
        q, p = y.reshape(2, count, 3)
        kernel = np.exp(-cdist(q, q, "sqeuclidean") / 2)
        pulls = kernel * (p @ p.T)
        return np.ravel([kernel @ p, pulls.sum(axis=1)[:, None] * q - pulls @ q])

    start = np.ravel(particles(count))
    return lambda: solve_ivp(field, (0, 1), start, "DOP853", rtol=1e-9, atol=1e-9)


def gradient(count):
    import jax

    hf, (q, p) = library(), particles(count)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
    slope = jax.grad(lambda p: (hf.shoot(H, q, p).q[-1] ** 2).sum())
    return lambda: np.asarray(slope(p))


def gradient_without_cpp(count):
    """One step of RK4, with the Gaussian to within 1e-4."""
    os.environ["HAMFLOW_NATIVE"] = "0"
    import jax

    hf, (q, p) = library(), particles(count)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.5, tol=1e-4))
    slope = jax.jit(jax.grad(lambda p: (hf.shoot(H, q, p, steps=1).q[-1] ** 2).sum()))
    return lambda: np.asarray(slope(p))


def transport(count):
    hf, (q, p) = library(), particles(count)
    H = hf.KernelHamiltonian(hf.kernels.Gaussian(0.5))
    return lambda: np.asarray(hf.transport(H, q, p, p[::-1]).w)


def fit(count):
    hf, (q, _) = library(), particles(count)
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), q)
    return lambda: hf.fit(flow, hf.losses.Landmarks(q + 0.4 * np.sin(q[:, ::-1])), nu=0.1)


def curve(hf, count, lobes):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = (1 + 0.2 * np.cos(lobes * angles))[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    return hf.io.Shape(points, np.c_[np.arange(count), np.roll(np.arange(count), -1)])


def register_curves(count):
    """Each pair has sizes that no other pair has, in the later call too."""
    hf, sizes = library(), itertools.count(60)

    def call():
        for size in itertools.islice(sizes, count):
            hf.register(curve(hf, size, 2), curve(hf, size + 7, 3))

    return call


def register_targets(count):
    hf = library()
    first, *rest = hf.io.read(DATA / "csv" / "apes.csv")
    return lambda: hf.register(first, rest[:count], align="similarity")


def register_slices(_):
    """The later call is on another pair."""
    hf, pairs = library(), iter([(4, 5), (5, 6)])
    return lambda: hf.register(*(DATA / "oasis" / f"brain{k}.nii.gz" for k in next(pairs)))


def regress(count):
    """The later call has other times."""
    hf, rng = library(), np.random.default_rng(0)
    shapes = hf.io.read(DATA / "csv" / "digit3.csv")[:count]
    return lambda: hf.regress(shapes, rng.uniform(size=count), align="rigid")


def resample(side):
    hf, rng = library(), np.random.default_rng(0)
    q, p = rng.uniform(0, side, (300, 2)), rng.normal(size=(300, 2)) * side / 100
    flow = hf.GeodesicFlow(hf.KernelHamiltonian(hf.kernels.Gaussian(side / 10)), q, momenta=p)
    image = hf.io.Image(rng.uniform(size=(side, side)), affine=np.eye(3))
    return lambda: hf.resample(flow, image)


def classify(rows):
    from sklearn.datasets import make_classification

    x, y = make_classification(rows, 8, random_state=0)
    hf = library()
    return lambda: hf.estimators.FlowClassifier().fit(x, y).predict(x)


def sklearn_classify(rows):
    from sklearn.datasets import make_classification
    from sklearn.neural_network import MLPClassifier

    x, y = make_classification(rows, 8, random_state=0)
    return lambda: MLPClassifier(max_iter=1000, random_state=0).fit(x, y).predict(x)


def main():
    warnings.simplefilter("ignore")
    call, seconds = globals()[sys.argv[2]](int(sys.argv[3])), []
    for _ in range(2):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
        print(json.dumps(seconds), flush=True)
        if seconds[0] > LONG:
            break


if __name__ == "__main__":
    main()
