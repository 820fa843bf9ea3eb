"""The data of the paper's experiments: from a folder that the user names, or else from OpenML."""

import gzip
import sys
from pathlib import Path

import numpy as np

_OPENML = {"mnist": "mnist_784", "fashion": "Fashion-MNIST", "boston": "boston"}


def add_arguments(parser, *names):
    for name in names:
        what = "a table with the target last" if name == "boston" else "a folder of the IDX files"
        parser.add_argument(f"--{name}", type=Path, help=f"{what} (default: download it)")


def synthetic(n):
    """y = x² + x + N(0, 1) on an even grid in [−5, 5], with 100 test points on each side."""
    rng = np.random.default_rng(n)
    x = np.linspace(-5, 5, n)
    test = np.r_[np.linspace(-7.5, -5, 100), np.linspace(5, 7.5, 100)]
    y, test_y = (z**2 + z + rng.normal(size=len(z)) for z in (x, test))
    return x[:, None], y, test[:, None], test_y


def boston(table=None):
    """The 506 tracts of Harrison and Rubinfeld (1978): 13 inputs, and the median value."""
    if table is not None:
        from hamflow.io import read_records

        records = read_records(table)
        values = records.numbers(records.names)
        return values[:, :-1], values[:, -1]
    try:
        from mlxtend.data import boston_housing_data
    except ImportError:
        return tuple(array.astype(float) for array in _from_openml("boston"))
    return boston_housing_data()


def images(name, folder=None):
    """Training and test images, (N, 784) in float32 from 0 to 1, each followed by its labels."""
    if folder is None:
        x, y = _from_openml(name)
        x, y = x.astype("float32") / 255, y.astype(int)
        return x[:60_000], y[:60_000], x[60_000:], y[60_000:]
    parts = []
    for part in ("train", "t10k"):
        pixels = _idx(folder, f"{part}-images-idx3-ubyte")
        labels = _idx(folder, f"{part}-labels-idx1-ubyte")
        if len(pixels) != len(labels):
            sys.exit(f"{folder} holds {len(pixels)} {part} images and {len(labels)} labels.")
        parts += [pixels.reshape(len(pixels), -1).astype("float32") / 255, labels.astype(int)]
    return tuple(parts)


def _idx(folder, name):
    spellings = [
        stem + suffix for stem in (name, name.replace("-idx", ".idx")) for suffix in ("", ".gz")
    ]
    file = next((Path(folder) / s for s in spellings if (Path(folder) / s).is_file()), None)
    if file is None:
        sys.exit(f"{folder} has no {name} or {name}.gz. Name the folder of the four IDX files.")
    try:
        data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        if data[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(data, ">u4", data[3], 4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, IndexError, ValueError) as error:
        sys.exit(f"{file} is damaged ({error}). Download it again.")


def _from_openml(name):
    try:
        from sklearn.datasets import fetch_openml
    except ImportError:
        sys.exit(f'Give --{name}, or to download the data: pip install ".[sklearn]"')
    try:
        return fetch_openml(_OPENML[name], version=1, return_X_y=True, as_frame=False)
    except OSError as error:
        sys.exit(f"OpenML cannot be reached ({error}). Give --{name}.")
