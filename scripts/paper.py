"""Reproduce the experiments of Smirnov, Hamzi and Owhadi (2022), with their figures.

python scripts/paper.py synthetic|boston|mnist|fashion ... --out DIR [--quick] [--sizes N,...]

Each run is kept in DIR as it ends, so the same command goes on from where it was stopped, and
the figures show the runs of several commands together.
"""

import argparse
import dataclasses
import hashlib
import itertools
import json
import sys
import warnings
from pathlib import Path

import _datasets
import _paper_figures
import jax
import numpy as np
import optax

import hamflow as hf
from hamflow._base.atomic import replacing

NU = RIDGE = 0.01


@dataclasses.dataclass(frozen=True)
class Experiment:
    sizes: tuple
    layers: tuple  # 0 is plain ridge
    features: int
    steps: int
    rate: float
    activations: tuple = ("relu", "tanh", "sigmoid")


_IMAGES = Experiment(tuple(range(500, 5001, 500)), (0, 1, 2, 3), 784, 100, 0.001)
EXPERIMENTS = {
    "synthetic": Experiment(tuple(50 * 2**k for k in range(6)), (0, 2, 4, 6, 8), 10, 500, 0.1),
    "boston": Experiment(
        tuple(455 * k // 10 for k in range(1, 11)), (0, 2, 4, 6, 8), 130, 500, 0.001
    ),
    "mnist": _IMAGES,
    "fashion": _IMAGES,
}


def splitter(name, args):
    """A function of N that gives the training inputs and targets, and those for the test."""
    if name == "synthetic":
        return _datasets.synthetic
    if name == "boston":
        x, y = _datasets.boston(args.boston)
        test, train = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) // 10 + 1])
        x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)  # raw inputs saturate activations
        return lambda n: (x[train[:n]], y[train[:n]], x[test], y[test])
    x, y, test_x, test_y = _datasets.images(name, getattr(args, name))
    return lambda n: (x[:n], y[:n], test_x, test_y)


def run(experiment, activation, layers, data):
    """Train one network with Adam from zero, and measure it."""
    x, y, test_x, test_y = data
    # The paper's rates are for the network's weights, which are α/L.
    adam = optax.adam(experiment.rate * layers, eps=1e-8 / layers) if layers else None
    with warnings.catch_warnings(action="ignore", category=hf.HamflowWarning):  # the row says it
        study = hf.studies.samples(
            x,
            y,
            test=(test_x, test_y),
            sizes=[len(x)],
            layers=[layers],
            draws=1,
            classify=y.dtype.kind == "i",
            activation=activation,
            features=experiment.features,
            nu=NU,
            ridge=RIDGE,
            standardize=False,
            optimizer=adam,
            max_evaluations=experiment.steps + 1,
            tol=1e-6 if x.dtype == np.float64 else 1e-4,
        )
    (found,), flow = study.rows, study.models[len(x), layers].flow
    row = {key: found[key] for key in ("objective", "energy", "train_error", "test_error")}
    row |= {"converged": not found["unconverged"], "folds": bool(found["folds"])}
    if layers and y.dtype.kind == "i":
        row["images"] = np.round(flow.shoot(carry=test_x[:4]).carried, 3).tolist()
    return row


def rows_of(name, experiment, args):
    """Make the runs that are missing. Return all that the folder holds for these data and sizes."""
    split, rows, folder = splitter(name, args), [], args.out / name
    setting = np.array([experiment.features, experiment.steps, experiment.rate, NU, RIDGE])
    for n in sorted(experiment.sizes, reverse=True):
        data = split(n)
        if len(data[0]) < n:
            sys.exit(f"{name} has only {len(data[0])} training samples. Give smaller --sizes.")
        digest = hashlib.sha256(b"".join(a.tobytes() for a in (*data, setting))).hexdigest()[:8]
        for layers, activation in itertools.product(experiment.layers, experiment.activations):
            file = folder / f"{activation}-L{layers}-N{n}-{digest}.json"
            if not file.exists():
                row = {"activation": activation, "layers": layers, "n": n}
                row |= run(experiment, activation, layers, data)
                with replacing(file) as scratch:
                    scratch.write_text(json.dumps(row))
                print(name, {k: v for k, v in row.items() if k != "images"}, flush=True)
        rows += [json.loads(f.read_text()) for f in sorted(folder.glob(f"*-N{n}-{digest}.json"))]
        if not args.quick:
            jax.clear_caches()  # hundreds of programs would otherwise stay in memory
    return rows


def main(argv=None):
    def integers(text):
        return tuple(map(int, text.split(",")))

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiments", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, required=True, help="for the runs and the figures")
    parser.add_argument("--quick", action="store_true", help="a few small runs of 20 steps")
    parser.add_argument("--sizes", type=integers, help="values of N, in the place of the paper's")
    parser.add_argument("--layers", type=integers, help="values of L; 0 is plain ridge")
    parser.add_argument("--activations", type=lambda text: tuple(text.split(",")))
    _datasets.add_arguments(parser, "mnist", "fashion", "boston")
    args = parser.parse_args(argv)
    jax.config.update("jax_enable_x64", True)
    for name in args.experiments:
        experiment = EXPERIMENTS[name]
        if args.quick:
            small = {"sizes": experiment.sizes[:2], "layers": (0, 2), "activations": ("tanh",)}
            experiment = dataclasses.replace(experiment, steps=20, **small)
        given = {key: getattr(args, key) for key in ("sizes", "layers", "activations")}
        experiment = dataclasses.replace(experiment, **{k: v for k, v in given.items() if v})
        rows = rows_of(name, experiment, args)
        _paper_figures.draw(name, rows, args.out)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command goes on from here.")
