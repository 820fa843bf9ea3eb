"""The types that all studies share."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]
"""A row of a table: numbers, text, lists or None, by the name of their column."""

Callback = Callable[[int, int], object]
"""A function that is called with the number of parts of a study done, and their total."""

RowCallback = Callable[[Row], object]
"""A function that is called with each row of a study's table as soon as it is finished."""
