"""Race an atlas of Deformetrica's five skulls against Deformetrica 4.3, on one objective.

python benchmarks/atlas.py --peer DEFORMETRICAS_PYTHON TEMPLATE.vtk SUBJECT.vtk ...

The peer needs an environment of its own, with Python 3.8. Install deformetrica==4.3.0 there with
--no-deps; then torch==1.6.0, torchvision==0.7.0, "numpy<1.20", scipy==1.5.4, "vtk<9.2",
scikit-learn, matplotlib, nibabel, psutil, GPUtil, wheel and PyQt5; and last pykeops==1.4.1 with
--no-build-isolation.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from _timing import print_machine, print_row

import hamflow as hf

GOAL = 12_180
OPTIONS = {"width": 28.2843, "loss": "varifold", "loss_width": 14.1421, "nu": 2, "align": "none"}
PEERS = {
    "Deformetrica": "",
    "Deformetrica, moving its control points": "--move-control-points --dtype float64 "
    "--tolerance 1e-6 --iterations 100",
}


def whole(command, **environment):
    """The seconds from start to exit, and the JSON that it prints."""
    start = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, json.loads(done.stdout)


def seconds_to_goal(history):
    return next((seconds for seconds, objective in history if objective < GOAL), math.inf)


def ours(template, subjects):
    """The time and the objective after each round. Reading and planning count too."""
    start, times = time.perf_counter(), []

    def note(rounds, pending):
        if not pending:
            times.append(time.perf_counter() - start)

    atlas = hf.atlas(subjects, template=template, callback=note, **OPTIONS)
    return list(zip(times, atlas.history, strict=True))


def our_command(template, subjects, *, writes):
    """With an empty cache of compiled code."""
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]
    command = [sys.executable, "-m", "hamflow", "atlas", *subjects, "--template", template, *flags]
    with tempfile.TemporaryDirectory() as folder:
        out = ["--out", f"{folder}/out"] if writes else []
        return whole([*command, "--json", *out], JAX_COMPILATION_CACHE_DIR=f"{folder}/cache")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("template")
    parser.add_argument("subjects", nargs="+")
    parser.add_argument("--peer", required=True, help="a Python that has Deformetrica")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    files, repeats = (args.template, args.subjects), range(args.repeats)

    first = seconds_to_goal(ours(*files))
    best = min(seconds_to_goal(ours(*files)) for _ in repeats)
    print_machine("jax")
    print(f"hamflow compiles for {first - best:.1f} s more on its first call.\n")
    columns = f"to {GOAL}, s", "÷ hamflow", "whole command, s", "ends at", "control points"
    print_row("program", *columns, header=True)
    for name, writes in [("hamflow", False), ("hamflow, with --out", True)]:
        runs = [our_command(*files, writes=writes) for _ in repeats]
        seconds, report = min(runs, key=lambda run: run[0])
        end = round(report["objective"]), report["settings"]["control_points"]
        print_row(name, f"{best:.2f}", 1, f"{seconds:.1f}", *end)
    script = Path(__file__).with_name("_deformetrica.py")
    for name, flags in PEERS.items():
        command = [args.peer, script, args.template, *args.subjects, *flags.split()]
        runs = [whole(command, OMP_NUM_THREADS="1") for _ in repeats]
        seconds, report = min(runs, key=lambda run: run[0])
        goal = min(seconds_to_goal(found["history"]) for _, found in runs)
        end = round(report["objective"]), report["control_points"]
        print_row(name, f"{goal:.2f}", f"{goal / best:.1f}", f"{seconds:.1f}", *end)


if __name__ == "__main__":
    main()
