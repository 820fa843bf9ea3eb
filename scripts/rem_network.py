"""Train a composed network of REM blocks, which is a convolutional ResNet, on Fashion-MNIST.

python scripts/rem_network.py [--fashion DIR] [--images 5000] [--evaluations 100] [--out FILE]
"""

import argparse
import time
import warnings
from pathlib import Path

import _datasets
import jax
import numpy as np

import hamflow as hf

K = hf.kernels
CHANNELS = 16


def network(x):
    """28×28×1, to 14×14×16, two residual layers, to 7×7×16."""

    def convolution(patch, stride, side):
        # REM is a mean over the shifts. This factor gives it the scale of a plain convolution.
        return float((side // stride) ** 4) * K.REM(
            K.Activation("relu"), patch=patch, stride=stride
        )

    first, second = jax.random.split(jax.random.key(0))
    lift = hf.FeatureMap(convolution(5, 2, 28), x, outputs=CHANNELS, ridge=0.001, key=first)
    hidden = lift(x)
    block = hf.LayerFlow(hf.KernelHamiltonian(convolution(3, 1, 14)), hidden, layers=2)
    pool = hf.FeatureMap(convolution(3, 2, 14), hidden, outputs=CHANNELS, ridge=0.001, key=second)
    return hf.Chain([lift, block, pool])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    _datasets.add_arguments(parser, "fashion")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--evaluations", type=int, default=100)
    parser.add_argument("--out", type=Path, help="a .npz for the model")
    args = parser.parse_args(argv)
    start = time.perf_counter()
    x, y, test_x, test_y = _datasets.images("fashion", args.fashion)
    x, y = x[: args.images].reshape(-1, 28, 28, 1), y[: args.images]

    def show(count, objective):
        if count % 10 == 0:
            print(f"{count} evaluations: {objective:.5f}", flush=True)

    loss = hf.losses.Ridge(np.eye(10, dtype="float32")[y], K.Activation("relu"), ridge=0.01)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit had not converged")  # the budget is the method
        result = hf.fit(network(x), loss, nu=0.002, max_evaluations=args.evaluations, callback=show)
    for name, images, labels in [("training", x, y), ("test", test_x, test_y)]:
        found = np.asarray(result.model(images.reshape(-1, 28, 28, 1))).argmax(axis=1)
        print(f"{name} error: {np.mean(found != labels):.2%}")
    print(f"{result.status} after {time.perf_counter() - start:.0f} s")
    if args.out is not None:
        hf.io.save(args.out, result.model, compact=True)


if __name__ == "__main__":
    main()
