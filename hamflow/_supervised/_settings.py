"""The parameters of learning from a table."""

import dataclasses
from collections.abc import Callable

import optax
from jax import Array

from .. import kernels
from .._base.saved import saved_as


def _saved_optimizer(settings: "Settings") -> str:
    """One of optax's is saved as a word alone, since predictions do not need it."""
    return settings.optimizer if isinstance(settings.optimizer, str) else "optax"


def _saved_activation(settings: "Settings") -> str | Callable[[Array], Array]:
    """A function such as `jnp.tanh` is saved by its name."""
    given = settings.activation
    return given if isinstance(given, str) else kernels.Activation(given).activation


@saved_as(
    "Settings",
    *["layers", "activation", "features", "nu", "ridge", "standardize", "random_state", "kernel"],
    *["head_kernel", "nugget", "head_nugget", "loss", "optimizer", "max_evaluations", "tol"],
    *["batch_size", "epochs"],
    added={"batch_size": 3, "epochs": 3},
    overrides={"optimizer": _saved_optimizer, "activation": _saved_activation},
)
@dataclasses.dataclass(frozen=True)
class Settings:
    """The parameters of `FlowRegressor` and `FlowClassifier`, where each is explained."""

    layers: int | None = 4
    activation: str | Callable[[Array], Array] = "tanh"
    features: int = 256
    nu: float = 0.01
    ridge: float = 0.01
    standardize: bool = True
    random_state: int = 0
    kernel: kernels.AbstractKernel | None = None
    head_kernel: kernels.AbstractKernel | None = None
    nugget: float = 0.0
    head_nugget: float = 0.0
    loss: str = "ridge"
    optimizer: str | optax.GradientTransformation | optax.MultiSteps = "lbfgs"
    max_evaluations: int | None = None
    tol: float = 1e-4
    batch_size: int | None = None
    epochs: int | None = None

    @property
    def batch_optimizer(self) -> str | optax.GradientTransformation | optax.MultiSteps | None:
        """With mini-batches the default optimiser stands for Adam, which is None."""
        return None if self.optimizer == "lbfgs" else self.optimizer
