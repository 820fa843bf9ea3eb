"""Register brain images with no options, beside dipy's SyN, greedy and ANTsPy's SyN.

python benchmarks/images.py slices FOLDER    # which has brain1..6.nii.gz and labels1..6.nii.gz
python benchmarks/images.py volume FILE      # against a known warp of it
python benchmarks/images.py enlarged FILE    # the same at 160×192×224, and one evaluation's time

All programs' maps are judged by the same code. The peers may have an environment of their own.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from _timing import first_and_best, print_machine, print_row
from scipy import ndimage

import hamflow as hf

PEERS = {
    "dipy": "dipy, SyN with CC",
    "greedy": "greedy, with NCC",
    "ants": "ANTsPy, SyN",
    "ants-cc": "ANTsPy, SyN with CC",
}
TUNED = {1, 2, 3}  # the slices on which hamflow's defaults were chosen
LEAST_LABEL = 50  # pixels
ENLARGED = (160, 192, 224)


class Run(NamedTuple):
    origins: np.ndarray  # the source's fractional indices, at each of the target's voxels
    seconds: float  # of the registration alone
    whole: float = np.nan  # seconds, from the start of a process to its end
    memory: float = np.nan  # GB


def whole(command, **environment):
    """A process's seconds, its peak memory in GB, and the line of JSON that it prints."""
    start = time.perf_counter()
    child = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE)
    printed = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    seconds, report = time.perf_counter() - start, printed[printed.index(b'{"') :].splitlines()[0]
    return seconds, usage.ru_maxrss * 1024 / 1e9, json.loads(report)


def our_command(source, target):
    """With an empty cache of compiled code. It writes the warped image, fields and a picture."""
    with tempfile.TemporaryDirectory() as folder:
        words = ["register", source, target, "--json", "--out", f"{folder}/out"]
        command = [sys.executable, "-m", "hamflow", *words]
        *costs, _ = whole(command, JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")
        return costs, hf.io.load(f"{folder}/out/model.npz")


def ours(source, target):
    """The second of two fits is timed, since what must be compiled depends on how a fit goes."""
    flow, _, seconds = first_and_best(lambda: hf.register(source, target).flow, repeats=1)
    return Run(origins_of(flow, read(target)), seconds)


def origins_of(flow, image):
    """Both images are on one grid."""
    back = np.concatenate([flow.inverse(part) for part in np.array_split(image.points, 8)])
    return indices_of(back, image).reshape(*image.values.shape, -1)


def indices_of(points, image):
    return np.linalg.solve(image.affine[:-1, :-1], (points - image.affine[:-1, -1]).T).T


def peer(name, python, source, target):
    script = Path(__file__).with_name("_image_peers.py")
    with tempfile.TemporaryDirectory() as folder:
        seconds, memory, report = whole([python, script, name, source, target, f"{folder}/o.npy"])
        return Run(np.load(f"{folder}/o.npy"), report["seconds"], seconds, memory)


def read(path):
    (image,) = hf.io.read(path)
    return image


def dice(source, target, origins):
    """The mean overlap of the labels, each pixel taking that of the nearest in the source."""
    warped = ndimage.map_coordinates(source, np.moveaxis(origins, -1, 0), order=0)
    scores = [
        2 * np.sum((warped == k) & (target == k)) / (np.sum(warped == k) + np.sum(target == k))
        for k in np.unique(target[target > 0])
        if min(np.sum(source == k), np.sum(target == k)) >= LEAST_LABEL
    ]
    return np.mean(scores)


def folds(origins):
    """The voxels at which the Jacobian, by central differences, is not positive."""
    slopes = np.gradient(origins, axis=range(origins.ndim - 1))
    return int(np.sum(np.linalg.det(np.stack(slopes, -1)) <= 0))


def slices(args):
    pairs = list(itertools.combinations(range(1, 7), 2))
    brains = {k: str(args.path / f"brain{k}.nii.gz") for k in range(1, 7)}
    labels = {k: read(args.path / f"labels{k}.nii.gz").values for k in range(1, 7)}
    (seconds, memory), _ = our_command(brains[1], brains[2])  # while this process is still small
    own, runs = [], {PEERS[name]: [] for name in args.peers}
    for i, j in pairs:  # the programs take turns, so a drift in the machine's speed slows all alike
        for name in args.peers:
            runs[PEERS[name]].append(peer(name, args.python, brains[i], brains[j]))
        own.append(ours(brains[i], brains[j]))
    still = np.stack(np.indices(labels[1].shape), -1)
    own[0] = own[0]._replace(whole=seconds, memory=memory)
    runs = {"none": [Run(still, np.nan)] * len(pairs), "hamflow": own} | runs

    tuned = np.array([len(TUNED & set(pair)) for pair in pairs])
    columns = "Dice", "slices 1–3", "slices 4–6", "mixed", "folded pixels", "s", "÷ hamflow"
    print_row("registration", *columns, "whole command, s", "GB", header=True)
    for name, found in runs.items():
        both = zip(pairs, found, strict=True)
        scores = np.array([dice(labels[i], labels[j], run.origins) for (i, j), run in both])
        means = [scores.mean(), *(scores[tuned == count].mean() for count in (2, 0, 1))]
        seconds = np.mean([run.seconds for run in found])
        print_row(
            name,
            *(f"{mean:.3f}" for mean in means),
            sum(folds(run.origins) for run in found),
            *costs(found[0]._replace(seconds=seconds), np.mean([run.seconds for run in own])),
        )
        print("Each pair:", name, scores.round(3).tolist(), file=sys.stderr)
        print("Its seconds:", [round(run.seconds, 1) for run in found], file=sys.stderr)


def costs(run, our_seconds):
    ratio = run.seconds / our_seconds
    cells = f"{run.seconds:.2f}", f"{ratio:.2f}", f"{run.whole:.1f}", f"{run.memory:.2f}"
    return [cell.replace("nan", "") for cell in cells]


def known_origins(shape):
    """Three waves along each axis, which move a voxel by up to about 4% of the volume's side."""
    rng, indices = np.random.default_rng(0), np.stack(np.indices(shape), -1)
    places, origins = (indices + 0.5) / shape, indices.astype(float)
    for axis, cycles in itertools.product(range(3), (1, 2, 3)):
        direction, phase = rng.normal(size=3), rng.uniform()
        wave = np.sin(2 * np.pi * (cycles * places @ direction / np.linalg.norm(direction) + phase))
        origins[..., axis] += 0.022 / cycles * shape[axis] * wave
    return origins


def warped_pair(image, folder):
    """The files of the image and of its known warp."""
    at = np.moveaxis(known_origins(image.values.shape), -1, 0)
    files = [f"{folder}/{name}.nii" for name in ("source", "target")]
    for file, values in zip(
        files, [image.values, ndimage.map_coordinates(image.values, at, order=1)], strict=True
    ):
        hf.io.write(file, hf.io.Image(values, affine=image.affine))
    return files


def errors(found, truth, image):
    """The mean and the 95th percentile, in mm, of the distances between indices."""
    gaps = np.linalg.norm((found - truth) @ image.affine[:-1, :-1].T, axis=-1)
    return f"{gaps.mean():.2f}", f"{np.quantile(gaps, 0.95):.2f}"


def in_brain(file):
    values = read(file).values
    return values > 0.1 * values.max()


def volume(args):
    image = read(args.path)
    with tempfile.TemporaryDirectory() as folder:
        files = warped_pair(image, folder)
        (seconds, memory), _ = our_command(*files)
        runs = {PEERS[name]: peer(name, args.python, *files) for name in args.peers}
        own, inside = ours(*files)._replace(whole=seconds, memory=memory), in_brain(files[1])
    truth, still = known_origins(inside.shape), np.stack(np.indices(inside.shape), -1)
    columns = "mean error, mm", "95th percentile", "folded voxels", "s", "÷ hamflow"
    print_row("registration", *columns, "whole command, s", "GB", header=True)
    for name, run in ({"none": Run(still, np.nan), "hamflow": own} | runs).items():
        gaps = errors(run.origins[inside], truth[inside], image)
        print_row(name, *gaps, folds(run.origins), *costs(run, own.seconds))


def resized(image, shape):
    """The same field of view on other voxels."""
    steps = np.divide(image.values.shape, shape)
    values = ndimage.zoom(image.values, 1 / steps, order=1, grid_mode=True, mode="nearest")
    change = np.diag([*steps, 1.0])
    change[:3, 3] = (steps - 1) / 2
    return hf.io.Image(values, affine=image.affine @ change)


def evaluation_seconds(source, target, width):
    """The median of a few, with the loss on every voxel."""
    times = []

    def note(evaluations, objective):
        times.append(time.perf_counter())

    options = {"coarse_stages": [], "steps": 2, "max_evaluations": 6, "callback": note}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*had not converged")
        hf.register(source, target, width=width, loss_width=0.7 * width, **options)
    return np.median(np.diff(times))


def enlarged(args):
    image = resized(read(args.path), ENLARGED)
    with tempfile.TemporaryDirectory() as folder:
        files = warped_pair(image, folder)
        (seconds, memory), flow = our_command(*files)
        target, inside = read(files[1]), np.argwhere(in_brain(files[1]))
    voxels = np.random.default_rng(0).choice(inside, 10_000)
    back = flow.inverse(voxels @ image.affine[:3, :3].T + image.affine[:3, 3])
    gaps = errors(indices_of(np.asarray(back), image), known_origins(ENLARGED)[*voxels.T], image)
    print(f"The whole command takes {seconds:.0f} s and {memory:.1f} GB. The mean error and")
    print(f"its 95th percentile are {' and '.join(gaps)} mm.\n")
    print_row("voxels", "an evaluation, s", "per voxel, ns", header=True)
    for share in (0.5, 0.75, 1):
        shape = np.multiply(ENLARGED, share).astype(int)
        small = [resized(each, shape) for each in (image, target)]
        finest = np.linalg.norm(small[0].affine[:3, :3], axis=0).min()
        seconds = evaluation_seconds(*small, width=6.5 * finest)
        print_row(
            "×".join(map(str, shape)), f"{seconds:.2f}", f"{seconds / shape.prod() * 1e9:.0f}"
        )


def main():
    tasks = {task.__name__: task for task in (slices, volume, enlarged)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=tasks)
    parser.add_argument("path", type=Path)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--python", default=sys.executable, help="one that has the peers")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print_machine("jax")
    tasks[args.task](args)


if __name__ == "__main__":
    main()
