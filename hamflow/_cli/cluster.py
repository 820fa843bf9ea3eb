"""`--scheduler`: fit the subjects on a Dask cluster."""

import argparse
import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

from .._base import extras
from .._base.progress import doing
from .output import say

_PATIENCE = 5  # seconds for a scheduler to answer


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="fit on a Dask cluster, such as tcp://HOST:8786"
    )


@contextlib.contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """The executor of the cluster whose scheduler has this address, if there is an address."""
    if address is None:
        yield None
        return
    distributed = extras.library("distributed", "--scheduler needs", "cluster", "distributed")
    try:
        with doing("connecting to the scheduler"):
            client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"--scheduler {address}: no Dask scheduler answers there ({error}). Start one with "
            "`dask scheduler`, and give the address that it prints."
        ) from None
    with contextlib.closing(client):
        count = len(client.nthreads())
        if count:
            say(f"fitting on {count} worker{'s' * (count > 1)}")
        else:
            say(f"waiting for workers; start each with `dask worker {address} --nthreads 1`")
        yield client.get_executor(pure=False)
