"""Fit one target after another for `register`, from coarse to fine."""

import argparse
import dataclasses
import sys
import warnings
from typing import Any

import numpy as np

from .. import FitResult, GeodesicFlow, fit, io
from .._errors import HamflowWarning
from .._progress import bar
from . import _inputs, _runtime
from ._choices import Choices, default_nu, make_loss
from ._inputs import Item

_COARSE_EVALUATIONS = 20
_ROUGH_TOL = 1e-3  # without correspondence, the last digits only slide points along the shape


class Fitter:
    """One flow, and losses of one size, so that all targets share their compilation."""

    def __init__(
        self,
        args: argparse.Namespace,
        source: Item,
        choices: Choices,
        dtype: str,
        targets: list[Item],
    ) -> None:
        self._args, self._source, self._choices, self._dtype = args, source, choices, dtype
        self._shows_fits = len(targets) == 1 or sys.stderr.isatty()  # a log has room for one bar
        self._points = max(len(target.points) for target in targets)
        self._cells = max(0 if target.cells is None else len(target.cells) for target in targets)

        def nu_for(width: float | None) -> float:
            tol = choices.loss_sums.tol
            return default_nu(choices.loss, source, choices.width, width, dtype, tol)

        self.nu = nu_for(choices.loss_width) if args.nu is None else args.nu
        affordable = args.max_evaluations >= 2 * _COARSE_EVALUATIONS * len(choices.blurs)
        self._coarse_stages = [(blur, nu_for(blur)) for blur in choices.blurs if affordable]
        control = choices.control_points
        self.flow = GeodesicFlow(
            _runtime.hamiltonian(args, choices.width, choices.coarse_width, choices.flow_sums.tol),
            source.points[_inputs.present(source)].astype(dtype),
            control_points=None if control is None else control.astype(dtype),
            steps=args.steps,
            solver=args.solver,
        )

    def fit(self, target: Item, name: str) -> FitResult[GeodesicFlow]:
        """The result, with the history of all stages."""
        args, choices = self._args, self._choices
        flow, earlier, interrupted = self.flow, np.zeros(0), False
        progress = bar(name, total=None, show=self._shows_fits, unit=" evaluations")

        def show(_: int, objective: float) -> None:
            progress.set_postfix_str(f"objective {objective:.6g}", refresh=False)
            progress.update()

        tol = args.tol or (None if choices.loss == "landmarks" else _ROUGH_TOL)
        options: dict[str, Any] = {"optimizer": args.optimizer, "tol": tol, "callback": show}
        with progress, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit", HamflowWarning)  # the caller reports it
            for blur, nu in self._coarse_stages:
                rough = fit(
                    flow,
                    self._loss(target, blur),
                    nu=nu,
                    max_evaluations=_COARSE_EVALUATIONS,
                    **options,
                )
                flow, earlier = rough.flow, np.r_[earlier, rough.history]
                if interrupted := rough.status == "interrupted":
                    break
            options["max_evaluations"] = 1 if interrupted else args.max_evaluations - len(earlier)
            options["restarts"] = 0 if interrupted else args.restarts
            loss = self._loss(target, choices.loss_width)
            result = fit(flow, loss, nu=self.nu, seed=args.seed, **options)
        if interrupted:
            result = dataclasses.replace(result, status="interrupted")
        return dataclasses.replace(result, history=np.r_[earlier, result.history])

    def _loss(self, target: Item, width: float | None) -> Any:
        """Targets are padded with what counts for nothing: missing points, or flat cells."""
        kind, points = self._choices.loss, target.points
        rows = [(0, self._points - len(points)), (0, 0)]
        if kind == "cloud":
            target = io.Shape(np.pad(points, rows, constant_values=np.nan))
        elif kind in ("varifold", "current") and target.cells is not None:
            cells = np.pad(target.cells, [(0, self._cells - len(target.cells)), (0, 0)])
            target = io.Shape(np.pad(points, rows, "edge"), cells)
        return make_loss(
            kind, self._source, target, width, self._dtype, self._choices.loss_sums.tol
        )
