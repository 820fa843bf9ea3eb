"""Time every command and every main function as a user waits for it, cold and warm.

    python benchmarks/wide.py DATA [--earlier PYTHON] [--only TEXT ...] [--limit SECONDS]

DATA is the folder that the tests know as HAMFLOW_TEST_DATA. A command is timed from its start to
its exit: cold with an empty cache of compiled code, and warm with a cache. A function is timed in a
new process after the imports: cold is its first call, and warm is its second.

`--earlier` names a Python that has another release of hamflow, which then runs each job cold.
A job that takes over 45 seconds has no warm run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from _jobs import JOBS, LONG, Command
from _timing import print_machine, print_row

HERE = Path(__file__).parent.resolve()


class Run(NamedTuple):
    """What one process took. If it was stopped at the limit, its seconds are a lower bound."""

    seconds: float
    gigabytes: float
    printed: str = ""
    was_stopped: bool = False

    def __str__(self):
        digits = ".2g" if self.seconds < 1 else ".1f" if self.seconds < 100 else ".0f"
        return f"{'over ' if self.was_stopped else ''}{self.seconds:{digits}}"


class Bench:
    """Runs the jobs, each in a folder of its own with a cache of its own."""

    def __init__(self, data, made, limit):
        self._places, self._limit = {"data": data.resolve(), "made": made}, limit

    def run(self, words, folder):
        """Run a program in the folder, and stop it at the limit."""
        environment = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache"}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            child = subprocess.Popen(
                words, cwd=folder, env=environment, stdout=printed, stderr=errors
            )
            stopper = threading.Timer(self._limit, child.kill)
            stopper.start()
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            stopper.cancel()
            printed.seek(0), errors.seek(0)
            if status and seconds < self._limit:
                sys.exit(f"This failed: {' '.join(map(str, words))}\n{errors.read()[-2000:]}")
            return Run(seconds, usage.ru_maxrss * 1024 / 1e9, printed.read(), bool(status))

    def words(self, text):
        return [word.format(**self._places) for word in text.split()]

    def command(self, job, python, *, warm):
        """The cold run, and the warm one if it is wanted."""
        with tempfile.TemporaryDirectory() as folder:

            def hamflow(text, *, clears=""):
                shutil.rmtree(f"{folder}/{clears or 'nothing'}", ignore_errors=True)
                return self.run([python, "-m", "hamflow", *self.words(text)], folder)

            if job.first:
                hamflow(job.first)
            cold = hamflow(job.words, clears="cache")
            if not warm or cold.seconds > LONG:
                return cold, None
            if job.other:
                hamflow(job.other, clears="cache")
            return cold, hamflow(job.words)

    def call(self, function, size, python):
        """The first call, and the second if the limit left time for it."""
        with tempfile.TemporaryDirectory() as folder:
            script = [python, HERE / "_calls.py", self._places["data"], function, str(size)]
            whole = self.run(script, folder)
        if not (lines := whole.printed.splitlines()):
            return whole, None
        first, *later = (Run(seconds, whole.gigabytes) for seconds in json.loads(lines[-1]))
        return first, later[0] if later else None

    def ours(self, job, python, *, warm=True):
        if isinstance(job, Command):
            return self.command(job, python, warm=warm)
        return self.call(job.function, job.size, python)

    def peers(self, job):
        """Each peer's name, and its cold run."""
        if not isinstance(job, Command):
            name = job.peer.partition("_")[0]
            return {name: self.call(job.peer, job.size, sys.executable)[0]} if name else {}
        script, files = [sys.executable, HERE / "_image_peers.py"], self.words(job.words)[1:3]
        with tempfile.TemporaryDirectory() as folder:
            return {name: self.run([*script, name, *files, "o.npy"], folder) for name in job.peers}


def times(other, ours):
    """The other program's time as a multiple of ours."""
    bound = "under " if ours.was_stopped else "over " if other.was_stopped else ""
    return f"{bound}{other.seconds / ours.seconds:.2g} ×"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--earlier", help="a Python that has another release of hamflow")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the jobs' names")
    parser.add_argument("--limit", type=float, default=300, help="the most seconds for a process")
    args = parser.parse_args()
    print_machine("jax")
    earlier = ["the earlier release, cold"] if args.earlier else []
    print_row("job", "cold, s", "warm, s", "GB", "peers, cold", *earlier, header=True)
    with tempfile.TemporaryDirectory() as made:
        # A child's peak of memory starts at its parent's, so this process must stay small.
        subprocess.run([sys.executable, HERE / "_jobs.py", made], check=True)
        bench = Bench(args.data, made, args.limit)
        for job in JOBS:
            if not any(text in job.name for text in args.only):
                continue
            cold, warm = bench.ours(job, sys.executable)
            peers = [f"{name} {times(run, cold)}" for name, run in bench.peers(job).items()]
            cells = [job.name, cold, warm or "", f"{cold.gigabytes:.2f}", ", ".join(peers)]
            if args.earlier:
                before, _ = bench.ours(job, args.earlier, warm=False)
                cells.append(f"{before} s, {times(before, cold)}")
            print_row(*cells)


if __name__ == "__main__":
    main()
