"""`atlas --resume`: the state of an estimation, kept in the hidden part of its output folder."""

import json
import time
import zipfile
from typing import TYPE_CHECKING

import numpy as np

from ..._base.atomic import WriteError, replacing
from ..output import say
from .folder import Folder
from .resume import require_same

if TYPE_CHECKING:
    from ..._populations.atlas.estimation import Estimation

_LEAST_WAIT = 2.0  # seconds between two saves
_PATIENCE = 20  # how many times as long as a save took the fits go on before the next


class Progress:
    """Saves an estimation now and then. The folder's earlier results stay until it has ended."""

    def __init__(self, folder: Folder, estimation: "Estimation") -> None:
        self._folder, self._estimation = folder, estimation
        self._file = folder.hidden("atlas-progress.npz")
        self._due = time.monotonic() + _LEAST_WAIT

    def restore(self) -> None:
        """Go on from what was saved, if that is of a run with the folder's identity."""
        from ..._populations.atlas.state import State

        if not self._file.exists():
            return say(
                f"note: {self._folder.path} holds no run to resume, so this one starts afresh"
            )
        try:
            with np.load(self._file) as saved:
                arrays = dict(saved)
            before = json.loads(str(arrays["identity"]))
        except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
            raise ValueError(
                f"{self._file} is damaged. Leave out --resume to start again."
            ) from None
        require_same(before, self._folder)
        self._estimation.resume(State.from_arrays(arrays))
        rounds = len(self._estimation.state.history)
        say(f"resuming after {rounds} round{'s' * (rounds != 1)}")

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save_if_possible()

    def save_if_possible(self) -> None:
        """A failure costs only the means to resume, so the run goes on."""
        started = time.monotonic()
        try:
            self.save()
            self._due = started + max(_LEAST_WAIT, _PATIENCE * (time.monotonic() - started))
        except WriteError as error:
            self._due = float("inf")
            say(f"warning: progress cannot be saved for --resume: {error}")

    def save(self) -> None:
        arrays = self._estimation.state.as_arrays()
        with replacing(self._file) as scratch:
            np.savez(scratch, identity=json.dumps(self._folder.identity), **arrays)  # type: ignore[arg-type]
