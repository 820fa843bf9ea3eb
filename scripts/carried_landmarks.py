"""Judge an atlas by landmarks that it never saw, carried from each subject to each other.

python scripts/carried_landmarks.py ATLAS LANDMARKS

ATLAS is the --out of `hamflow atlas`. LANDMARKS is a folder with a file for some of its subjects,
named as they are. It prints the mean distance from the carried landmarks to the true ones.
"""

import argparse
import itertools
from pathlib import Path

import jax
import numpy as np

import hamflow as hf


def errors(atlas, landmarks):
    """For each ordered pair of the shapes in `landmarks`."""
    flows = dict(zip(atlas.names, atlas.flows, strict=True))
    on_template = {shape.name: flows[shape.name].inverse(shape.points) for shape in landmarks}
    for first, second in itertools.permutations(landmarks, 2):
        carried = flows[second.name](on_template[first.name])
        yield first.name, second.name, np.linalg.norm(carried - second.points, axis=1).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("atlas", type=Path)
    parser.add_argument("landmarks", type=Path)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rows = list(errors(hf.Atlas.load(args.atlas), hf.io.read(args.landmarks)))
    for first, second, error in rows:
        print(f"{first} to {second}: {error:.3g}")
    print(f"mean: {np.mean([error for *_, error in rows]):.3g}")


if __name__ == "__main__":
    main()
