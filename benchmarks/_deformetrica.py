"""Deformetrica's deterministic atlas of 2-D curves. It prints one line of JSON.

    DEFORMETRICAS_PYTHON benchmarks/_deformetrica.py TEMPLATE.vtk SUBJECT.vtk ...

Deformetrica 4.3 needs Python 3.8, so this runs in an environment of its own, and imports nothing
from hamflow. The widths suit the five skulls of its examples. Its kernel is exp(−r²/w²), so they
are √2 times ours. Its objective is the sum over subjects of pᵀKp + varifold/σ², which with σ = 1
is ours with ν = 2.

Its own tolerance of 1e-4 stops it early, near 14,000, so here it runs for longer. Where it ends
depends on round-off. `history` has the seconds and the objective at each improvement, from which
the time to any objective can be read. Its control points stay where they start unless
--move-control-points is given, with which it gets further.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

WIDTH, VARIFOLD_WIDTH, NOISE = 40.0, 20.0, 1.0


def estimate(args, folder):
    """The objective that it reaches, and what that took, apart from importing and reading."""
    import deformetrica

    optimiser = deformetrica.estimators.ScipyOptimize
    update, clock, iterations, history = optimiser.update, {}, [], []

    def timed_update(estimator):
        clock["start"] = time.perf_counter()
        update(estimator)
        clock["end"] = time.perf_counter()

    def record(state):
        objective = -state["current_log_likelihood"]
        iterations.append(state["current_iteration"])
        if not history or objective < history[-1][1]:
            history.append((time.perf_counter() - clock["start"], objective))
        return True  # go on

    curve = {
        "deformable_object_type": "polyline",
        "filename": str(args.template),
        "attachment_type": "varifold",
        "kernel_type": "torch",
        "kernel_width": VARIFOLD_WIDTH,
        "noise_std": NOISE,
    }
    cohort = {
        "dataset_filenames": [[{"curve": str(file)}] for file in args.subjects],
        "subject_ids": [file.stem for file in args.subjects],
    }
    model_options = {
        "dimension": 2,
        "deformation_kernel_type": "torch",
        "deformation_kernel_width": WIDTH,
        "freeze_control_points": not args.move_control_points,
        "dtype": args.dtype,
    }
    search = {
        "optimization_method_type": "ScipyLBFGS",
        "convergence_tolerance": args.tolerance,
        "max_iterations": args.iterations,
        "callback": record,
    }
    program = deformetrica.Deformetrica(output_dir=folder, verbosity="WARNING")
    with mock.patch.object(optimiser, "update", timed_update):
        model = program.estimate_deterministic_atlas(
            {"curve": curve}, cohort, model_options, search, write_output=False
        )
    return {
        "objective": history[-1][1],
        "seconds": clock["end"] - clock["start"],
        "iterations": iterations[-1],
        "evaluations": len(iterations),
        "control_points": len(model.get_control_points()),
        "version": deformetrica.__version__,
        "history": history,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("template", type=Path)
    parser.add_argument("subjects", type=Path, nargs="+")
    parser.add_argument("--tolerance", type=float, default=1e-9)
    parser.add_argument("--iterations", type=int, default=200)
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--move-control-points", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        result = estimate(args, folder)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
