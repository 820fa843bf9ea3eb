"""Time `hamflow register` as the user waits for it, with an empty cache and with a full one.

python benchmarks/command.py [--peer PROGRAM] [--repeats N] -- SOURCE TARGET [OPTION ...]

The peer is another `hamflow`, such as an earlier release in its own environment. The two take
turns, and each has its best time shown. The run writes its model, its path and its picture.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

from _timing import print_machine, print_row


def register(program, arguments, folder):
    """The seconds that it takes, and its result."""
    command = [*program, "register", *arguments, "--json", "--out", f"{folder}/out"]
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05",  # as for the command's own cache
    }
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, json.loads(done.stdout)["results"][0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("arguments", nargs="+", help="those of register")
    parser.add_argument("--peer", help="the path of another hamflow command")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    programs = {"hamflow": [sys.executable, "-m", "hamflow"]}
    if args.peer:
        programs["peer"] = [args.peer]

    cold, warm, results = {name: [] for name in programs}, [], {}
    for _ in range(args.repeats):
        for name, program in programs.items():
            with tempfile.TemporaryDirectory() as folder:
                seconds, results[name] = register(program, args.arguments, folder)
                cold[name].append(seconds)
                if name == "hamflow":
                    warm.append(register(program, args.arguments, folder)[0])

    print_machine("jax")
    facts = "residual", "evaluations", "status", "folds"
    print_row("program", "empty cache, s", "÷ hamflow", "full cache, s", *facts, header=True)
    for name, times in cold.items():
        ratio = min(times) / min(cold["hamflow"])
        again = f"{min(warm):.1f}" if name == "hamflow" else ""
        print_row(name, f"{min(times):.1f}", f"{ratio:.2f}", again, *map(results[name].get, facts))


if __name__ == "__main__":
    main()
