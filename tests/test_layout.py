"""Imports run one way, and cost little."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hamflow as hf

ROOT = Path(hf.__file__).parent
LAYERS = [
    "_version _errors _atomic _progress",
    "_checks",
    "kernels solvers",
    "_hamiltonians",
    "_integration",
    "_flows losses mean_field problems",
    "_fitting",
    "_supervised",
    "estimators",
    "studies io",
    "plot",
    "_cli",
    "__main__ __init__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def parts_imported_by(file):
    package = file.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == len(package) + 1:
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from (hf._HOMES.get(name, name).split(".")[0] for name in names)


def test_imports_run_one_way_and_one_place_calls_diffeqsolve():
    callers = []
    for file in ROOT.rglob("*.py"):
        part = file.relative_to(ROOT).parts[0].removesuffix(".py")
        assert all(LEVEL[other] < LEVEL[part] for other in parts_imported_by(file)), file
        callers += [part] * file.read_text(encoding="utf-8").count("diffeqsolve(")
    assert callers == ["_integration"]


@pytest.mark.parametrize(
    "code",
    [
        "import jax, os; before = dict(jax.config.values), dict(os.environ);"
        "import hamflow as hf; [getattr(hf, name) for name in hf.__all__ if name != 'plot'];"
        "assert not {'matplotlib', 'sklearn'} & set(sys.modules);"
        "assert before[0].items() <= jax.config.values.items() and before[1] == os.environ",
        "from hamflow._cli import make_parser; make_parser().format_help(); import hamflow.io;"
        "assert 'jax' not in sys.modules",
    ],
    ids=["library", "help and files"],
)
def test_importing_loads_little_and_changes_nothing(code):
    result = subprocess.run([sys.executable, "-c", f"import sys; {code}"], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
