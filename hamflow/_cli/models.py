"""What the commands need to know of a saved model. Importing this module imports JAX."""

import math

from .. import kernels
from .._data.space import unit_in_words
from .._fitting import Model
from .._flows import AbstractFlow, Chain, ControlledFlow, GeodesicFlow, LayerFlow
from .._imaging.placement import model_space
from .._serialization import Saved
from .._supervised import Trained

KernelFlow = GeodesicFlow | ControlledFlow | LayerFlow
"""The flows that have a single Hamiltonian, as a `Chain` has not."""

_KernelWithWidth = (
    kernels.AbstractRadialKernel
    | kernels.DivergenceFree
    | kernels.LowRankGaussian
    | kernels.RandomFourier
)


def flow_of(saved: Saved) -> AbstractFlow | None:
    """The flow of a saved model, or None if the model is a head alone."""
    model = saved.model if isinstance(saved, Trained) else saved
    return model.flow if isinstance(model, Model) else model


def count_control_points(flow: AbstractFlow) -> int:
    """The number of points that carry the flow's momenta or weights."""
    return len(flow.control_points if isinstance(flow, GeodesicFlow) else flow.points)


def facts(saved: Saved) -> dict[str, object]:
    """The facts that `hamflow info` prints of a saved model."""
    model, flow = saved.model if isinstance(saved, Trained) else saved, flow_of(saved)
    found: dict[str, object] = {"type": "a head alone" if flow is None else type(flow).__name__}
    if isinstance(flow, Chain):
        found["blocks"] = [type(block).__name__ for block in flow.blocks]
    if isinstance(flow, KernelFlow):
        found |= _facts_of_flow(flow)
    if isinstance(model, Model):
        found["head"] = type(model.head.kernel).__name__
    if isinstance(saved, Trained):
        found |= {"inputs": saved.columns, "targets": saved.targets, "classes": saved.classes}
        found |= {"objective": saved.objective, "status": saved.status}
    return found


def _facts_of_flow(flow: KernelFlow) -> dict[str, object]:
    parts, space = kernels.terms_of(flow.H.kernel), model_space(flow)
    return {
        "kernel": " + ".join(type(part).__name__ for part in parts),
        "widths": [float(part.width) for part in parts if isinstance(part, _KernelWithWidth)],
        "nugget": float(flow.H.nugget),
        "dim": math.prod(flow.points.shape[1:]),
        "unit": None if space.unit is None else unit_in_words(space.unit),
        "axes": list(space.axes) or None,
        "control_points": count_control_points(flow),
        "steps": None if isinstance(flow, LayerFlow) else flow.steps,
        "layers": None if isinstance(flow, ControlledFlow) else flow.layers,
        "aligned": isinstance(flow, GeodesicFlow) and flow.alignment is not None,
        "energy": float(flow.energy),
        "distance": float(flow.length),
    }
