"""Every call and every flag that a release accepted is still accepted. Additions are allowed.

A break, such as a changed default, is allowed only if the upgrade steps in CHANGELOG.md name it: a
step must have both the function or the command and the argument or the flag, each in backticks.

A release's `interface.json` lists the flags of each command, and the arguments of each function,
class and method as [name, kind, default]. The default is its repr, or "required" if there is none,
or "object" if it is not a literal.
"""

import argparse
import functools
import inspect
import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import hamflow as hf
from hamflow._cli import make_parser

INTERFACES = sorted(Path(__file__).parent.glob("released/*/interface.json"))
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


class Argument(NamedTuple):
    name: str
    kind: str
    default: str


@pytest.fixture(params=INTERFACES, ids=lambda file: file.parent.name)
def interface(request):
    steps = upgrade_steps(CHANGELOG.read_text(encoding="utf-8"), request.param.parent.name)
    return json.loads(request.param.read_text(encoding="utf-8")) | {"steps": steps}


def arguments_of(value):
    """The public arguments as the records have them: with a class method's `cls`, but no `self`."""
    function = value.__init__ if inspect.isclass(value) else getattr(value, "__func__", value)
    if function is object.__init__:
        return []
    return [
        Argument(p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default))
        for p in inspect.signature(function).parameters.values()
        if p.name != "self" and not p.name.startswith("_")
    ]


def breaks(released, current):
    """The ways in which a call that suited the `released` arguments can fail the `current` ones."""
    by_name = {argument.name: argument for argument in current}
    kinds = [argument.kind for argument in current]
    for position, old in enumerate(released):
        if old.kind in VARIADIC:  # a caller never writes their names
            if old.kind not in kinds:
                yield f"{old.name} is gone"
            elif old.kind == "VAR_POSITIONAL" and kinds.index(old.kind) != position:
                yield f"{old.name} has moved"
            continue
        new = by_name.get(old.name)
        if new is None:
            yield f"{old.name} is gone"
            continue
        if new.kind not in (old.kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{old.name} has become {new.kind}"
        elif old.kind in POSITIONAL and current.index(new) != position:
            yield f"{old.name} has moved"
        if not keeps_default(old, new):
            yield f"the default of {old.name} was {old.default}, and is {new.default}"

    known = {argument.name for argument in released}
    for new in current:
        if new.name not in known and new.kind not in VARIADIC and new.default == "required":
            yield f"{new.name} is new and required"


def argument_in(reason):
    return reason.removeprefix("the default of ").split()[0]


def keeps_default(old, new):
    if old.default == "object":
        return new.default != "required"
    return old.default in ("required", new.default)


def upgrade_steps(changelog, release):
    """The steps that the changelog gives to users of this release, which it names by its commit."""
    later, found, _ = changelog.partition(f"({release})")
    assert found, f"CHANGELOG.md has no heading for the release {release}"
    sections = re.findall(r"^### To upgrade\n(.*?)(?=^#|\Z)", later, re.M | re.S)
    return [step for section in sections for step in re.split(r"^- ", section, flags=re.M)[1:]]


def is_explained(steps, *names):
    """Whether one step has all these names in backticks."""
    quoted = [set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`(.*?)`", s)))) for s in steps]
    return any(words >= set(" ".join(names).split()) for words in quoted)


def flags_by_command(parser, words=()):
    found = {" ".join(words): set(parser._option_string_actions)}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                found |= flags_by_command(inner, (*words, word))
    return found


def test_every_released_call_is_still_accepted(interface):
    broken = []
    for name, arguments in interface["python"].items():
        try:
            value = functools.reduce(getattr, name.split(".")[1:], hf)
        except AttributeError:
            broken += [] if is_explained(interface["steps"], name) else [f"{name} is gone"]
            continue
        released = [Argument(*argument) for argument in arguments]
        broken += [
            f"{name}: {reason}"
            for reason in breaks(released, arguments_of(value))
            if not is_explained(interface["steps"], name, argument_in(reason))
        ]
    assert not broken, "\n".join(broken)


def test_every_released_flag_is_still_accepted(interface):
    current = flags_by_command(make_parser())
    gone = [
        f"hamflow {command} {flag}"
        for command, flags in interface["flags"].items()
        for flag in flags
        if flag not in current.get(command, ())
        and not is_explained(interface["steps"], command, flag)
    ]
    assert not gone, "\n".join(gone)


@pytest.mark.parametrize(
    ("current", "reasons"),
    [
        (lambda q, t=1, *, steps=8, **options: None, []),
        (lambda q=None, t=1, steps=8, *, new=None, **rest: None, []),
        (lambda q, t=1, **options: None, ["steps is gone"]),
        (lambda q, t=1, *, steps=8: None, ["options is gone"]),
        (lambda q, time=1, *, steps=8, **options: None, ["t is gone"]),
        (lambda q, new=0, t=1, *, steps=8, **options: None, ["t has moved"]),
        (lambda q, *, t=1, steps=8, **options: None, ["t has become KEYWORD_ONLY"]),
        (lambda q, /, t=1, *, steps=8, **options: None, ["q has become POSITIONAL_ONLY"]),
        (lambda q, t=2, *, steps=8, **options: None, ["the default of t was 1, and is 2"]),
        (lambda q, t, *, steps=8, **options: None, ["the default of t was 1, and is required"]),
        (lambda q, t=1, *, steps=8, key, **options: None, ["key is new and required"]),
    ],
)
def test_the_comparison_allows_additions_and_catches_breaks(current, reasons):
    released = arguments_of(lambda q, t=1, *, steps=8, **options: None)
    assert list(breaks(released, arguments_of(current))) == reasons


def test_only_a_later_upgrade_step_that_names_both_excuses_a_break():
    changelog = (
        "## 3\n- `hf.gain` has `x`.\n### To upgrade\n- `hf.fit`: give `tol=1`.\n- `nu` is new.\n"
        "## 2 (abc)\n### To upgrade\n- `hf.shoot` lost `steps`.\n"
    )
    steps = upgrade_steps(changelog, "abc")
    assert is_explained(steps, "hf.fit", "tol")
    for names in [("hf.fit", "nu"), ("hf.shoot", "steps"), ("hf.gain", "x")]:
        assert not is_explained(steps, *names)
