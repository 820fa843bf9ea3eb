"""No name or class becomes a spreadsheet's formula, or a figure's mathematics."""

import csv
import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hamflow._cli import output

TEXT = st.text("=+-@ \t\r\n,\"'a(1", max_size=5).map(lambda text: f"{text}x")


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3))
def test_no_cell_of_a_table_is_a_formula(rows):
    found = list(csv.reader(io.StringIO(output.as_csv(rows[0], rows[1:]))))
    assert np.shape(found) == np.shape(rows)
    assert not any(cell.lstrip()[0] in "=+-@" for row in found for cell in row)


def test_printed_names_are_text_and_numbers_are_left_alone(hamflow):
    Path("a.tps").write_text("LM=2\n-3 -2e-7\n3 4\nID==1+1\n")
    row = hamflow("info a.tps").out.splitlines()[1]
    assert " '=1+1 " in row and " -3 -2e-07 " in row


@pytest.mark.slow
@pytest.mark.parametrize("inputs", [["$a^$"], ["$a^$", "$$"], ["a", "b", "c"]])
def test_classes_and_columns_stay_text_in_figures_and_predictions(hamflow, inputs):
    classes = ["$", "$$", "$10-$20", "@x", r"\$a$"]
    kinds = np.arange(20) % 5
    x = kinds[:, None] + np.random.default_rng(0).normal(0, 0.01, (20, len(inputs)))
    rows = [[*point, classes[kind]] for point, kind in zip(x, kinds, strict=True)]
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([[*inputs, "=$1+$1"], *rows])
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        hamflow("train t.csv --target=-1 --layers 0 --ridge 1e-8 --out m.npz --plot a.svg")
    shown = {1: [*inputs, "=$1+$1", *classes], 2: inputs, 3: classes}[len(inputs)]
    assert [text for text in shown if f">{text}</text>" not in Path("a.svg").read_text()] == []

    printed = hamflow("predict m.npz t.csv").out
    hamflow("predict m.npz t.csv --out found.csv")
    assert printed == Path("found.csv").read_text()
    assert printed.splitlines()[0] == "'=$1+$1" and "'@x" in printed.splitlines()
