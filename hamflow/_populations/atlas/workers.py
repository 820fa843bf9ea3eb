"""Do the same work for each subject, side by side on JAX's devices."""

import concurrent.futures
import contextvars
import queue
import threading
from collections.abc import Callable, Generator, Sequence
from typing import TypeAlias, TypeVar

import jax

from ..._base.resources import usable_cores

Result = TypeVar("Result")

Device: TypeAlias = jax.Device  # type: ignore[name-defined]
Poll = Callable[..., None]
"""Raises `KeyboardInterrupt` once the results are no longer wanted. It takes any arguments."""

_MOST_AT_ONCE = 4  # on a CPU, each of whose sums is itself shared among all cores
_WORTH_A_THREAD = 100  # points; with fewer, Python takes most of the time


def devices_for(points: int) -> list[Device]:
    """The device of each worker, for subjects of this size.

    A fit spends part of its time in Python and in code for one core. So a lone CPU device takes
    several subjects at once.
    """
    devices = jax.local_devices()
    if len(devices) > 1 or devices[0].platform != "cpu" or points < _WORTH_A_THREAD:
        return list(devices)
    return devices * min(usable_cores(), _MOST_AT_ONCE)


def each(
    work: Callable[[int, Device, Poll], Result], subjects: Sequence[int], devices: Sequence[Device]
) -> Generator[tuple[int, Result], None, None]:
    """Yield each subject with the result of its work, in order. Closing this abandons the rest.

    Only a few subjects are ahead of the one that is awaited, so results do not pile up.
    """
    free: queue.SimpleQueue[Device] = queue.SimpleQueue()
    for device in devices:
        free.put(device)
    is_abandoned, has_x64 = threading.Event(), jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def poll(*_: object) -> None:
        if is_abandoned.is_set():
            raise KeyboardInterrupt

    def on_a_device(subject: int) -> Result:
        device = free.get()
        try:  # JAX's settings belong to a thread
            with jax.enable_x64(has_x64), jax.default_device(device if is_spread else None):
                return work(subject, device, poll)
        finally:
            free.put(device)

    is_spread, ahead = len(set(devices)) > 1, 4 * len(devices)
    pool = concurrent.futures.ThreadPoolExecutor(len(devices))
    futures: dict[int, concurrent.futures.Future[Result]] = {}
    try:
        for place, subject in enumerate(subjects):
            for later in subjects[place + len(futures) : place + ahead]:
                futures[later] = pool.submit(contextvars.copy_context().run, on_a_device, later)
            yield subject, futures.pop(subject).result()
    finally:
        is_abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
