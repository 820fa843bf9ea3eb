"""The JSON of each command keeps the keys that a release gave it, and their types."""

import json
from pathlib import Path

import pytest
from json_keys import keys_of, run

# The changelog's upgrade steps, as changes to the recorded command lines.
UPGRADES = {"info on a regressor": ("--out model.npz", "--out model.npz --keep-rows")}


def recorded_cases():
    """Each case once, with the keys from every release that recorded the same command lines."""
    cases = {}
    for file in sorted(Path(__file__).parent.glob("released/*/json_keys.json")):
        for name, case in json.loads(file.read_text(encoding="utf-8")).items():
            lines = tuple(line.replace(*UPGRADES.get(name, ("", ""))) for line in case["lines"])
            cases.setdefault((name, lines), []).append(case["keys"])
    return [pytest.param(lines, keys, id=name) for (name, lines), keys in cases.items()]


def breaks(released, current):
    """The keys that are gone, or whose type has changed."""
    for path, was in released.items():
        if path not in current:
            yield f"{path} is gone"
        elif was != "null":  # which says nothing of the type that a value would have
            old, new = set(was.split(" or ")), set(current[path].split(" or "))
            if not old - {"null"} <= new <= old:
                yield f"{path} was {was}, and is {current[path]}"


@pytest.mark.slow
@pytest.mark.parametrize(("lines", "released"), recorded_cases())
def test_a_command_gives_its_released_keys(lines, released, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    current = keys_of(run(lines))
    broken = [reason for keys in released for reason in breaks(keys, current)]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("current", "reasons"),
    [
        ({"rows": [{"t": 0.5, "new": 1}], "rate": 2.0, "new": []}, []),
        ({"rows": [{"t": 1}]}, [".rate is gone"]),
        ({"rows": [{"time": 1}], "rate": None}, [".rows[].t is gone"]),
        ({"rows": [{"t": True}], "rate": None}, [".rows[].t was number, and is boolean"]),
        ({"rows": [{"t": None}], "rate": None}, [".rows[].t was number, and is null"]),
    ],
)
def test_the_comparison_allows_additions_and_catches_breaks(current, reasons):
    released = keys_of({"rows": [{"t": 1}], "rate": None})
    assert list(breaks(released, keys_of(current))) == reasons
