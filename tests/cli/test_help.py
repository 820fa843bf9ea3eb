"""What `--help` says is what the library does."""

import inspect
import re

import pytest

import hamflow as hf
from hamflow._integration import posed
from hamflow._integration._options import choose_max_steps


def help_of_flags(hamflow, command):
    """The help of each flag, on one line, by the name of its argument."""
    paragraphs = re.split(r"\n  (?=--)", hamflow(f"{command} --help").out)[1:]
    lines = [" ".join(text.split("\n\n")[0].split()) for text in paragraphs]
    return {re.match(r"--([\w-]+)", line)[1].replace("-", "_"): line for line in lines}


@pytest.fixture(autouse=True)
def wide_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or argparse would break names at their hyphens


@pytest.mark.parametrize(
    ("command", "function", "names"),
    [
        ("transport", hf.transport, "max_steps"),
        ("train", hf.estimators.FlowRegressor, "layers features tol nugget head_nugget"),
        ("study depth", hf.studies.depth, "nu"),
        ("study mean-field", hf.studies.mean_field, "nu seeds seed"),
        ("study integrators", hf.studies.integrators, "seconds long_tol"),
        ("study sensitivity", hf.studies.robustness, "nu layers noise seeds seed"),
    ],
)
def test_the_defaults_in_the_help_are_the_librarys(hamflow, command, function, names):
    flags, parameters = help_of_flags(hamflow, command), inspect.signature(function).parameters
    for name in names.split():
        stated = re.search(r"default: ([\d.e-]+)", flags[name])[1]
        assert float(stated) == parameters[name].default, name


def test_the_help_gives_a_kernels_limit_on_steps(hamflow):
    system, _, _ = posed(hf.KernelHamiltonian(hf.kernels.Gaussian(1.0)), [[0.0]], [[1.0]])
    stated = help_of_flags(hamflow, "shoot")["max_steps"]
    assert f"default: {choose_max_steps(None, system)})" in stated


def test_the_help_names_every_problem(hamflow):
    listed = help_of_flags(hamflow, "study integrators")["problem"]
    listed = listed[listed.index("any of ") : listed.index(" (default")].removeprefix("any of ")
    assert set(re.split(", | and ", listed)) == set(hf.problems.NAMES)
