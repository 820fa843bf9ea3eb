"""Save and load flows: a .npz of plain arrays with a JSON header, and no pickle."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .. import _checks, kernels
from .._flows import GeodesicFlow
from .._hamiltonians import KernelHamiltonian
from .._version import __version__
from ..kernels._base import Multiple, Sum
from ..solvers._names import NAMES
from ._source import MAX_BYTES
from ._write import store

FORMAT = "hamflow model"
VERSION = 1


def _random_features(weights: Any, biases: Any, activation: str) -> kernels.RandomFeatures:
    arrays = tuple(_checks.real_arrays(weights=weights, biases=biases))
    (features,), (rows, dim) = biases.shape, weights.shape
    if rows != features:
        raise ValueError("the weights and the biases differ in number")
    key = jax.random.key(0)
    blank = kernels.RandomFeatures(dim, features=features, activation=activation, key=key)
    return eqx.tree_at(lambda kernel: (kernel.weights, kernel.biases), blank, arrays)


def _random_fourier(frequencies: Any, width: Any) -> kernels.RandomFourier:
    count, dim = frequencies.shape
    blank = kernels.RandomFourier(dim, features=2 * count, width=width, key=jax.random.key(0))
    (array,) = _checks.real_arrays(frequencies=frequencies)
    return eqx.tree_at(lambda kernel: kernel.frequencies, blank, array)


def _sum(first: Any, second: Any) -> kernels.AbstractKernel:
    return first + second


def _multiple(factor: Any, kernel: Any) -> kernels.AbstractKernel:
    return kernel * factor


# For each class: its name in files, the attributes that are saved, and what rebuilds it from them.
# Names and attributes are part of the format. Rebuilding goes through the checks of the class.
_CLASSES: dict[type, tuple[str, str, Callable[..., Any]]] = {
    GeodesicFlow: (
        "GeodesicFlow",
        "H points momenta control_points steps solver alignment",
        GeodesicFlow,
    ),
    KernelHamiltonian: ("KernelHamiltonian", "kernel nugget mean_field", KernelHamiltonian),
    kernels.Gaussian: ("Gaussian", "width", kernels.Gaussian),
    kernels.Cauchy: ("Cauchy", "width", kernels.Cauchy),
    kernels.Matern: ("Matern", "width smoothness", kernels.Matern),
    kernels.Linear: ("Linear", "", kernels.Linear),
    kernels.Activation: ("Activation", "activation", kernels.Activation),
    kernels.RandomFeatures: ("RandomFeatures", "weights biases activation", _random_features),
    kernels.RandomFourier: ("RandomFourier", "frequencies width", _random_fourier),
    Sum: ("Sum", "first second", _sum),
    Multiple: ("Multiple", "factor kernel", _multiple),
}


class _Unknown(Exception):
    """The file names a class that this version lacks."""


def save(path: str | os.PathLike[str], flow: GeodesicFlow) -> None:
    """Write a flow to a .npz file, whole or not at all.

    Raises:
        ValueError: The flow holds code of your own, such as a kernel, which a file cannot.
    """
    if not isinstance(flow, GeodesicFlow):
        raise ValueError(f"save needs a flow, such as result.flow, not a {type(flow).__name__}.")
    arrays: dict[str, Any] = {}
    model = _encode(flow, "flow", arrays)
    header = {"format": FORMAT, "version": VERSION, "hamflow": __version__, "model": model}
    buffer = io.BytesIO()
    np.savez(buffer, header=np.array(json.dumps(header)), **arrays)
    store(path, buffer.getvalue())


def load(path: str | os.PathLike[str]) -> GeodesicFlow:
    """Read a flow that `save` wrote, in this or any earlier version of hamflow.

    Raises:
        ValueError: The file is missing, damaged, not a model, or from a newer version.
    """
    try:
        if not Path(path).is_file():
            Path(path).stat()
            raise ValueError(f"{path}: this is not a file. Give the model's .npz file.")
        with open(path, "rb") as stream:
            return _load(stream, path)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}. Check the name and the path.") from None


def _load(stream: Any, path: Any) -> GeodesicFlow:
    def damaged(error: Exception) -> ValueError:
        cause = str(error).rstrip(".") or type(error).__name__
        return ValueError(
            f"{path}: this is not a hamflow model, or it is damaged ({cause}). "
            "Give a model.npz from `register` or `hf.io.save`, or copy it again."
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
        flow = _decode(header["model"], arrays)
        if not isinstance(flow, GeodesicFlow):
            raise ValueError("it holds no flow")
        eqx.filter_eval_shape(flow._energy)
    except _Unknown as error:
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


def _encode(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if eqx.is_array(value):
        arrays[key] = np.asarray(value)
        return {"array": key}
    if key.endswith(".solver"):
        for name, make in NAMES.items():
            if eqx.tree_equal(make(), value):
                return name
    if type(value) not in _CLASSES:
        raise ValueError(
            f"{key} is a {type(value).__name__}, which a model file cannot hold: it stores "
            "hamflow's own kernels, named activations and named solvers, and no code. Save "
            "flow.control_points and flow.momenta with NumPy instead."
        )
    name, attributes, _ = _CLASSES[type(value)]
    fields = {attribute: getattr(value, attribute) for attribute in attributes.split()}
    if isinstance(value, GeodesicFlow) and not value._carries:
        fields["control_points"] = None
    return {"type": name} | {k: _encode(v, f"{key}.{k}", arrays) for k, v in fields.items()}


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    for name, attributes, make in _CLASSES.values():
        if name == node["type"]:
            return make(**{key: _decode(node[key], arrays) for key in attributes.split()})
    raise _Unknown(node["type"])
