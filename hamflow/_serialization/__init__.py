"""Saved models. Each class says what is saved of it, with `saved_as`.

`io` exports `save` and `load`. The other parts may also use `load_plain`, which needs no
scikit-learn, `require_savable` and `read_arrays`.
"""

from ._file import Saved as Saved
from ._file import load as load
from ._file import load_plain as load_plain
from ._file import read_arrays as read_arrays
from ._file import require_savable as require_savable
from ._file import save as save
