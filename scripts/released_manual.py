"""Run the examples in the manual of a release against the code in this checkout.

    python scripts/released_manual.py c7b803e [PAGE ...]

A program that followed a released manual must keep working, unless the changelog says what to
change. So each example that fails here needs a mend, or an upgrade step in CHANGELOG.md.
"""

import argparse
import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import jax
import matplotlib

import hamflow as hf
from hamflow._cli import main as command

ROOT = Path(__file__).parents[1]


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments], encoding="utf-8")


def run_examples(page, text):
    names = {"__name__": "example"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else []:
            program, *arguments = shlex.split(line, comments=True)
            if program == "hamflow" and (status := command(arguments)):
                raise RuntimeError(f"{line} ended with status {status}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit")
    parser.add_argument("pages", nargs="*", help="such as docs/concepts.md; by default all")
    args = parser.parse_args()
    files = git("ls-tree", "-r", "--name-only", args.commit, "README.md", "docs/").split()
    matplotlib.use("agg")
    warnings.simplefilter("error", hf.HamflowWarning)
    failed = []
    for page in args.pages or [file for file in files if file.endswith(".md")]:
        jax.config.update("jax_enable_x64", True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                run_examples(page, git("show", f"{args.commit}:{page}"))
            except Exception:
                traceback.print_exc()
                failed.append(page)
        print(f"{'FAILED' if page in failed else 'passed'}: {page}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
