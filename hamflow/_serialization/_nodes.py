"""Models as a tree of JSON nodes and a set of named arrays."""

import equinox as eqx
import numpy as np

from .._base.saved import SAVED_FORMS

Node = None | str | bool | int | float | list["Node"] | dict[str, "Node"]
"""A plain value, a list, `{"array": key}`, or `{"type": name}` with that class's attributes."""

Arrays = dict[str, np.ndarray]


class UnknownType(Exception):
    """The file names a class that this version lacks."""


def encode(value: object, key: str, arrays: Arrays) -> Node:
    """The node for a value. Its arrays go into `arrays`, under names that start with `key`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if eqx.is_array(value):
        arrays[key] = np.asarray(value)
        return {"array": key}
    if type(value) is list or type(value) is tuple:
        return [encode(item, f"{key}.{k}", arrays) for k, item in enumerate(value)]
    form = SAVED_FORMS.get(type(value))
    if form is None:
        raise ValueError(
            f"{key} is a {type(value).__name__}, which a model file cannot hold: it stores "
            "hamflow's own kernels, named activations, solvers and adjoints, and no code. Save "
            "the flow's momenta or weights with NumPy instead."
        )
    node: dict[str, Node] = {"type": form.name}
    for name in form.attributes:
        saved = form.overrides[name](value) if name in form.overrides else getattr(value, name)
        node[name] = encode(saved, f"{key}.{name}", arrays)
    return node


def decode(node: Node, key: str, arrays: Arrays, version: int) -> object:
    """Rebuild a value from its node in a file of this format version, with its class's checks."""
    if isinstance(node, list):
        return [decode(item, f"{key}.{k}", arrays, version) for k, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[str(node["array"])]
    form = next((form for form in SAVED_FORMS.values() if form.name == node["type"]), None)
    if form is None:
        raise UnknownType(node["type"])
    # A version grows until it is released, so its first files may lack what it added.
    absent: dict[str, Node] = {name: None for name, since in form.added.items() if version <= since}
    whole = absent | node
    values = {
        name: decode(whole[name], f"{key}.{name}", arrays, version) for name in form.attributes
    }
    try:
        return form.rebuild(**values)
    except ValueError as error:
        raise ValueError(f"in {key}, a {form.name}: {error}") from None
