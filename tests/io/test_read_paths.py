import os
import subprocess
import sys

import pytest

from hamflow import HamflowWarning, io


def test_a_folder_is_one_collection_in_natural_order(tmp_path):
    for name in ["s10.csv", "S2.txt", "s1.csv", ".hidden.csv", "README.txt", "notes.doc"]:
        (tmp_path / name).write_text("1,2\n")
    with pytest.warns(HamflowWarning, match=r"left out: notes\.doc\.$"):
        assert [shape.name for shape in io.read(tmp_path)] == ["s1", "S2", "s10"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.csv", "No such file"), ("a.xlsx", "'.xlsx' is not known"), ("void", "no file in")],
)
def test_bad_paths_are_refused(tmp_path, name, message):
    (tmp_path / "a.xlsx").write_text("1,2")
    (tmp_path / "void").mkdir()
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        io.read(tmp_path / name)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with open(tmp_path / "big.csv", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="limit is 1 GiB"):
        io.read(tmp_path / "big.csv")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused_instead_of_waited_on(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    with pytest.raises(ValueError, match="pipe or a device"):
        io.read(tmp_path / "pipe.csv")


def test_importing_loads_nothing_heavy():
    code = "import sys, hamflow.io; print(*{'jax', 'matplotlib', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
