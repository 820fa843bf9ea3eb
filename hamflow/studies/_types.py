"""The types that all studies share."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]
"""A row of a table: numbers, text, lists or None, by the name of their column."""

Callback = Callable[[int, int], object]
"""Told how many parts of a study are done, and how many there are."""

RowCallback = Callable[[Row], object]
"""Given each row of a study's table as soon as it is finished."""
