"""The examples in docstrings, run in an empty folder with `hf` and `np` imported, in float64."""

import doctest
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf

ROOT = Path(hf.__file__).parent
WITH_EXAMPLES = sorted(
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for file in ROOT.rglob("*.py")
    if ">>> " in file.read_text(encoding="utf-8")
)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_print_what_they_show(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    outcome = doctest.testmod(module, globs={"hf": hf, "np": np}, optionflags=doctest.ELLIPSIS)
    assert outcome.attempted and not outcome.failed


def test_each_main_public_name_has_an_example():
    # Each of these is shown by the function that returns it.
    results = {"Path", "FitResult", "Registration", "Atlas", "Trend", "TransportPath"}
    main = {name: getattr(hf, name) for name in hf.__all__ if name not in results}
    main |= {name: getattr(hf.io, name) for name in ["read", "write", "save"]}
    for module in hf.kernels, hf.losses:
        main |= {name: getattr(module, name) for name in module.__all__}
    exempt = {"AbstractLoss", "Head", "BoundsError", "SolveError", "HamflowWarning"}
    lacking = [
        name
        for name, value in main.items()
        if (inspect.isclass(value) or inspect.isfunction(value)) and ">>> " not in value.__doc__
    ]
    assert set(lacking) <= exempt
