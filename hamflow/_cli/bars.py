"""Progress bars, each with the callback by which the library advances it."""

import contextlib
from collections.abc import Callable, Iterator

from .._base.progress import bar, watching_shots

_LONG = 2e9  # pairs of points times evaluations of the field: a shot of this size takes seconds


@contextlib.contextmanager
def for_fit(
    description: str, evaluated: Callable[[], None], *, show: bool = True
) -> Iterator[Callable[[int, float], None]]:
    """Show a fit's count of evaluations and its objective, and call `evaluated` after each."""
    with bar(description, total=None, show=show, unit=" evaluations") as shown:

        def advance(_: int, objective: float) -> None:
            shown.set_postfix_str(f"objective {objective:.6g}", refresh=False)
            shown.update()
            evaluated()

        yield advance


@contextlib.contextmanager
def for_study(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Show how many of a study's parts are done. `unit` is the word for one part."""
    with bar("measuring", total=None, unit=unit) as shown:

        def advance(done: int, total: int) -> None:
            shown.total = total
            shown.update(done - shown.n)

        yield advance


def for_shots(description: str, work: float) -> contextlib.AbstractContextManager[None]:
    """Show the progress of the shots in a block, if they are long enough to need a bar.

    `work` estimates the pairs of points times the evaluations of the field.
    """
    return watching_shots(description) if work > _LONG else contextlib.nullcontext()
