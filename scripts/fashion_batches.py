"""A network of two layers on all 60,000 images of Fashion-MNIST, by mini-batches.

python scripts/fashion_batches.py [--fashion DIR] [--search] [--float64]

With --search it chooses nu and ridge on a sixth of the training images, and does not use the
test set. That takes four fits.
"""

import argparse
import itertools
import resource
import tempfile
import time
import warnings
from pathlib import Path

import _datasets

import hamflow as hf

CHOSEN = {"nu": 1e-4, "ridge": 1e-4}  # by --search

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
_datasets.add_arguments(parser, "fashion")
parser.add_argument("--search", action="store_true")
parser.add_argument("--float64", action="store_true")
args = parser.parse_args()
warnings.simplefilter("ignore", hf.HamflowWarning)

x, y, test_x, test_y = _datasets.images("fashion", args.fashion)
if args.float64:
    x, test_x = x.astype(float), test_x.astype(float)
model = hf.estimators.FlowClassifier(
    loss="log", batch_size=256, layers=2, activation="relu", features=784, standardize=False
)
if args.search:
    for nu, ridge in itertools.product([1e-4, 1e-3], [1e-6, 1e-4]):
        model.set_params(nu=nu, ridge=ridge).fit(x[:50_000], y[:50_000])
        error = 1 - model.score(x[50_000:], y[50_000:])
        print(f"nu {nu:g}, ridge {ridge:g}: {error:.2%} of the held-out images wrong", flush=True)
else:
    start = time.perf_counter()
    error = 1 - model.set_params(**CHOSEN).fit(x, y).score(test_x, test_y)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        hf.io.save(file := Path(folder, "model.npz"), model)
        size = file.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # on Linux
    print(f"{error:.2%} of the test images wrong, after {model.evaluations_} epochs")
    print(f"{seconds:.0f} s, {peak / 1e9:.2f} GB of memory, a file of {size / 1e6:.1f} MB")
