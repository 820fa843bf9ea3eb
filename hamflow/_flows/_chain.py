"""Flows and maps, composed."""

import itertools
from collections.abc import Callable, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from .._base import checks
from .._base.saved import saved_as
from .._base.types import Points, Scalar
from .._data.shapes import PointsLike
from .._data.space import Space
from ._base import (
    AbstractDeformation,
    AbstractFlow,
    Level,
    Metric,
    Parameters,
    block_diagonal,
    call_or_raise,
    call_within_boxes,
    compiled_run,
)
from ._feature_map import FeatureMap
from ._precision import in_own_precision
from ._residual import (
    OVERFLOW,
    AbstractResidualNetwork,
    Imbalance,
    Mechanics,
    mechanics_from,
    slope_of,
)


@final
@saved_as("Chain", "blocks")
class Chain(AbstractFlow):
    """The composition of flows and feature maps, which are fitted jointly: idea formation.

    A fit minimises Σ ν_k E_k/2 over the flows, plus Σ λ_k‖f_k‖² over the maps, plus the loss. The
    fit's `nu` is a single number, or a list with a value for each flow.

    Args:
        blocks: Flows and `FeatureMap`s, in the order in which they act. Make each block on the
            output of the block before it. During a fit, its points follow that output.

    Examples:
        >>> import jax
        >>> x, tanh = np.linspace(-1, 1, 5)[:, None], hf.kernels.Activation("tanh")
        >>> lift = hf.FeatureMap(tanh, x, outputs=3, key=jax.random.key(0))
        >>> chain = hf.Chain([lift, hf.LayerFlow(hf.KernelHamiltonian(tanh), lift(x))])
        >>> chain(x).shape
        (5, 3)
    """

    blocks: tuple[AbstractFlow, ...]

    def __init__(self, blocks: Sequence[AbstractFlow]) -> None:
        given = list(blocks) if isinstance(blocks, Sequence) else []
        if not given or not all(isinstance(block, AbstractFlow) for block in given):
            raise ValueError("Chain needs a list of flows and FeatureMaps, with at least one.")
        flat = [
            b for block in given for b in (block.blocks if isinstance(block, Chain) else [block])
        ]
        _require_one_space(flat)
        dtype = flat[0].points.dtype
        self.blocks = tuple(b if b.points.dtype == dtype else checks.cast(b, dtype) for b in flat)
        for k, (first, second) in enumerate(zip(self.blocks, self.blocks[1:], strict=False)):
            gives = eqx.filter_eval_shape(lambda block: block.run()[0], first).shape
            if gives != second.points.shape:
                raise ValueError(
                    f"The dimensions do not meet: block {k} gives points of the shape {gives}, and "
                    f"block {k + 1} was made for {second.points.shape}. Make it on the points that "
                    f"block {k} gives, or put a FeatureMap between them."
                )

    @property
    def points(self) -> Points:
        """The points of the first block."""
        return self.blocks[0].points

    @property
    @in_own_precision
    def energy(self) -> Scalar:
        """The sum of the flows' energies."""
        return jnp.sum(call_within_boxes(compiled_run, self)[1])

    @in_own_precision
    def __call__(self, points: PointsLike, *, key: PRNGKeyArray | None = None) -> Points:
        """Take an array of points, or a single point, through all the blocks."""
        first, *rest = self._connected()
        z = first(points)
        for block in rest:
            z = block(z)
        return z

    @in_own_precision
    def inverse(self, points: PointsLike) -> Points:
        """Find the points that the chain takes to the given points. Every block must be a flow."""
        flows = [block for block in self._connected() if isinstance(block, AbstractDeformation)]
        if len(flows) < len(self.blocks):
            raise ValueError("A FeatureMap has no inverse. Invert the flows in chain.blocks.")
        z = flows[-1].inverse(points)
        for flow in reversed(flows[:-1]):
            z = flow.inverse(z)
        return z

    def with_points(self, points: PointsLike) -> "Chain":
        """Return the same map with new points. Each later block gets the previous output."""
        return self._with_blocks(call_within_boxes(_on_true_inputs, super().with_points(points)))

    def mechanics(
        self, loss: Callable[[Points], ArrayLike], *, nu: ArrayLike
    ) -> Mechanics["Chain", list[Array]]:
        """Find each network's momenta and energies, and how near the chain is to a minimum.

        The result is as that of `LayerFlow.mechanics`, but its `momenta`, `energies` and
        `hamiltonians` are lists, with an array for each flow. A flow's momenta are the gradient of
        all that follows it. The `stationarity` is the largest of any flow, or any map with a ridge.

        Args:
            loss: One of `hf.losses`, or any function of the images of the chain's points.
            nu: ν, which is greater than zero: one number, or one for each flow.
        """
        self.require_points("mechanics()")
        flows = [self.blocks[k] for k in self._flows()]
        if not flows or not all(isinstance(flow, AbstractResidualNetwork) for flow in flows):
            raise ValueError(
                "mechanics() needs a chain whose flows have layers. Make each a LayerFlow, as by "
                "to_layers, or a BlockFlow."
            )
        if np.shape(nu) not in [(), (len(flows),)]:
            raise ValueError(f"Give one nu, or one for each of the chain's {len(flows)} flows.")
        each = [checks.positive("nu", x) for x in (nu if np.ndim(nu) else [nu] * len(flows))]  # type: ignore[union-attr]
        end = call_or_raise(compiled_run, self, otherwise=OVERFLOW)[0]
        return _mechanics(self, slope_of(loss, end), jnp.stack(each).astype(end.dtype))

    def _known_space(self) -> Space | None:
        return self.blocks[0]._known_space()

    def _connected(self) -> tuple[AbstractFlow, ...]:
        """The blocks, each on its true input if any block's map depends on its points."""
        if any(block._depends_on_points() for block in self.blocks[1:]):
            return call_within_boxes(_on_true_inputs, self)
        return self.blocks

    def _flows(self) -> list[int]:
        """The indices of the blocks that have an energy."""
        return [k for k, block in enumerate(self.blocks) if not isinstance(block, FeatureMap)]

    def _nu_of_each(self, nu: Array) -> list[Scalar]:
        """ν for each block. A `FeatureMap` gets the mean, for its metric if it has no ridge."""
        each = dict(zip(self._flows(), jnp.broadcast_to(nu, len(self._flows())), strict=True))
        return [each.get(k, jnp.mean(nu)) for k in range(len(self.blocks))]

    def _through(
        self, nudges: Sequence[Points] | None = None
    ) -> tuple[list[AbstractFlow], Points, Array]:
        """Run the chain: the blocks on their true inputs, the end points, and each flow's energy.

        `nudges` are added to the blocks' outputs, so that a gradient can be taken at each output.
        """
        blocks, energies, x = [], [], self.points
        for k, block in enumerate(self.blocks):
            blocks.append(block.starting_from(x))
            x, energy = blocks[-1].run()
            x = x if nudges is None else x + nudges[k]
            energies.append(energy)
        return blocks, x, jnp.stack(energies)[np.array(self._flows(), int)]

    def run(self) -> tuple[Points, Array]:
        return self._through()[1:]

    def _with_blocks(self, blocks: Sequence[AbstractFlow]) -> "Chain":
        same = all(a is b for a, b in zip(blocks, self.blocks, strict=True))
        return self if same else self._with_fields(blocks=tuple(blocks))

    def parameters(self) -> list[Parameters]:
        return [block.parameters() for block in self.blocks]

    def with_parameters(self, parameters: list[Parameters]) -> "Chain":
        pairs = zip(self.blocks, parameters, strict=True)
        return self._with_blocks([block.with_parameters(own) for block, own in pairs])

    def starting_from(self, points: Points) -> "Chain":
        return self._with_blocks([self.blocks[0].starting_from(points), *self.blocks[1:]])

    def without_points(self) -> "Chain":
        return self._with_blocks([block.without_points() for block in self.blocks])

    def _reason_for_points(self) -> str | None:
        return next(filter(None, (block._reason_for_points() for block in self.blocks)), None)

    def step_sizes(self) -> list[Parameters]:
        return [block.step_sizes() for block in self._through()[0]]

    def penalty(self) -> Scalar | float:
        return sum(block.penalty() for block in self.blocks)

    def at_rest(self) -> list[Parameters]:
        return [block.at_rest() for block in self.blocks]

    def metric(self, nu: Array) -> Metric:
        pairs = zip(call_within_boxes(_on_true_inputs, self), self._nu_of_each(nu), strict=True)
        return block_diagonal([block.metric(own_nu) for block, own_nu in pairs])

    def random_change(self, rng: np.random.Generator) -> list[Parameters]:
        return [block.random_change(rng) for block in _on_true_inputs(self)]

    def levels(self) -> list[Level["Chain"]]:
        """Refine all the blocks together. A block that has no finer level stays at its last."""
        ladders = [
            [level.approximation for level in block.levels() if not level.is_draft]
            for block in self.blocks
        ]
        return [
            Level(self._with_blocks([ladder[min(k, len(ladder) - 1)] for ladder in ladders]))
            for k in range(max(map(len, ladders)))
        ]

    def exact(self) -> "Chain":
        return self._with_blocks([block.exact() for block in self.blocks])

    def at_minimum(self, searched: "Chain", loss: Callable[[Points], Scalar], nu: Array) -> "Chain":
        has_momenta = tuple(bool(own_nu > 0) for own_nu in self._nu_of_each(nu))
        return self._with_fields(blocks=_with_momenta(self, searched, loss, nu, has_momenta))

    def check_before_fitting(self) -> None:
        for block in self.blocks:
            block.check_before_fitting()

    def warn_after_fitting(self) -> None:
        for block in self.blocks:
            block.warn_after_fitting()


@eqx.filter_jit
def _on_true_inputs(chain: Chain) -> tuple[AbstractFlow, ...]:
    return tuple(chain._through()[0])


@eqx.filter_jit
def _with_momenta(
    chain: Chain,
    searched: Chain,
    loss: Callable[[Points], Scalar],
    nu: Array,
    has_momenta: tuple[bool, ...],
) -> tuple[AbstractFlow, ...]:
    """The blocks, with the momenta −(1/ν) ∂J/∂q that the objective gives at the end of each."""
    blocks, slopes = chain._through()[0], _slopes(searched, loss, nu)
    for k, own_nu in enumerate(chain._nu_of_each(nu)):
        if has_momenta[k]:
            coarse = searched.blocks[k].starting_from(blocks[k].points)
            blocks[k] = blocks[k]._with_end_momenta(coarse, -slopes[k] / own_nu)
    return tuple(blocks)


def _slopes(chain: Chain, loss: Callable[[Points], Scalar], nu: Array) -> list[Points]:
    """The gradient of the objective in each block's output."""

    def objective(nudges: list[Points]) -> Scalar:
        _, end, energies = chain._through(nudges)
        return jnp.sum(nu * energies) / 2 + loss(end)

    blocks, end, _ = chain._through()
    return jax.grad(objective)([jnp.zeros_like(x) for x in [*(b.points for b in blocks[1:]), end]])


@eqx.filter_jit
def _mechanics(chain: Chain, slope: Points, nu: Array) -> Mechanics[Chain, list[Array]]:
    """`slope` is the loss's gradient at the chain's end."""
    blocks, slopes = chain._through()[0], _slopes(chain, lambda end: jnp.sum(slope * end), nu)
    found, stationarities = [], []
    for k, (block, own_nu) in enumerate(zip(blocks, chain._nu_of_each(nu), strict=True)):
        if isinstance(block, AbstractResidualNetwork):
            found.append(mechanics_from(block, -slopes[k] / own_nu))
            blocks[k] = found[-1].flow
            stationarities.append(found[-1].stationarity)
        elif isinstance(block, FeatureMap):
            stationarities.append(_stationarity(block, slopes[k]))
    return Mechanics(
        chain._with_fields(blocks=tuple(blocks)),
        [each.momenta for each in found],
        [each.energies for each in found],
        [each.hamiltonians for each in found],
        jnp.max(jnp.stack(stationarities)),
    )


def _stationarity(block: FeatureMap, slope: Points) -> Scalar:
    """The objective's gradient in a map's weights, over that of its ridge; or 0 with no ridge."""
    pull = jax.grad(lambda a: jnp.sum(slope * block.with_parameters(a).run()[0]))(block.alpha)
    price = 2 * block.ridge * block.alpha
    gap = jnp.where(block.ridge > 0, jnp.sum((pull + price) ** 2), 0)
    return Imbalance(gap, jnp.sum(price**2)).stationarity()


def _require_one_space(blocks: Sequence[AbstractFlow]) -> None:
    """Refuse neighbours in different units or axes, since a chain converts nothing between them."""
    spaces = [block._known_space() for block in blocks]
    for k, (first, second) in enumerate(itertools.pairwise(spaces)):
        if first and second and (first.factor_to(second) != 1 or first.columns_for(second)):
            raise ValueError(
                f"Blocks {k} and {k + 1} were fitted in different units or orders of axes. Give "
                "shapes to each in turn with hf.apply, which converts them."
            )
