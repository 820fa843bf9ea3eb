"""Save and load flows: a .npz of plain arrays with a JSON header, and no pickle."""

import io
import json
import math
import os
import warnings
import weakref
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypedDict

import equinox as eqx
import jax
import numpy as np

from .. import estimators
from .._base import atomic, checks
from .._base.errors import HamflowWarning
from .._base.memory import in_units
from .._base.types import Points
from .._fitting import Model
from .._flows import AbstractFlow, CompactFlow, GeodesicFlow, with_all_digits
from .._supervised import Trained
from .._version import __version__
from . import _nodes
from ._compact import Compactor

if TYPE_CHECKING:
    from ..estimators import FlowClassifier, FlowRegressor

FORMAT = "hamflow model"
VERSION = 4

Saved = AbstractFlow | Model | Trained

_ARRAY_HEADER = 256  # bytes, at most, that a .npy file has beside its numbers

# The models that were read from files, by `id`, so that `save` can tell when a file's rows would be
# lost. The fact is no field of the model, whose copies must all be equal as pytrees.
_LOADED: weakref.WeakValueDictionary[int, AbstractFlow | Model] = weakref.WeakValueDictionary()


class _Header(TypedDict):
    format: str
    version: int
    hamflow: str
    model: dict[str, _nodes.Node]


def save(
    path: str | os.PathLike[str],
    flow: "AbstractFlow | Model | FlowClassifier | FlowRegressor | Trained",
    *,
    compact: bool = False,
    keep_rows: bool = False,
) -> None:
    """Write a flow, a chain, a model or a fitted estimator to a .npz file, whole or not at all.

    An estimator or an `hf.Model` is saved without its training rows, and still predicts the same. A
    part whose kernel has no features needs its rows, so it keeps them, with a warning. A flow that
    is saved on its own keeps its points. The manual's page "Saved files" has the details.

    Args:
        path: The file to write. An existing file is replaced only by a file that `load` can open.
        flow: The flow, model or estimator to save.
        compact: Keep only what predictions need. This also leaves out the error bound, and the
            points of a flow that is saved on its own. A model of over 1 GiB is always saved
            compact, with a warning.
        keep_rows: Keep the training rows of an estimator or a model, with their momenta and the
            error bound. Anyone who has the file can then read every input and target.

    Raises:
        ValueError: If the model holds code of your own, such as a kernel, which no file can hold;
            if it has a value that its class refuses, such as a negative width; or if it is too
            large even when compact.

    Examples:
        >>> H = hf.KernelHamiltonian(hf.kernels.Gaussian(1.0))
        >>> hf.io.save("flow.npz", hf.GeodesicFlow(H, [[0.0]], momenta=[[2.0]]))
        >>> print(hf.io.load("flow.npz")([[0.0]]).round(3))
        [[2.]]
    """
    saved = estimators.trained_of(flow) or flow
    if not isinstance(saved, Saved):
        raise ValueError(
            "save needs a flow, a model or a fitted estimator, such as result.flow, "
            f"not this {type(flow).__name__}."
        )
    if compact and keep_rows:
        raise ValueError("compact=True leaves out the rows that keep_rows=True keeps. Give one.")
    arrays, notices = (
        _compact_members(path, saved) if compact else _members_by_default(path, saved, keep_rows)
    )
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    _require_opens(path, buffer)
    atomic.store(path, buffer.getvalue())
    for notice in notices:
        checks.warn(f"{path}: {notice}")


def require_savable(path: str | os.PathLike[str], blank: Trained, *, compact: bool = False) -> None:
    """Refuse a fit before it starts if `save` would refuse a model with the shapes of `blank`."""
    if compact:
        _compact_members(path, blank)
    else:
        _members_unless_too_large(path, Compactor(compact=True)(blank))


def _members_of(saved: Saved) -> _nodes.Arrays:
    """The members of the .npz archive: the JSON header, and the model's arrays."""
    arrays: _nodes.Arrays = {}
    model = _nodes.encode(saved, "flow", arrays)
    header = {"format": FORMAT, "version": VERSION, "hamflow": __version__, "model": model}
    return {"header": np.array(json.dumps(header))} | arrays


def _size(arrays: _nodes.Arrays) -> int:
    return sum(array.nbytes + _ARRAY_HEADER for array in arrays.values())


def _members_by_default(
    path: str | os.PathLike[str], saved: Saved, keep_rows: bool
) -> tuple[_nodes.Arrays, list[str]]:
    """The file's members and the warnings to give. A model too large for `load` is made compact."""
    is_whole = keep_rows or isinstance(saved, AbstractFlow)
    wanted, notices = (saved, []) if is_whole else _without_rows(saved)
    arrays = _members_of(wanted)
    if (size := _size(arrays)) <= atomic.MAX_BYTES:
        return arrays, notices
    compactor = Compactor(compact=True)
    arrays = _members_unless_too_large(path, compactor(saved))
    too_large = (
        f"the model has {in_units(size)}, and a file may have {in_units(atomic.MAX_BYTES)}, "
        "so it was saved compact. It predicts the same, but kernels with features have left out "
        "the training rows, and with them the momenta and the error bound. To keep those, use "
        "fewer rows, layers or features."
    )
    return arrays, [too_large, *([] if is_whole else _notice_of_kept_rows(compactor))]


def _without_rows(saved: Saved) -> tuple[Saved, list[str]]:
    """A model as it is saved by default, and the warnings to give."""
    compactor = Compactor(compact=False)
    smaller = compactor(saved)
    notices = _notice_of_kept_rows(compactor) + compactor.warnings
    if compactor.has_removed_rows and id(_model_of(saved)) in _LOADED:
        notices.append(
            "this model came from a file with training rows and their momenta, which the new file "
            "leaves out. Give keep_rows=True to keep them."
        )
    return smaller, notices


def _model_of(saved: Saved) -> AbstractFlow | Model:
    return saved.model if isinstance(saved, Trained) else saved


def _notice_of_kept_rows(compactor: Compactor) -> list[str]:
    if not compactor.kept:
        return []
    return [f"anyone with this file can read the table in it, since {_need_for_rows(compactor)}"]


def _need_for_rows(compactor: Compactor) -> str:
    return (
        f"its {' and '.join(dict.fromkeys(compactor.kept))} cannot predict without the training "
        "rows. To leave those out, use kernels with features, and a flow that is given by its "
        "weights, as to_weights() makes it."
    )


def _compact_members(path: str | os.PathLike[str], saved: Saved) -> tuple[_nodes.Arrays, list[str]]:
    """The members for a compact model, with a warning if some part of it still has its rows."""
    compactor = Compactor(compact=True)
    arrays = _members_unless_too_large(path, compactor(saved))
    if not compactor.kept:
        return arrays, []
    if not compactor.reduced:
        raise ValueError(f"{path}: the model cannot be compact, since {_need_for_rows(compactor)}")
    return arrays, [f"the model is only partly compact, since {_need_for_rows(compactor)}"]


def _members_unless_too_large(path: str | os.PathLike[str], compact: Saved) -> _nodes.Arrays:
    arrays = _members_of(compact)
    if (size := _size(arrays)) > atomic.MAX_BYTES:
        raise ValueError(
            f"{path}: the model cannot be saved, since it needs {in_units(size)} to predict, and a "
            f"file may have {in_units(atomic.MAX_BYTES)}. Use fewer layers or features; or, for a "
            "kernel without features, fewer rows."
        )
    return arrays


def _require_opens(path: str | os.PathLike[str], file: BinaryIO) -> None:
    """Open the file as `load` will, since an optimiser or `eqx.tree_at` can evade all checks."""
    try:
        with warnings.catch_warnings(action="ignore", category=HamflowWarning):
            _model_in(*_contents(file))
    except Exception as error:
        raise ValueError(
            f"{path}: the model was not saved, since it is not valid ({_cause(error)}). Correct "
            "that with eqx.tree_at. If an optimiser changed it, train only the momenta or the "
            "weights, and hold the rest fixed with eqx.partition."
        ) from None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` or a command wrote, in this or any earlier version of hamflow.

    It comes back as the flow, model or estimator that was saved. A model from `hamflow train` comes
    back as a fitted estimator.

    Raises:
        ValueError: If the file is missing, damaged, not a model, or from a newer version.
    """
    model = load_plain(path)
    return estimators.from_trained(model) if isinstance(model, Trained) else model


def load_plain(path: str | os.PathLike[str]) -> Saved:
    """As `load`, but an estimator stays a `Trained`, so that scikit-learn is not needed."""
    try:
        if not Path(path).is_file():
            Path(path).stat()
            raise ValueError(f"{path}: this is not a file. Give the model's .npz file.")
        with open(path, "rb") as stream:
            saved = _load(stream, path)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Check the name and the path.") from None
    _LOADED[id(_model_of(saved))] = _model_of(saved)
    return saved


def _load(stream: BinaryIO, path: str | os.PathLike[str]) -> Saved:
    def damaged(error: Exception) -> ValueError:
        return ValueError(
            f"{path}: this is not a hamflow model, or it is damaged ({_cause(error)}). "
            "Give a model.npz from `register`, `train` or `hf.io.save`, or copy it again."
        )

    def newer(what: str) -> ValueError:
        return ValueError(
            f"{path}: this model is from a newer version of hamflow ({header.get('hamflow')}), "
            f"with {what}. This is {__version__}: upgrade it."
        )

    # Damage can surface in zipfile, zlib, NumPy, json or a constructor, each with its own errors.
    try:
        header, arrays = _contents(stream)
    except Exception as error:
        raise damaged(error) from None
    if header["version"] > VERSION:
        raise newer(f"format {header['version']}")
    try:
        return _model_in(header, arrays)
    except _nodes.UnknownType as error:
        raise newer(f"a {error}") from None
    except Exception as error:
        raise damaged(error) from None


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _contents(stream: BinaryIO) -> tuple[_Header, _nodes.Arrays]:
    arrays = read_arrays(stream)
    if "header" not in arrays:
        raise ValueError(f"it holds only the arrays {', '.join(list(arrays)[:8])}")
    header = json.loads(str(arrays["header"]))
    if header["format"] != FORMAT or not header["version"] >= 1:
        raise ValueError(f"its header is of another kind: {header['format']}")
    return header, arrays


def _model_in(header: _Header, arrays: _nodes.Arrays) -> Saved:
    """Decode the model, whose parts check themselves, and trace it to see that they agree."""
    # An estimator and a registration keep their precision whatever JAX is set to.
    keeps_digits = header["model"]["type"] in ("Trained", "GeodesicFlow")
    with jax.enable_x64(True) if keeps_digits else nullcontext():
        flow = _nodes.decode(header["model"], "flow", arrays, header["version"])
        if isinstance(flow, GeodesicFlow):  # tracing H checks as much as a shot, and is quicker
            eqx.filter_eval_shape(flow.H, flow.control_points, flow.momenta)
    if isinstance(flow, GeodesicFlow):
        return with_all_digits(flow)
    if not isinstance(flow, Saved):
        raise ValueError("it holds no flow")
    if isinstance(flow, CompactFlow):
        _trace_on_a_point(flow, like=flow.points)
    elif isinstance(flow, AbstractFlow):
        eqx.filter_eval_shape(flow.run)
    elif isinstance(flow, Model) and flow.flow is not None:
        _trace_on_a_point(flow, like=flow.flow.points)
    return flow


def _trace_on_a_point(model: CompactFlow | Model, like: Points) -> None:
    eqx.filter_eval_shape(model, jax.ShapeDtypeStruct((1, *like.shape[1:]), like.dtype))


def read_arrays(stream: BinaryIO) -> _nodes.Arrays:
    """Read the arrays of a .npz file, after checking their sizes and checksums."""
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > atomic.MAX_BYTES:
            raise ValueError("it claims more than the limit of 1 GiB")
        for name in archive.namelist():
            data = io.BytesIO(archive.read(name))  # which verifies the checksum
            np.lib.format.read_magic(data)
            shape, _, dtype = np.lib.format.read_array_header_1_0(data)
            if math.prod(shape) * dtype.itemsize > len(data.getbuffer()):
                raise ValueError(f"{name} is too short for its shape")
            data.seek(0)
            arrays[name.removesuffix(".npy")] = np.load(data, allow_pickle=False)
    return arrays
