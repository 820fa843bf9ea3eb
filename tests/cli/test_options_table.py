"""The help, the docstrings and the manual give the same defaults, and they are those in use."""

import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import hamflow as hf
from hamflow._registration.options import ROWS, Options
from hamflow._registration.plan import plan_registration
from hamflow._registration.registrar import Registrar

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/shapes/options.md").read_text(encoding="utf-8")


def plain(text):
    """The words of a default, however the options in it are spelt."""
    return " ".join(re.sub(r"`|--", "", text).replace("_", "-").split()).removesuffix(".")


def defaults_in(entries):
    """The default of each entry that begins with an option's name and states one."""
    found = (re.match(r"[\s-]*([\w-]+).*Default:\s(.*)", entry, re.S) for entry in entries)
    return {match[1].replace("-", "_"): plain(match[2]) for match in found if match}


def in_the_manual(function):
    found = {}
    for name, meaning, default in re.findall(r"^\| `(\w+)` \| (.*) \| (.*) \|$", PAGE, re.M):
        usual, _, own = default.partition("; for `atlas`, ")
        if name in ROWS and (function == "register" or "Only `register`" not in meaning):
            found[name] = plain(own if own and function == "atlas" else usual)
    return found


@pytest.mark.parametrize("function", ["register", "atlas", "regress"])
def test_help_docstring_and_manual_give_the_same_defaults(function, hamflow, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")  # or argparse would break names at their hyphens
    flags = hamflow(f"{function} --help").out.split("the method:")[1].split("\n\n")[0]
    keywords = getattr(hf, function).__doc__.split("Keyword Args:")[1].split("\n\n")[0]
    in_help = defaults_in(re.split(r"\n  (?=--)", flags))
    assert in_help == defaults_in(re.split(r"\n    (?=\w)", keywords)) == in_the_manual(function)
    assert set(ROWS) - set(in_help) == (
        set() if function == "register" else {"mask", "target_mask"}
    )


def test_the_manuals_table_and_the_signature_are_made_from_the_table():
    assert runpy.run_path(ROOT / "scripts/options_page.py")["page"]() == PAGE
    keywords = inspect.signature(hf.register).parameters
    assert {name: keywords[name].default for name in ROWS} == vars(Options())
    with pytest.raises(TypeError, match=r"atlas.* unexpected keyword argument 'mask'"):
        hf.atlas([], mask="mask.png")


def test_the_defaults_that_are_told_in_words_are_those_in_use():
    def registrar(source, **options):
        return Registrar(plan_registration(source, [source], Options(nu=1.0, **options))[0])

    told = in_the_manual("register")
    blob = np.exp(-np.sum(np.mgrid[-20:20, -20:20] ** 2, axis=0) / 60)
    points = hf.io.Shape(np.eye(3))
    scan, picture = registrar(hf.io.Image(blob, affine=np.eye(3))), registrar(hf.io.Image(blob))
    others = [{}, {"float32": True}, None, {"loss": "cloud", "loss_width": 1}]
    tols = [(scan if own is None else registrar(points, **own)).tol for own in others]
    assert tols == [float(number) for number in re.findall(r"\de-\d", told["tol"])]
    assert f"{scan.settings['loss']} for other images" in told["loss"]
    assert f"{picture.settings['loss']} for masks, for distance maps and for arrays" in told["loss"]
    assert told["crushing"].startswith(f"{scan.settings['crushing']:g} with the loss ncc")
    assert told["crushing"].endswith(f"otherwise {picture.settings['crushing']:g}")
    assert told["max_evaluations"] == str(Options().budget)
    settings = scan.settings
    assert told["coarse_width"].startswith("four widths for images")
    assert settings["coarse_width"] == 4 * settings["width"]
    assert told["coarse_stages"].startswith("for images, four and two times")
    assert settings["coarse_stages"] == [4 * settings["loss_width"], 2 * settings["loss_width"]]
