"""Imports run one way, and cost little."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import hamflow as hf
from hamflow._cli import make_parser

ROOT = Path(hf.__file__).parent
LAYERS = [
    "_version _errors _atomic _progress _native _shapes _spelling",
    "_checks _sums _environment",
    "kernels solvers",
    "_hamiltonians",
    "_integration",
    "_flows losses mean_field problems",
    "_fitting",
    "_supervised",
    "estimators",
    "studies io",
    "_registration",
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


def public_names():
    """Each public name with its arguments, and each option of the command."""

    def arguments(name, function):
        names = [a for a in inspect.signature(function).parameters if a != "self" and a[0] != "_"]
        return f"{name}({', '.join(names)})"

    def walk(name, value):
        if inspect.ismodule(value):
            for item in value.__all__:
                yield from walk(f"{name}.{item}", getattr(value, item))
        elif inspect.isclass(value):
            own = [cls for cls in value.__mro__ if cls.__module__.startswith("hamflow")]
            yield name if issubclass(value, BaseException) else arguments(name, value.__init__)
            members = {m for cls in own for m in [*vars(cls), *inspect.get_annotations(cls)]}
            for member in sorted(m for m in members if m[0] != "_" and "_request" not in m):
                method = inspect.getattr_static(value, member, None)
                method = getattr(method, "__wrapped__", getattr(method, "method", method))
                label = f"{name}.{member}"
                yield arguments(label, method) if inspect.isfunction(method) else label
        else:
            yield arguments(name, value) if callable(value) else name

    def options(name, parser):
        yield " ".join([name, *sorted(set(parser._option_string_actions) - {"-h", "--help"})])
        for action in parser._subparsers._group_actions if parser._subparsers else []:
            for command, inner in action.choices.items():
                yield from options(f"{name} {command}", inner)

    return [*walk("hf", hf), *options("hamflow", make_parser())]


def test_the_public_names_are_those_promised():
    promised = (Path(__file__).parent / "public_names.txt").read_text(encoding="utf-8")
    assert public_names() == promised.splitlines()
