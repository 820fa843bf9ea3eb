"""Keep the threads of BLAS off the cores while a search needs them.

After each product that is large enough to share out, OpenBLAS's threads spin for some tens of
milliseconds in wait for the next. A search makes such products between its shots, and the spinning
then takes up to a third of the time that the shots need.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import scipy.linalg  # noqa: F401 - which loads SciPy's own copy of BLAS, so that it is found too

if TYPE_CHECKING:
    import threadpoolctl

_lock = threading.Lock()
_blocks: list[contextlib.ExitStack] = []  # those that are running, of which the first has the limit


@functools.cache  # since looking for the libraries takes some milliseconds
def _libraries() -> "threadpoolctl.ThreadpoolController":
    import threadpoolctl  # which sets a variable of the environment, as importing hamflow must not

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread in the block. The limit is lifted when the last such block ends."""
    with _lock:
        _blocks.append(contextlib.ExitStack())
        if len(_blocks) == 1:
            _blocks[0].enter_context(_libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            _blocks.pop().close()
