"""The estimators with their defaults, beside the same head without a flow.

python scripts/estimator_scores.py [--fashion DIR] [--boston TABLE]
"""

import argparse
import time
import warnings

import _datasets
from sklearn.datasets import make_moons
from sklearn.model_selection import ShuffleSplit, cross_val_score

import hamflow as hf
from hamflow.estimators import FlowClassifier, FlowRegressor

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
_datasets.add_arguments(parser, "fashion", "boston")
args = parser.parse_args()
warnings.simplefilter("ignore", hf.HamflowWarning)

x, y, test_x, test_y = _datasets.images("fashion", args.fashion)
start = time.perf_counter()
model = FlowClassifier(layers=2, activation="relu", features=784, standardize=False)
error = 1 - model.fit(x[:5000].astype(float), y[:5000]).score(test_x.astype(float), test_y)
seconds = time.perf_counter() - start
print(f"Fashion-MNIST: {error:.2%} in {seconds:.0f} s")
print(f"  after {model.evaluations_} evaluations, with the status {model.status_}")

splits = ShuffleSplit(10, test_size=0.1, random_state=0)
for name, kind, data, scoring in [
    ("Boston", FlowRegressor, _datasets.boston(args.boston), "neg_mean_squared_error"),
    ("two moons", FlowClassifier, make_moons(300, noise=0.2, random_state=0), "accuracy"),
]:
    scores = [cross_val_score(kind(L), *data, cv=splits, scoring=scoring).mean() for L in (4, 0)]
    print(f"{name}, {scoring}: {scores[0]:.4g} with 4 layers, {scores[1]:.4g} with none")
