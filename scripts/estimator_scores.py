"""A classifier of two layers on 5,000 images of Fashion-MNIST.

python scripts/estimator_scores.py [--fashion DIR]
"""

import argparse
import time
import warnings

import _datasets

import hamflow as hf
from hamflow.estimators import FlowClassifier

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
_datasets.add_arguments(parser, "fashion")
args = parser.parse_args()
warnings.simplefilter("ignore", hf.HamflowWarning)

x, y, test_x, test_y = _datasets.images("fashion", args.fashion)
start = time.perf_counter()
model = FlowClassifier(
    layers=2, activation="relu", features=784, standardize=False, nu=0.01, ridge=0.01
)
error = 1 - model.fit(x[:5000].astype(float), y[:5000]).score(test_x.astype(float), test_y)
seconds = time.perf_counter() - start
print(f"Fashion-MNIST: {error:.2%} in {seconds:.0f} s")
print(f"  after {model.evaluations_} evaluations, with the status {model.status_}")
