"""Give a fit by shooting the adjoint's momenta, or say that it does not have them."""

import dataclasses
from typing import NamedTuple

from .._flows import GeodesicFlow
from . import _flat, _momenta
from ._result import FitResult

_MOST_UNASKED = 1000  # coordinates; for more, the polish can take far longer than the fit
_LONG = 1000  # evaluations, beside which the polish costs little
_FOUND = 1e-3  # stationarity

_NOT_SOUGHT = (
    "Its momenta make the deformation, but for so many points the adjoint's were not sought. "
    "For those, give polish=True."
)
_NOT_FOUND = (
    "Its momenta make the deformation, but the adjoint's, for which the theorems hold, could not "
    "be found. For those, lower tol, use float64, raise nu, or fit a LayerFlow or a ControlledFlow."
)


class Polished(NamedTuple):
    result: FitResult[GeodesicFlow]
    has_failed: bool = False


def polished(
    result: FitResult[GeodesicFlow], problem: _momenta.Shooting, *, tol: float, is_asked: bool
) -> Polished:
    """The result with the adjoint's momenta, if those give no higher objective.

    They are a stationary point, so finding them also ends a long search that had not converged.
    """

    def as_it_is(remark: str) -> FitResult[GeodesicFlow]:
        return dataclasses.replace(result, _remark=remark) if result.converged else result

    has_run_out = result.status == "max_evaluations" and (is_asked or result.evaluations >= _LONG)
    if not ((result.converged or has_run_out) and _momenta.has_condition(problem)):
        return Polished(result)
    if not is_asked and result.flow.momenta.size > _MOST_UNASKED:
        return Polished(as_it_is(_NOT_SOUGHT))
    try:
        shot = _momenta.adjoints(problem, goal=min(tol, _FOUND))
    except KeyboardInterrupt:
        return Polished(dataclasses.replace(result, status="interrupted"), has_failed=True)
    found = shot.evaluation
    highest = result.objective + tol * abs(result.objective) + float(found.noise)
    if not (shot.stationarity <= max(_FOUND, tol**0.5) and found.objective <= highest):
        return Polished(as_it_is(_NOT_FOUND), has_failed=True)
    flow = _flat.at(problem, shot.momenta).flow
    return Polished(
        dataclasses.replace(
            result,
            flow=flow,
            status="converged",
            points=found.end,
            objective=float(found.objective),
            energy=float(found.energy),
            loss=float(found.loss),
            _stationarity=shot.stationarity,
        )
    )
