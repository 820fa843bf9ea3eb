"""Flows and maps, composed."""

from collections.abc import Callable, Sequence
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _checks
from ._base import AbstractFlow, Metric, join, joined_metric, split
from ._feature_map import FeatureMap


@final
class Chain(AbstractFlow):
    """Blocks that act one after another, and are fitted jointly: idea formation.

    A fit minimises Σ ν_k E_k/2 over the flows, plus Σ λ_k‖f_k‖² over the maps, plus the loss. Its
    `nu` is one number, or one for each flow.

    Args:
        blocks: Flows and `FeatureMap`s. Make each on the points that the one before it gives; in
            a fit, those follow the earlier blocks.
    """

    blocks: tuple[AbstractFlow, ...]

    def __init__(self, blocks: Sequence[AbstractFlow]) -> None:
        given = list(blocks) if isinstance(blocks, Sequence) else []
        if not given or not all(isinstance(block, AbstractFlow) for block in given):
            raise ValueError("Chain needs a list of flows and FeatureMaps, with at least one.")
        flat = [
            b for block in given for b in (block.blocks if isinstance(block, Chain) else [block])
        ]
        self.blocks = _checks.cast(tuple(flat), flat[0].points.dtype)
        for k, (first, second) in enumerate(zip(self.blocks, self.blocks[1:], strict=False)):
            gives = eqx.filter_eval_shape(lambda block: block._run()[0], first).shape
            if gives != second.points.shape:
                raise ValueError(
                    f"The dimensions do not meet: block {k} gives points of the shape {gives}, and "
                    f"block {k + 1} was made for {second.points.shape}. Make it on the points that "
                    f"block {k} gives, or put a FeatureMap between them."
                )

    @property
    def points(self) -> Array:
        return self.blocks[0].points

    @property
    def energy(self) -> Array:
        """The sum of the flows' energies."""
        return jnp.sum(_run(self)[1])

    def __call__(self, points: Any) -> Array:
        """Where the blocks take any points."""
        for block in self._connected():
            points = block(points)
        return points

    def inverse(self, points: Any) -> Array:
        """The points that the blocks take to these, if all are flows."""
        if any(isinstance(block, FeatureMap) for block in self.blocks):
            raise ValueError("A FeatureMap has no inverse. Invert the flows in chain.blocks.")
        for block in reversed(self._connected()):
            points = block.inverse(points)  # type: ignore[attr-defined]
        return points

    def _connected(self) -> tuple[AbstractFlow, ...]:
        """The blocks, with their points in place if any block's map depends on them."""
        return _rebound(self) if any(b._needs_points() for b in self.blocks[1:]) else self.blocks

    def _flows(self) -> list[int]:
        return [k for k, block in enumerate(self.blocks) if not isinstance(block, FeatureMap)]

    def _prices(self, nu: Array) -> list[Array]:
        """ν for each block. A map gets the mean, to fall back on."""
        each = dict(zip(self._flows(), jnp.broadcast_to(nu, len(self._flows())), strict=True))
        return [each.get(k, jnp.mean(nu)) for k in range(len(self.blocks))]

    def _through(self, nudges: Sequence[Any] | None = None) -> tuple[list[Any], Array, Array]:
        """The blocks on their true inputs, the end points, and each flow's energy."""
        blocks, energies, x = [], [], self.points
        for k, block in enumerate(self.blocks):
            blocks.append(block._on(x))
            x, energy = blocks[-1]._run()
            x = x if nudges is None else x + nudges[k]
            energies.append(energy)
        return blocks, x, jnp.stack(energies)[np.array(self._flows(), int)]

    def _run(self) -> tuple[Array, Array]:
        return self._through()[1:]

    def _each(self, change: Callable[[AbstractFlow], AbstractFlow]) -> "Chain":
        blocks = tuple(map(change, self.blocks))
        same = all(a is b for a, b in zip(blocks, self.blocks, strict=True))
        return self if same else self._replace(blocks=blocks)

    def _parameters(self) -> Array:
        return join([block._parameters() for block in self.blocks])

    def _with(self, parameters: Array) -> "Chain":
        pieces = iter(split(parameters, [block._parameters() for block in self.blocks]))
        return self._each(lambda block: block._with(next(pieces)))

    def _penalty(self) -> Any:
        return sum(block._penalty() for block in self.blocks)

    def _at_rest(self) -> Array:
        return join([block._at_rest() for block in self.blocks])

    def _metric(self, nu: Array) -> Metric:
        blocks = _rebound(self)
        metrics = [b._metric(price) for b, price in zip(blocks, self._prices(nu), strict=True)]
        return joined_metric(metrics, [block._parameters() for block in blocks])

    def _random_change(self, rng: np.random.Generator) -> Array:
        return join([block._random_change(rng) for block in _rebound(self)])

    def _approximation(self, level: int) -> "Chain | None":
        if all(block._approximation(level) is None for block in self.blocks):
            return None
        return self._each(lambda block: block._finest(level))

    def _exact(self) -> "Chain":
        return self._each(lambda block: block._exact())

    def _settled(self, level: int, loss: Callable[[Array], Array], nu: Array) -> "Chain":
        priced = tuple(bool(price > 0) for price in self._prices(nu))
        return self._replace(blocks=_with_momenta(self, level, loss, nu, priced))

    def _warn_before_fitting(self) -> None:
        for block in self.blocks:
            block._warn_before_fitting()

    def _warn_after_fitting(self) -> None:
        for block in self.blocks:
            block._warn_after_fitting()


_run = eqx.filter_jit(Chain._run)


@eqx.filter_jit
def _rebound(chain: Chain) -> tuple[AbstractFlow, ...]:
    return tuple(chain._through()[0])


@eqx.filter_jit
def _with_momenta(
    chain: Chain, level: int, loss: Callable[[Array], Array], nu: Array, priced: tuple[bool, ...]
) -> tuple[AbstractFlow, ...]:
    def objective(nudges: list[Array]) -> Array:
        _, end, energies = chain._finest(level)._through(nudges)
        return jnp.sum(nu * energies) / 2 + loss(end)

    blocks, end, _ = chain._through()
    outputs = [block.points for block in blocks[1:]] + [end]
    slopes = jax.grad(objective)([jnp.zeros_like(x) for x in outputs])
    return tuple(
        block._pulled(level, -slope / price) if has_price else block
        for block, slope, price, has_price in zip(
            blocks, slopes, chain._prices(nu), priced, strict=True
        )
    )
