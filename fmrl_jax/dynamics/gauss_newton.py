"""Training small networks by the Levenberg-Marquardt method, a damped Gauss-Newton."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from fmrl_jax.backend.batching import map_members, map_solves, solves_in_turn
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.capabilities import follows
from fmrl_jax.data.windows import Steps, Window
from fmrl_jax.dynamics.ensemble import Ensemble
from fmrl_jax.dynamics.learner import DEFAULTS, EnsembleLearner, EnsembleState, MemberState
from fmrl_jax.dynamics.loss import horizon_weights
from fmrl_jax.dynamics.member import Member, bind
from fmrl_jax.dynamics.networks.protocols import HasLinearPart, PredictiveNetwork
from fmrl_jax.dynamics.residuals import jacobian, residuals
from fmrl_jax.dynamics.training_data import TrainingData
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Hparams, Info, Params

MOST_WEIGHTS = 2000
"""A step takes time with the square of the weights, and its solve with their cube."""
DAMPINGS = np.array([0.1, 0.5, 3.0, 30.0], np.float32)
"""Each step tries these multiples of the last damping, which costs little beside the Jacobian."""
LINEAR_SHARE = 0.1
PRIOR_ROWS = 30_000
"""With this many training rows, the penalty on the squared weights is the loss times the decay."""
LONGEST_FREE_RUN = 2**15
LAGGARD = 4.0
"""A start is not kept if its validation error is this many times the best one's."""


@dataclass(frozen=True, kw_only=True)
class GaussNewtonLearner(EnsembleLearner):
    """An ``EnsembleLearner`` that takes second-order steps on the multi-step squared error.

    It needs some tens of steps, and suits deterministic networks of up to 2,000 weights. A batch
    is spread evenly over the data, and stays the same if it covers all of it. There is no
    ``learning_rate``. ``weight_decay`` is a prior, which counts for less the more rows there are
    and the smaller the loss is. Given ``decay_steps``, the first tenth of them train only the
    linear part of a network that has one. The best weights are chosen by the validation error,
    and by a free run through the training rows, which an unstable model fails.

    Attributes:
        restarts: How many starts are trained for each member. The best of all are kept.
    """

    restarts: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss != "mse" or self.precision != "float32":
            raise InputError(
                "Gauss-Newton minimises the squared error in float32. Leave out `loss` and "
                "`precision`, or choose another `optimiser`."
            )

    @property
    def starts(self) -> int:
        """How many networks are trained, of which ``members`` are kept."""
        return self.members * self.restarts

    @full_precision
    def step(
        self, state: EnsembleState, hparams: Hparams, data: TrainingData
    ) -> tuple[EnsembleState, Info]:
        """Take one step for each start, unless no damping that it tries lowers the loss.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's weights of the loss, and its decay.
            data: The training steps and the validation windows.

        Returns:
            The next state, and each start's ``loss`` and ``damping``.
        """
        hparams, coordinates = {**DEFAULTS, **hparams}, state.coordinates
        network, weights = bind(self.architecture, coordinates), hparams.get("weights")
        if weights is None:
            weights = horizon_weights(hparams["beta"], self.loss_horizon)

        def one(member: MemberState) -> tuple[MemberState, Info]:
            flat, unravel = ravel_pytree(member.params)
            windows, linear = self._batch(member, data.train), _linear(network, member.params)
            progress = member.count / hparams["decay_steps"] if "decay_steps" in hparams else 1.0

            def member_of(flat: Array) -> Member:
                return Member(network, coordinates, unravel(flat))

            errors, slopes = jacobian(member_of, flat, windows, weights)
            loss = errors @ errors
            # At its full strength from the start, the prior would keep the network at zero.
            prior = PRIOR_ROWS / len(data.train.first) * jnp.clip(2 * progress, 0, 1) ** 2
            penalty = hparams["weight_decay"] * prior * loss * ~linear
            free = linear | (progress >= LINEAR_SHARE * linear.any())
            curvature = (slopes.T @ slopes + jnp.diag(penalty)) * free * free[:, None]
            gradient = (errors @ slopes + penalty * flat) * free

            def objective(flat: Array) -> Array:
                errors = residuals(member_of(flat), windows, weights)
                return errors @ errors + penalty @ flat**2

            dampings = jnp.clip(member.optimiser * DAMPINGS, 1e-9, 1e6)
            trials = flat - solves_in_turn(_damped_steps)(curvature, gradient, dampings)
            found = jnp.nan_to_num(jax.vmap(objective)(trials), nan=jnp.inf)
            best = found.argmin()
            better = found[best] < loss + penalty @ flat**2
            member = member.replace(
                count=member.count + 1,
                params=unravel(jnp.where(better, trials[best], flat)),
                optimiser=jnp.where(better, dampings[best], 3 * dampings[-1]),
            )
            return member, {"loss": loss, "damping": member.optimiser}

        members, info = map_members(one, state.members)
        return state.replace(members=members), info

    def export(self, state: EnsembleState) -> Ensemble:
        """Take the ensemble out of a state.

        Args:
            state: From ``step`` or ``validate``.

        Returns:
            The best starts at their best validation, not calibrated yet. If too few come near the
            best one, those are repeated.
        """
        errors = state.members.best_error
        xp = errors.__array_namespace__()
        good = xp.sum(errors <= LAGGARD * errors.min())
        kept = xp.argsort(errors)[xp.arange(self.members) % good]
        model = super().export(state)
        return model.replace(params=jax.tree.map(lambda leaf: leaf[kept], model.params))

    def _optimiser_state(self, hparams: Hparams, params: Params) -> Array:
        """The damping."""
        if (count := sum(leaf.size for leaf in jax.tree.leaves(params))) > MOST_WEIGHTS:
            raise too_many_weights(count)
        return jnp.full((), 1e-2, jnp.float32)

    def _judged(self, error: Array, member: Member, steps: Steps) -> Array:
        count, past = len(steps.first), self.history - 1
        length = min(count, LONGEST_FREE_RUN)
        starts = steps.first[np.arange(4) * count // 4]
        starts = jnp.minimum(starts + past, (starts + steps.last[starts]) // 2)
        windows = steps.training_window(starts, self.history, length)
        terms = residuals(member, windows, jnp.full(length, 4 / windows.mask.sum()))
        return jnp.sqrt(error * jnp.maximum(error, terms @ terms))

    def _batch(self, member: MemberState, steps: Steps) -> Window:
        count = len(steps.first) if steps.count is None else steps.count
        covered = self.batch_size * self.loss_horizon >= len(steps.first)
        key = member.key if covered else jax.random.fold_in(member.key, member.count)
        places = np.arange(self.batch_size) + jax.random.uniform(key, (self.batch_size,))
        starts = jnp.minimum((places / self.batch_size * count).astype(int), count - 1)
        return steps.training_window(starts, self.history, self.loss_horizon)


def too_many_weights(count: int) -> InputError:
    return InputError(
        f"Gauss-Newton takes networks of up to {MOST_WEIGHTS:,} weights, and this one has "
        f"{count:,}. Give a smaller `hidden` or `order`, or another `optimiser`."
    )


def _linear(network: PredictiveNetwork, params: Params) -> np.ndarray:
    """Which of the weights, as one vector, belong to the network's linear part."""
    marks = jax.tree.map(lambda _: False, params)
    marks = network.linear_part(params) if follows(network, HasLinearPart) else marks
    return np.repeat(jax.tree.leaves(marks), [leaf.size for leaf in jax.tree.leaves(params)])


def _damped_steps(
    curvature: Float[Array, "weights weights"], gradient: Array, dampings: Float[Array, " trials"]
) -> Float[Array, "trials weights"]:
    # Halfway between Levenberg's damping and Marquardt's. Scaled so, float32 suffices; a
    # factorisation that fails gives NaN, and a greater damping wins.
    diagonal = jnp.diag(curvature)
    scale = jax.lax.rsqrt(diagonal + diagonal.mean() + 1e-30)
    solve = partial(jax.scipy.linalg.solve, b=scale * gradient, assume_a="pos")
    scaled = curvature * scale * scale[:, None]
    return scale * map_solves(lambda x: solve(scaled + x * jnp.eye(len(scale))), dampings)
