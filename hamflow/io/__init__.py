"""Read and write landmarks, curves, surfaces and images; save and load flows.

To the other parts of hamflow, and not to users, it also offers:

- `READ_SUFFIXES`, `WRITE_SUFFIXES` and `SHAPE_SUFFIXES`: the files that can be read, that can be
  written, and to which a shape can be written.
- `write_field`, which writes a displacement field for ITK to one of the `FIELD_SUFFIXES`.
- `with_measures`, which gives a warped shape the `Measures` that the `MEASURE_SUFFIXES` hold.
  For other formats there is `measures_table`. `with_arrays` gives a mesh any other data.
- `needs_jacobians` and `with_jacobians`, by which a flow turns a mesh's vectors as it moves them.
- `suffix_in` and `files_in`: the format of a path, and the files that `read` takes from a folder.
  `folders_in` lists the folders there, and `subjects_in` the subjects that have several objects.
- `read_records` and `Records`: a table of samples, whose columns are taken by name.
- `unify_spellings`, which makes one group of words that differ only in case.
- `read_frame`: the shapes in a pandas data frame. `without_covariates` makes a shape from a table
  stand for none of that table's specimens.
- `safe_file_names`, `safe_cell` and `one_line`: a name from a file, made safe as a file's name, as
  a spreadsheet's cell, and on a terminal. `csv_line` writes a row of such cells.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING, Any

from .._data.shapes import Image, Shape
from ._fields import FIELD_SUFFIXES, write_field
from ._folders import files_in, folders_in, subjects_in
from ._measures import Measures, measures_table, with_arrays, with_measures
from ._meshes.measured import SUFFIXES as MEASURE_SUFFIXES
from ._meshes.restoring import needs_jacobians, with_jacobians
from ._names import csv_line, one_line, safe_cell, safe_file_names, unify_spellings
from ._read import read
from ._registry import READ_SUFFIXES, SHAPE_SUFFIXES, WRITE_SUFFIXES, suffix_in
from ._tables.form import without_covariates
from ._tables.frames import read_frame
from ._tables.records import Records, read_records
from ._write import write, write_series

__all__ = ["Image", "Shape", "load", "read", "save", "write", "write_series"]

if TYPE_CHECKING:
    from .._serialization import load, save
else:

    def __getattr__(name: str) -> Any:
        if name not in ("load", "save"):  # these two need JAX, and the rest should not wait for it
            raise AttributeError(f"module 'hamflow.io' has no attribute {name!r}")
        return getattr(importlib.import_module(".._serialization", __name__), name)


def __dir__() -> list[str]:
    return __all__
