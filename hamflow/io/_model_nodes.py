"""Models as a tree of JSON nodes and a set of named arrays."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from .. import _checks, kernels
from .._fitting import Model
from .._flows import Chain, ControlledFlow, FeatureMap, GeodesicFlow, LayerFlow
from .._hamiltonians import KernelHamiltonian
from .._supervised import Scaling, Settings, Trained, on_host
from ..kernels._axis_features import AxisFeatures
from ..kernels._base import Multiple, Sum
from ..losses import Head
from ..solvers._names import NAMES


class Unknown(Exception):
    """The file names a class that this version lacks."""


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


def _low_rank(_axes: Any, _half: Any, **arguments: Any) -> kernels.LowRankGaussian:
    """The features are saved too, since weights mean nothing with others."""
    blank = kernels.LowRankGaussian(**arguments)
    axes = tuple(AxisFeatures(*_checks.real_arrays(**axis._asdict())) for axis in _axes)
    (half,) = _checks.real_arrays(half=_half)
    return eqx.tree_at(lambda kernel: (kernel._axes, kernel._half), blank, (axes, half))


def _head(kernel: Any, **arrays: Any) -> Head:
    points, coefficients, alpha, noise = _checks.real_arrays(**arrays)
    if len(points) != len(coefficients):
        raise ValueError("the head's points and coefficients differ in number")
    head = Head(_checks.cast(kernel, points.dtype), points, coefficients, alpha, noise)
    eqx.filter_eval_shape(head, points)
    return head


def _scaling(mean: Any, scale: Any) -> Scaling:
    if mean.shape != scale.shape or not np.isfinite([mean, scale]).all():
        raise ValueError("the columns' means and scales do not pair off")
    return Scaling(mean, scale)


def _trained(model: Model, classes: Any, **fields: Any) -> Trained:
    labels = None if classes is None else np.array(classes)
    trained = Trained(on_host(model), classes=labels, **fields)
    inputs = np.zeros((1, len(trained.columns or trained.inputs.mean)))
    outputs = eqx.filter_eval_shape(model, trained.inputs.apply(inputs)).shape[1:]
    wanted = np.shape(trained.outputs.mean) if trained.outputs else (len(classes),)
    if outputs != wanted and (outputs, wanted) != ((1,), (2,)):
        raise ValueError("the model's outputs are not those of its table")
    return trained


_Entry = tuple[str, str, Callable[..., Any]]


def _entry(
    cls: type, attributes: str, make: Callable[..., Any] | None = None
) -> tuple[type, _Entry]:
    return cls, (cls.__name__, attributes, make or cls)


# For each class: its name in files, the attributes that are saved, and what rebuilds it from them.
# Names and attributes are part of the format. Rebuilding goes through the checks of the class.
_CLASSES = dict(
    [
        _entry(GeodesicFlow, "H points momenta control_points steps solver alignment layers"),
        _entry(LayerFlow, "H points layers alpha coefficients momenta"),
        _entry(ControlledFlow, "H points degree alpha coefficients momenta steps adjoint"),
        _entry(FeatureMap, "kernel points ridge alpha"),
        _entry(Chain, "blocks"),
        _entry(Model, "flow head"),
        _entry(Head, "kernel points coefficients alpha noise", _head),
        _entry(Trained, " ".join(Trained.__dataclass_fields__), _trained),
        _entry(Settings, " ".join(Settings.__dataclass_fields__)),
        _entry(Scaling, "mean scale", _scaling),
        _entry(KernelHamiltonian, "kernel nugget mean_field"),
        _entry(kernels.Gaussian, "width tol"),
        _entry(kernels.Cauchy, "width"),
        _entry(kernels.Matern, "width smoothness"),
        _entry(kernels.DivergenceFree, "width"),
        _entry(kernels.LowRankGaussian, "width bounds tol _axes _half", _low_rank),
        _entry(AxisFeatures, "nodes basis outer inner"),
        _entry(kernels.Linear, ""),
        _entry(kernels.Activation, "activation"),
        _entry(kernels.RandomFeatures, "weights biases activation", _random_features),
        _entry(kernels.RandomFourier, "frequencies width", _random_fourier),
        _entry(kernels.Equivariant, "kernel group"),
        _entry(kernels.REM, "kernel patch stride"),
        _entry(kernels.Warped, "kernel warp"),
        _entry(Sum, "first second", lambda first, second: first + second),
        _entry(Multiple, "factor kernel", lambda factor, kernel: kernel * factor),
    ]
)


def encode(value: Any, key: str, arrays: dict[str, np.ndarray]) -> Any:
    """The node for a value, whose arrays go into `arrays`."""
    if key.endswith(".optimizer") and not isinstance(value, str):
        return "optax"  # a record only: predictions do not need it
    if isinstance(value, np.generic) or (key.endswith(".classes") and value is not None):
        value = value.tolist()
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if eqx.is_array(value):
        arrays[key] = np.asarray(value)
        return {"array": key}
    if type(value) in (list, tuple):
        return [encode(item, f"{key}.{k}", arrays) for k, item in enumerate(value)]
    if key.endswith(".solver"):
        for name, make in NAMES.items():
            if eqx.tree_equal(make(), value):
                return name
    if type(value) not in _CLASSES:
        raise ValueError(
            f"{key} is a {type(value).__name__}, which a model file cannot hold: it stores "
            "hamflow's own kernels, named activations, solvers and adjoints, and no code. Save "
            "the flow's momenta or weights with NumPy instead."
        )
    name, attributes, _ = _CLASSES[type(value)]
    fields = {attribute: getattr(value, attribute) for attribute in attributes.split()}
    if isinstance(value, GeodesicFlow) and not value._carries:
        fields["control_points"] = None
    return {"type": name} | {k: encode(v, f"{key}.{k}", arrays) for k, v in fields.items()}


def decode(node: Any, arrays: dict[str, np.ndarray], version: int) -> Any:
    if isinstance(node, list):
        return [decode(item, arrays, version) for item in node]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if version == 1 and node["type"] == "GeodesicFlow":
        node = {"layers": None} | node
    if version <= 2 and node["type"] == "Gaussian":
        node = {"tol": None} | node
    for name, attributes, make in _CLASSES.values():
        if name == node["type"]:
            return make(**{k: decode(node[k], arrays, version) for k in attributes.split()})
    raise Unknown(node["type"])
