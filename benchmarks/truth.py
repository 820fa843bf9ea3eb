"""Register public data whose right answer is known, with no options but the alignment.

    python benchmarks/truth.py DATA [--only NAME ...] [--peers dipy greedy]

DATA is the folder that the tests know as HAMFLOW_TEST_DATA. Each case is measured against its truth
as it lies, after the alignment, and after the flow. The truth is never an input to a fit. A default
may change only if this whole table agrees.
"""

import argparse
import csv
import itertools
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from _timing import print_machine, print_row
from images import dice, indices_of, peer, read
from scipy.spatial import KDTree

import hamflow as hf


class Map(NamedTuple):
    """Where points of the source go, and where points of the target come from."""

    forward: Callable
    back: Callable | None = None


class Case(NamedTuple):
    """Two specimens, and what measures a `Map` between them against the truth."""

    name: str
    source: hf.io.Shape | hf.io.Image
    target: hf.io.Shape | hf.io.Image
    align: str
    measure: Callable
    is_mirrored: bool = False


class Row(NamedTuple):
    """A case's measures as it lies, aligned, after the flow, and then by each peer."""

    name: str
    measures: list[float]
    result: hf.Registration
    is_mirrored: bool = False
    seconds: float = np.nan


def carrying(start, end, average=np.mean, unit=1.0):
    """The measure by landmarks: how far from its true place each one is carried."""
    return lambda found: average(np.linalg.norm(found.forward(start) - end, axis=1)) / unit


def overlap(source, target):
    """The measure by two images of labels: their mean Dice."""

    def measure(found):
        origins = indices_of(found.back(target.points), source)
        return dice(source.values, target.values, origins.reshape(*target.values.shape, -1))

    return measure


def mesh_case(folder, source, target, *, is_relative=False, is_mirrored=False):
    meshes = [read(folder / f"meshes/{name}.ply") for name in (source, target)]
    start, end = (read(folder / f"landmarks/{name}.csv").points for name in (source, target))
    unit = np.sqrt(end.var(axis=0).sum()) / 100 if is_relative else 1.0
    return Case(target, *meshes, "similarity", carrying(start, end, unit=unit), is_mirrored)


def teeth(data):
    """the mean error of 16 landmarks, in % of their radius"""
    folder = data / "truth/teeth"
    with (folder / "table.csv").open() as table:
        sides = {row["id"]: row["mirrored"] == "True" for row in csv.DictReader(table)}
    own = sides.pop("k04", False)
    for name, side in sides.items():
        yield mesh_case(folder, "k04", name, is_relative=True, is_mirrored=side != own)


def skulls(data):
    """the mean error of 51 landmarks, in mm"""
    for name in "A_J", "NZO", "PWK", "SPRET", "CAST_EIJ":
        yield mesh_case(data / "truth/mouse_skulls", "C57BL6_J", name)


def histology(data):
    """the median error of the landmarks, in pixels"""
    folder = data / "truth/histology"
    for organ, stain in ("kidney", "PanCytokeratin"), ("lung", "CD31"), ("lung", "proSPC"):
        names = f"{organ}_HE", f"{organ}_{stain}"
        start, end = (hf.io.read(folder / f"{n}.csv", columns=["X", "Y"])[0].points for n in names)
        count = min(len(start), len(end))
        slides = (read(folder / f"{name}.jpg") for name in names)
        yield Case(names[1], *slides, "affine", carrying(start[:count], end[:count], np.median))


def c(data):
    """Dice"""
    pair = [read(data / f"truth/c/{name}.nii.gz") for name in ("half", "whole")]
    masks = (hf.io.Image(x.values > x.values.max() / 2, affine=x.affine) for x in pair)
    yield Case("half to whole", *pair, "none", overlap(*masks))


def t1_pd(data):
    """the mean error of the field, in pixels"""
    source, target = (read(data / f"truth/t1_pd/{name}.nii.gz") for name in ("t1", "pd"))
    inside = target.points[target.values.ravel() > 60]
    x, y = inside.T
    field = np.c_[4 * np.sin(y / 25) + 2 * np.cos(x / 30), 4 * np.cos(x / 22) + 2 * np.sin(y / 35)]

    def error(found):
        return np.linalg.norm(found.back(inside) - inside - field, axis=1).mean()

    yield Case("T1 to PD", source, target, "none", error)


def ibsr(data):
    """the mean Dice of CSF, grey and white matter"""
    brains, labels = (
        [read(data / f"truth/ibsr/{name}_3mm{end}.nii.gz") for name in ("01", "03")]
        for end in ("", "_labels")
    )
    yield Case("01 to 03, at 3 mm", *brains, "affine", overlap(*labels))


def oasis(data):
    """the mean Dice of the labels"""
    for pair in itertools.combinations(range(1, 7), 2):
        brains, labels = (
            [read(data / f"oasis/{kind}{k}.nii.gz") for k in pair] for kind in ("brain", "labels")
        )
        yield Case("{} to {}".format(*pair), *brains, "none", overlap(*labels))


def mandibles(data):
    """the mean error of 17 landmarks that are carried through an atlas"""
    atlas = hf.atlas(data / "mandibles/meshes")
    marks = {shape.name: shape.points for shape in hf.io.read(data / "mandibles/landmarks")}
    for first, second in itertools.combinations(marks, 2):
        yield through(atlas, first, second, carrying(marks[first], marks[second]))


def hippocampus_labels(data):
    """the mean Dice of the labels, through an atlas"""
    atlas = hf.atlas(data / "truth/hippocampus_labels")
    for first, second in itertools.pairwise(result.target for result in atlas.results):
        yield through(atlas, first.name, second.name, overlap(first, second))


def through(atlas, first, second, measure):
    """A row for the way from one subject of an atlas to another."""
    there, back = (atlas.results[atlas.names.index(name)] for name in (second, first))

    def composed(a, b):
        return Map(lambda x: b.forward(a.back(x)), lambda y: a.forward(b.back(y)))

    maps = map(composed, stages_of(back), stages_of(there))
    return Row(f"{first} to {second}", [*map(measure, maps)], there)


def stages_of(result):
    """The map that moves nothing, the alignment alone, and the whole map."""
    flow = result.flow
    pose = np.eye(flow.points.shape[1] + 1) if flow.alignment is None else np.array(flow.alignment)

    def by(matrix):
        return lambda x: x @ matrix[:-1, :-1].T + matrix[:-1, -1]

    def applied(inverse):
        return lambda x: hf.apply(flow, hf.io.Shape(x), inverse=inverse).points

    still, aligned = Map(np.asarray, np.asarray), Map(by(pose), by(np.linalg.inv(pose)))
    return still, aligned, Map(applied(False), applied(True))


def closest_points(case, aligned):
    """After our alignment, each point goes to the nearest of the target's vertices."""
    vertices = case.target.points
    return Map(lambda x: vertices[KDTree(vertices).query(aligned.forward(x))[1]])


def by_peer(name, case):
    """A peer gives the origin of each of the target's voxels, so points go to the nearest one."""
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{role}.nii" for role in ("source", "target")]
        for file, image in zip(files, [case.source, case.target], strict=True):
            hf.io.write(file, hf.io.Image(image.values, affine=image.affine))
        indices = peer(name, sys.executable, *files).origins.reshape(case.target.points.shape)
    ends, matrix = case.target.points, case.source.affine
    starts = indices @ matrix[:-1, :-1].T + matrix[:-1, -1]
    return Map(
        lambda x: ends[KDTree(starts).query(x)[1]], lambda y: starts[KDTree(ends).query(y)[1]]
    )


def fitted(case, peers=(), **options):
    start = time.perf_counter()
    result = hf.register(case.source, case.target, **{"align": case.align} | options)
    seconds, maps = time.perf_counter() - start, list(stages_of(result))
    if isinstance(case.source, hf.io.Shape):
        maps.append(closest_points(case, maps[1]))
    else:
        maps += [by_peer(name, case) for name in peers]
    return Row(case.name, [*map(case.measure, maps)], result, case.is_mirrored, seconds)


def print_group(group, data, peers):
    others = ["closest points"] if group in (teeth, skulls) else peers
    if group in (mandibles, hippocampus_labels):
        others = []
    print(f"\n{group.__name__}: {group.__doc__}\n")
    stages = "as given", "aligned", "hamflow", *others
    print_row("case", *stages, "loss", "score", "side", "s", "doubts", header=True)
    rows = []
    for case in group(data):
        rows.append(row := case if isinstance(case, Row) else fitted(case, peers))
        result = row.result
        side = "right" if result.mirrored == row.is_mirrored else "WRONG"
        cells = result.settings["loss"], f"{result.score:.2f}", side, f"{row.seconds:.1f}"
        print_row(row.name, *(f"{x:.3g}" for x in row.measures), *cells, " ".join(result.doubts))
    print_row("mean", *(f"{x:.3g}" for x in np.mean([row.measures for row in rows], axis=0)))


def main():
    groups = teeth, skulls, histology, c, t1_pd, ibsr, oasis, mandibles, hippocampus_labels
    by_name = {group.__name__: group for group in groups}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--peers", nargs="*", default=["dipy", "greedy"])
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", hf.HamflowWarning)  # the table has the doubts
    print_machine("jax")
    for name in args.only:
        print_group(by_name[name], args.data, args.peers)


if __name__ == "__main__":
    main()
