"""Save and load flows: a .npz of plain arrays with a JSON header, and no pickle."""

import io
import json
import math
import os
import zipfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .. import estimators
from .._atomic import MAX_BYTES, store
from .._fitting import Model
from .._flows import AbstractFlow
from .._supervised import Trained
from .._version import __version__
from . import _model_nodes

FORMAT = "hamflow model"
VERSION = 3


def save(path: str | os.PathLike[str], flow: Any) -> None:
    """Write a flow, a chain, a model or a fitted estimator to a .npz file, whole or not at all.

    Raises:
        ValueError: It holds code of your own, such as a kernel, which a file cannot.
    """
    flow = getattr(flow, "_trained", flow)
    if not isinstance(flow, AbstractFlow | Model | Trained):
        raise ValueError(
            "save needs a flow, a model or a fitted estimator, such as result.flow, "
            f"not this {type(flow).__name__}."
        )
    arrays: dict[str, Any] = {}
    model = _model_nodes.encode(flow, "flow", arrays)
    header = {"format": FORMAT, "version": VERSION, "hamflow": __version__, "model": model}
    buffer = io.BytesIO()
    np.savez(buffer, header=np.array(json.dumps(header)), **arrays)
    if (size := len(buffer.getbuffer())) > MAX_BYTES:
        raise ValueError(
            f"{path}: the model has {size:,} bytes, and load takes up to 1 GiB. It holds its "
            "points and their momenta: make the flow again on a few points, with the same alpha."
        )
    store(path, buffer.getvalue())


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` or a command wrote, in this or any earlier version of hamflow.

    A model from `hamflow train` comes back as a fitted estimator.

    Raises:
        ValueError: The file is missing, damaged, not a model, or from a newer version.
    """
    model = load_plain(path)
    if not isinstance(model, Trained):
        return model
    kind: Any = estimators.FlowRegressor if model.classes is None else estimators.FlowClassifier
    return kind(**vars(model.settings))._adopt(model)


def load_plain(path: str | os.PathLike[str]) -> AbstractFlow | Model | Trained:
    """`load`, without scikit-learn."""
    try:
        if not Path(path).is_file():
            Path(path).stat()
            raise ValueError(f"{path}: this is not a file. Give the model's .npz file.")
        with open(path, "rb") as stream:
            return _load(stream, path)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Check the name and the path.") from None


def _load(stream: Any, path: Any) -> AbstractFlow | Model | Trained:
    def damaged(error: Exception) -> ValueError:
        cause = str(error).rstrip(".") or type(error).__name__
        return ValueError(
            f"{path}: this is not a hamflow model, or it is damaged ({cause}). "
            "Give a model.npz from `register`, `train` or `hf.io.save`, or copy it again."
        )

    def newer(what: str) -> ValueError:
        return ValueError(
            f"{path}: this model is from a newer version of hamflow ({header.get('hamflow')}), "
            f"with {what}. This is {__version__}: upgrade it."
        )

    # Damage can surface in zipfile, zlib, NumPy, json or a constructor, each with its own errors.
    try:
        arrays = _read_arrays(stream)
        if "header" not in arrays:
            raise ValueError(f"it holds only the arrays {', '.join(list(arrays)[:8])}")
        header = json.loads(str(arrays["header"]))
        if header["format"] != FORMAT or not header["version"] >= 1:
            raise ValueError("its header is of another kind")
    except Exception as error:
        raise damaged(error) from None
    if header["version"] > VERSION:
        raise newer(f"format {header['version']}")
    try:
        # An estimator keeps its precision whatever JAX is set to.
        with jax.enable_x64(True) if header["model"]["type"] == "Trained" else nullcontext():
            flow = _model_nodes.decode(header["model"], arrays, header["version"])
        if not isinstance(flow, AbstractFlow | Model | Trained):
            raise ValueError("it holds no flow")
        if isinstance(flow, AbstractFlow):
            eqx.filter_eval_shape(flow._run)
        elif isinstance(flow, Model) and flow.flow is not None:
            eqx.filter_eval_shape(flow, flow.flow.points)
    except _model_nodes.Unknown as error:
        raise newer(f"a {error}") from None
    except Exception as error:
        raise damaged(error) from None
    return flow


def _read_arrays(stream: Any) -> dict[str, np.ndarray]:
    arrays = {}
    with zipfile.ZipFile(stream) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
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
