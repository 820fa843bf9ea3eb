"""The parameters of learning from a table."""

import dataclasses
from collections.abc import Callable
from typing import Any

import optax
from jax import Array

from .. import kernels
from .._base.saved import saved_as

_FIXED_PRICE = 0.01  # of the flow and of the head, as in the experiments of the paper


def _saved_optimizer(settings: "Settings") -> str | None:
    """An optax optimiser is code, which predictions do not need, so a file only names its kind."""
    return settings.optimizer if isinstance(settings.optimizer, str | None) else "optax"


def _rebuild(optimizer: str | None, **fields: Any) -> "Settings":
    """Older files hold the default optimiser as "lbfgs", even where mini-batches took Adam.

    None gives L-BFGS wherever "lbfgs" is allowed, so it can stand for that name in every file.
    """
    return Settings(optimizer=None if optimizer == "lbfgs" else optimizer, **fields)


def _saved_activation(settings: "Settings") -> str | Callable[[Array], Array]:
    """A function such as `jnp.tanh` is saved by its name."""
    given = settings.activation
    return given if isinstance(given, str) else kernels.Activation(given).activation


@saved_as(
    "Settings",
    *["layers", "activation", "features", "nu", "ridge", "standardize", "random_state", "kernel"],
    *["head_kernel", "nugget", "head_nugget", "loss", "optimizer", "max_evaluations", "tol"],
    *["batch_size", "epochs"],
    rebuild=_rebuild,
    added={"batch_size": 3, "epochs": 3},
    overrides={"optimizer": _saved_optimizer, "activation": _saved_activation},
)
@dataclasses.dataclass(frozen=True)
class Settings:
    """The parameters of `FlowRegressor` and `FlowClassifier`, whose docstring explains them."""

    layers: int | None = 4
    activation: str | Callable[[Array], Array] = "tanh"
    features: int = 256
    nu: float | None = None
    ridge: float | None = None
    standardize: bool = True
    random_state: int = 0
    kernel: kernels.AbstractKernel | None = None
    head_kernel: kernels.AbstractKernel | None = None
    nugget: float = 0.0
    head_nugget: float = 0.0
    loss: str = "ridge"
    optimizer: str | optax.GradientTransformation | optax.MultiSteps | None = None
    max_evaluations: int | None = None
    tol: float = 1e-4
    batch_size: int | None = None
    epochs: int | None = None

    def with_prices(self, nu: float | None = None, ridge: float | None = None) -> "Settings":
        """Fill in an open ν and ridge where no table chooses them: by these values, or by 0.01."""

        def first(*values: float | None) -> float:
            return next(value for value in (*values, _FIXED_PRICE) if value is not None)

        return dataclasses.replace(self, nu=first(self.nu, nu), ridge=first(self.ridge, ridge))
