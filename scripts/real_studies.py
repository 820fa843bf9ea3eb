"""Whole studies on public data, by the command, with the figures that the manual gives.

python scripts/real_studies.py DATA OUT [hippocampi teeth skull cluster]

DATA holds truth/hippocampus_labels, truth/teeth, truth/mouse_skulls and mandibles. The cluster is
two Dask workers on this machine's loopback address, of which one is killed in the second run.
"""

import argparse
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import hamflow as hf


def atlas(out, *arguments):
    """Run the command, and return its seconds."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "hamflow", "atlas", *map(str, arguments), "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - began


def inside(mesh, points):
    """Whether the mesh winds around each point, by the solid angles of its triangles."""
    found = []
    for some in np.array_split(points, len(points) // 500 + 1):
        a, b, c = np.moveaxis(mesh.points[mesh.cells] - some[:, None, None], 2, 0)
        na, nb, nc = (np.linalg.norm(x, axis=2) for x in (a, b, c))
        below = na * nb * nc + np.vecdot(a, b) * nc + np.vecdot(b, c) * na + np.vecdot(c, a) * nb
        found.append(np.arctan2(np.vecdot(a, np.cross(b, c)), below).sum(axis=1) > np.pi)
    return np.concatenate(found)


def hippocampi(data, out):
    folder = data / "truth/hippocampus_labels"
    seconds, dice = atlas(out, folder, "--surface"), []
    for image in hf.io.read(folder):
        (mesh,) = hf.io.read(out / image.name / "warped.vtk")
        ours, truth = inside(mesh, image.points), image.values.ravel() > 0
        dice.append(2 * np.sum(ours & truth) / (ours.sum() + truth.sum()))
    print(f"{seconds:.0f} s; Dice {np.mean(dice):.3f}, at least {min(dice):.3f}")


def teeth(data, out):
    folder, rng = data / "truth/teeth", np.random.default_rng(0)
    tests = "--table", folder / "table.csv", "--test", "genus", "--test", "mirrored"
    seconds = atlas(out, folder / "meshes", "--align", "similarity", *tests)
    found, truth = hf.Atlas.load(out), {s.name: s for s in hf.io.read(folder / "landmarks")}

    def error(shape):
        known = truth[shape.name].points
        return np.linalg.norm(shape.points - known, axis=1).mean() / known.var(axis=0).sum() ** 0.5

    means = []
    for _ in range(12):
        carried = found.landmarks([truth[name] for name in rng.choice(found.names, 3, False)])
        means.append(np.mean([error(s) for s in carried.shapes if s.name not in carried.given]))
    print(f"{seconds:.0f} s; from three at random, {np.mean(means):.1%}, at most {max(means):.1%}")
    print({t["column"]: t["p"] for t in json.loads((out / "report.json").read_text())["tests"]})


def skull(data, out):
    meshes = shutil.copytree(data / "truth/teeth/meshes", f"{out}-meshes", dirs_exist_ok=True)
    Path(meshes, "q04.ply").unlink()
    (intruder,) = hf.io.read(next((data / "truth/mouse_skulls/meshes").glob("C57BL6_J.*")))
    hf.io.write(Path(meshes, "q04.ply"), intruder)
    seconds = atlas(out, meshes, "--align", "similarity")
    page = (out / "report.html").read_text(encoding="utf-8")
    print(f"{seconds:.0f} s; q04 is the skull; first:", re.findall("<h3>(.*?)</h3>", page)[:3])


class Metered(ThreadPoolExecutor):
    """Notes each task's bytes, there and back, and its seconds."""

    def __init__(self):
        super().__init__(1)
        self.tasks = []

    def submit(self, function, *arguments):
        def timed():
            began, answer = time.perf_counter(), function(*arguments)
            sizes = len(pickle.dumps(arguments)), len(pickle.dumps(answer))
            self.tasks.append([*sizes, time.perf_counter() - began])
            return answer

        return super().submit(timed)


def on_workers(meshes, out, local, *, kill):
    """Compare an atlas on two workers with the local one. `kill` ends a worker amid its fits."""
    import distributed

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, **options) as pool, ThreadPoolExecutor() as thread:
        run = thread.submit(atlas, out, meshes, "--scheduler", pool.scheduler_address)
        if kill:
            time.sleep(90)  # so that the worker holds shapes, which are lost with it
            while not all(worker.processing for worker in pool.scheduler.workers.values()):
                assert not run.done(), "the atlas ended before a worker could be killed"
                time.sleep(0.1)
            os.kill(pool.workers[0].pid, signal.SIGKILL)
        seconds = run.result()
    found = hf.Atlas.load(out)
    gap = np.abs(found.template.points - local.template.points).max()
    change = np.abs(found.momenta - local.momenta).max()
    print(f"{out.name}: {seconds:.0f} s; the template differs by {gap:g}, the momenta {change:g}")


def cluster(data, out):
    meshes = data / "mandibles/meshes"
    print(f"local: {atlas(out / 'local', meshes):.0f} s")
    local = hf.Atlas.load(out / "local")
    on_workers(meshes, out / "workers", local, kill=False)
    on_workers(meshes, out / "one killed", local, kill=True)
    began = time.perf_counter()
    with Metered() as executor:
        found = hf.atlas(meshes, executor=executor)
    tasks, count = np.array(executor.tasks), len(found.names)
    serial = (time.perf_counter() - began - tasks[:, 2].sum()) / count
    print(f"{count} subjects of {len(found.template.points)} points, {len(found.history)} rounds")
    print("bytes out, bytes back, seconds; in the first round:", tasks[:count].mean(axis=0))
    print("and later:", tasks[2 * count :].mean(axis=0))
    print(f"for each subject, {tasks[:, 2].sum() / count:.1f} s of tasks and {serial:.2f} s here")


if __name__ == "__main__":
    studies = {each.__name__: each for each in (hippocampi, teeth, skull, cluster)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="*", help="default: all")
    args = parser.parse_args()
    for name in args.studies or studies:
        print(name, flush=True)
        studies[name](args.data, args.out / name)
