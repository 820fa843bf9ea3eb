"""Each part uses only what the others declare. Imports run one way, and cost little."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hamflow as hf
from hamflow._cli import make_parser
from hamflow._flows import AbstractFlow

ROOT = Path(hf.__file__).parent
LAYERS = [
    "_version _native",
    "_base",
    "_data _sums",
    "kernels solvers",
    "_hamiltonians",
    "_integration",
    "_flows mean_field problems",
    "_imaging",
    "losses",
    "_fitting",
    "_supervised",
    "estimators",
    "_serialization",
    "studies io",
    "_registration",
    "geometry",
    "_populations",
    "plot",
    "_cli",
    "__main__ __init__",
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def module_name(file):
    return file.relative_to(ROOT).with_suffix("").parts


SOURCES = {
    module_name(file): ast.parse(file.read_text(encoding="utf-8")) for file in ROOT.rglob("*.py")
}


def imports(module, sources):
    """The modules of hamflow that this one imports anywhere, each with the name taken from it."""
    for node in ast.walk(sources[module]):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("hamflow") for alias in node.names), module
        if not isinstance(node, ast.ImportFrom):
            continue
        if not node.level:
            assert not node.module.startswith("hamflow"), f"{module}: import by a relative name"
            continue
        base = (*module[: -node.level], *(node.module.split(".") if node.module else []))
        for alias in node.names:
            whole = (*base, alias.name)
            if not base and alias.name in hf._HOMES:
                home = tuple(hf._HOMES[alias.name].split("."))
                yield home if home in sources else (*home, "__init__"), alias.name
            elif whole in sources or (*whole, "__init__") in sources:
                yield whole if whole in sources else (*whole, "__init__"), None
            else:
                yield base if base in sources else (*base, "__init__"), alias.name


def is_private(name):
    return name is not None and name.startswith("_") and not name.endswith("__")


def private_imports(sources):
    return [
        f"{'/'.join(module)} imports {name or ''} from {'/'.join(other)}"
        for module in sources
        for other, name in imports(module, sources)
        if other[0] != module[0] and any(map(is_private, [*other[1:], name]))
    ]


def private_members(sources):
    """Uses of an underscore attribute that only other parts define."""
    owners, uses = {}, []
    for module, tree in sources.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                for item in node.body:
                    name = getattr(item, "name", getattr(getattr(item, "target", None), "id", None))
                    owners.setdefault(name, set()).add(module[0])
            elif isinstance(node, ast.Attribute):
                on_self = isinstance(node.value, ast.Name) and node.value.id == "self"
                if on_self and isinstance(node.ctx, ast.Store):
                    owners.setdefault(node.attr, set()).add(module[0])
                uses.append((module, node.attr))
            elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "getattr":
                uses.append((module, str(getattr(node.args[1], "value", ""))))
    return [
        f"{'/'.join(module)} uses {name} of {sorted(owners[name])}"
        for module, name in uses
        if is_private(name) and name in owners and module[0] not in owners[name]
    ]


def circle(sources):
    """Modules that import each other, if any do, even inside a function or for types alone."""
    graph = {module: {other for other, _ in imports(module, sources)} for module in sources}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_imports_run_one_way():
    for module in SOURCES:
        for other, _ in imports(module, SOURCES):
            assert other[0] == module[0] or LEVEL[other[0]] < LEVEL[module[0]], (module, other)


@pytest.mark.parametrize(
    ("find", "offence"),
    [
        (private_imports, "from ..kernels._base import Sum"),
        (private_imports, "from ..kernels import _base"),
        (private_imports, "from .._base.checks import _real"),
        (private_members, "def f(flow): return flow._checked(1)"),
        (private_members, "def f(flow): return getattr(flow, '_carries')"),
        (circle, "def f():\n    from . import _search"),
    ],
)
def test_parts_keep_to_what_is_declared_and_an_offence_is_found(find, offence):
    assert find(SOURCES) == []
    assert find(SOURCES | {("_fitting", "_problem"): ast.parse(offence)})


def test_one_place_calls_diffeqsolve():
    callers = [module[0] for module, tree in SOURCES.items() if "diffeqsolve(" in ast.unparse(tree)]
    assert sorted(callers) == ["_integration", "studies"]  # which times plain diffrax as a peer


def test_nothing_is_probed_for_by_hasattr():
    assert [module for module, tree in SOURCES.items() if "hasattr(" in ast.unparse(tree)] == []


def test_the_command_imports_no_solver_or_optimiser():
    for module, tree in SOURCES.items():
        for node in ast.walk(tree) if module[0] == "_cli" else []:
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                assert not {"scipy", "diffrax", "optax"} & {name.split(".")[0] for name in names}


def test_under_a_twentieth_of_annotations_are_any():
    annotations = [
        ast.unparse(annotation)
        for tree in SOURCES.values()
        for node in ast.walk(tree)
        for annotation in (getattr(node, "annotation", None), getattr(node, "returns", None))
        if annotation is not None
    ]
    assert sum(bool(re.search(r"\bAny\b", text)) for text in annotations) < len(annotations) / 20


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
            if issubclass(value, AbstractFlow):  # the interface for optimisers is not promised
                members -= set(vars(AbstractFlow)) - {"points", "with_points"}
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
