"""Run the commands on tiny inputs, and list the keys of their JSON.

A release's record needs only the cases that are new or changed in it. To record a release, run
this file with that release as the `hamflow` that Python imports:

    python tests/promises/json_keys.py tests/promises/released/COMMIT/json_keys.json
"""

import contextlib
import io
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from hamflow._cli import main

SHOOT = "shoot q.txt p.txt --width 1"
METHOD = "--width 1 --steps 1 --solver euler --max-evaluations 3"
REGISTER = f"register q.txt target.txt {METHOD}"
ATLAS = f"atlas shapes {METHOD} --rounds 1 --table ages.csv --test age --permutations 9"
SMALL = "--features 4 --max-evaluations 3 --out model.npz"
REGRESS = f"train table.csv --target y --ignore label --layers 1 {SMALL}"
CLASSIFY = f"train table.csv --target label --ignore y --layers 0 {SMALL}"
TABLE = "table.csv --target y --ignore label --features 4"

# A case is a list of command lines, of which the last prints the JSON. A last line that is only
# the name of a .json file stands for that file. Records keep their own lines, so these may change.
CASES = {
    "demo": ["demo --json"],
    "info on points": ["info q.txt --json"],
    "info on a mesh": ["info triangle.obj --json"],
    "info on an image": ["info image.npy --kind image --json"],
    "shoot": [f"{SHOOT} --json"],
    "shoot with carry": [f"{SHOOT} --steps 2 --solver euler --carry target.txt --json"],
    "register": [f"{REGISTER} --json"],
    "report of register": [f"{REGISTER} --out fit", "fit/report.json"],
    "info on a registration": [f"{REGISTER} --out fit", "info fit/model.npz --json"],
    "apply": [f"{REGISTER} --out fit", "apply fit/model.npz q.txt --json"],
    "atlas": [f"{ATLAS} --json"],
    "regress": [f"regress shapes --times 1,2,3,4 --predict 5 {METHOD} --json"],
    "transport": ["transport q.txt p.txt p.txt --width 1 --steps 2 --json"],
    "train a regressor": [f"{REGRESS} --json"],
    "info on a regressor": [REGRESS, "info model.npz --json"],
    "predict values": [REGRESS, "predict model.npz table.csv --std --json"],
    "train a classifier": [f"{CLASSIFY} --json"],
    "predict classes": [CLASSIFY, "predict model.npz table.csv --json"],
    "study depth": [f"study depth {TABLE} --layers 1,2 --json"],
    "study mean-field": [f"study mean-field {TABLE} --sizes 4,8 --seeds 2 --json"],
    # These solvers reach round-off long before the time is up, so no key depends on the clock.
    "study integrators": [
        "study integrators --problem pendulum --solver rk4,gauss4 --seconds 60 --json"
    ],
    "study sensitivity": [
        f"study sensitivity --problem pendulum --time 4 --table {TABLE} "
        "--layers 1 --nuggets 0.1 --seeds 2 --json"
    ],
}


def write_inputs():
    q = np.array([[0.5, 0.25], [1.5, -0.5], [-0.75, 1.25]])
    p = np.array([[0.1, 0.05], [-0.1, 0], [0.05, -0.1]])
    np.savetxt("q.txt", q)
    np.savetxt("p.txt", p)
    np.savetxt("target.txt", q + p)
    Path("shapes").mkdir()
    for number, name in enumerate("abcd"):
        np.savetxt(f"shapes/{name}.txt", q + number * p + 0.05 * np.sin(number * q))
    Path("ages.csv").write_text("subject,age\na,1\nb,2\nc,3\nd,4\n")
    np.save("image.npy", np.eye(4))
    Path("triangle.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
    rows = [
        f"{x:.3f},{np.sin(x):.3f},{'low' if x < 0 else 'high'}\n" for x in np.linspace(-2, 2, 12)
    ]
    Path("table.csv").write_text("x,y,label\n" + "".join(rows))


def output_of(line):
    if line.endswith(".json") and " " not in line:
        return Path(line).read_text(encoding="utf-8")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(line.split())
    assert status == 0, f"hamflow {line} ended with status {status}"
    return printed.getvalue()


def run(lines):
    """Run a case in this process and in the working folder, and give its JSON."""
    write_inputs()
    with (
        mock.patch.dict(os.environ, EQX_ON_ERROR="raise"),
        mock.patch("hamflow._cli.runtime._use_cache"),
    ):
        outputs = [output_of(line) for line in lines]
    return json.loads(outputs[-1])


def keys_of(document):
    """Each key path, such as `.results[].name`, with the JSON types of the values there."""
    names = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
    names |= {int: "number", float: "number"}
    found = {}

    def visit(path, value):
        found.setdefault(path or ".", set()).add(names[type(value)])
        if isinstance(value, dict):
            for key, item in value.items():
                visit(f"{path}.{key}", item)
        elif isinstance(value, list):
            for item in value:
                visit(f"{path}[]", item)

    visit("", document)
    return {path: " or ".join(sorted(types)) for path, types in found.items()}


def record(file):
    records, start = {}, Path.cwd()
    for name, lines in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            try:
                records[name] = {"lines": lines, "keys": keys_of(run(lines))}
            finally:
                os.chdir(start)
    file.write_text(json.dumps(records, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
