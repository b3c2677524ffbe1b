"""Proximal policy optimisation (Schulman et al. 2017), with whole iterations on the device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from fmrl_jax.agents.advantages import advantages
from fmrl_jax.agents.moments import Moments
from fmrl_jax.agents.networks import Network
from fmrl_jax.agents.online import OnlineLearner, OnlineState, action_bounds
from fmrl_jax.agents.policies import Actor, QPolicy
from fmrl_jax.agents.recipe import Recipe, is_small, step_size
from fmrl_jax.agents.settings import PpoSettings
from fmrl_jax.agents.squashing import from_unit, gaussian_of
from fmrl_jax.agents.starts import first_encoder, required_policy
from fmrl_jax.backend.default_sizes import scaled_envs
from fmrl_jax.capabilities import follows
from fmrl_jax.data.replay import Replay
from fmrl_jax.dynamics.fitted import HasSchema
from fmrl_jax.dynamics.model_env import ModelEnv
from fmrl_jax.envs.spec import EnvSpec, one_choice, spec_of
from fmrl_jax.envs.time_limit import episodic
from fmrl_jax.envs.traits import traits_of
from fmrl_jax.envs.wrapper import Wrapper
from fmrl_jax.errors import InputError
from fmrl_jax.interfaces import Dynamics, Env, Hparams, Info, Params, Policy, State, Transition
from fmrl_jax.pytrees import Node

DEFAULTS = {
    "learning_rate": 1e-3,
    "discount": 0.99,
    "gae_lambda": 0.95,
    "clip": 0.2,
    "entropy_bonus": 0.0,
}
FEWEST_ITERATIONS = 100
"""An accelerator's default leaves at least so many rollouts."""
MODEL_STARTS = 256


class PpoAgent(Node):
    actor: Network
    critic: Network
    """It gives values in the standard units of ``returns``."""
    optimiser: optax.OptState
    observations: Moments
    returns: Moments


class _Samples(NamedTuple):
    observation: Array
    action: Array
    log_probability: Array
    advantage: Array
    target: Array


@dataclass(frozen=True, kw_only=True, eq=False)
class PpoLearner(OnlineLearner):
    """The ``Learner`` of an ``Actor`` or, for a discrete action, of a ``QPolicy`` on logits.

    One step is a whole iteration: ``rollout_steps`` in each environment, and the updates on those.
    Its hparams, all optional, are ``learning_rate``, ``discount``, ``gae_lambda``, ``clip``,
    ``entropy_bonus`` and ``decay_steps``, over which many iterations the rate falls.
    """

    num_envs: int = 64
    rollout_steps: int = 32
    """Steps of each environment in an iteration."""
    hidden: tuple[int, ...] = (64, 64)
    """The sizes of the hidden layers of the actor and of the critic."""
    epochs: int = 4
    """Passes over an iteration's steps."""
    minibatches: int = 8
    """Updates in each pass. They must divide the iteration's steps evenly."""

    hparam_names = (*DEFAULTS, "decay_steps")

    def __post_init__(self) -> None:
        super().__post_init__()
        # The buffer holds one iteration, and no action is drawn uniformly.
        object.__setattr__(self, "buffer_size", self.num_envs * self.rollout_steps)
        object.__setattr__(self, "random_steps", 0)
        if self.buffer_size % self.minibatches:
            raise InputError(
                f"`minibatches` is {self.minibatches:,}, which does not divide the "
                f"{self.buffer_size:,} steps of `num_envs` times `rollout_steps`. Change one."
            )

    def step(self, state: OnlineState, hparams: Hparams, data: PyTree) -> tuple[OnlineState, Info]:
        """Roll the policy out in each environment, and improve it on those steps.

        Args:
            state: From ``init`` or from the step before.
            hparams: The run's rates.
            data: Not used.

        Returns:
            The next state, and the means of the ``reward``, the losses and the ``entropy``.
        """

        def act(state: OnlineState, keys: PRNGKeyArray) -> tuple[OnlineState, Info]:
            return self._act(keys, state, hparams, data, random=False)

        key, rollout_key, update_key = jax.random.split(state.key, 3)
        state, info = jax.lax.scan(
            act, state, jax.random.split(rollout_key, (self.rollout_steps, 3))
        )
        agent, losses = self._improve(update_key, state.agent, state.replay, DEFAULTS | {**hparams})
        return state.replace(key=key, agent=agent), jax.tree.map(jnp.mean, info | losses)

    def export(self, state: OnlineState) -> Policy:
        if self.spec.num_actions is not None:
            return QPolicy(state.agent.actor)
        return Actor(state.agent.actor, *action_bounds(self.spec))

    @property
    def _task(self) -> Env:
        return episodic(self.env) if self.spec.num_actions else _Squashing(episodic(self.env))

    def _new_agent(
        self, key: PRNGKeyArray, hparams: Hparams, data: PyTree, replay: Replay
    ) -> PpoAgent:
        spec, keys = self.spec, jax.random.split(key)
        encoder = first_encoder(spec, self.start)
        outputs = one_choice(spec, "PPO") if spec.num_actions else 2 * len(spec.action_names)
        actor = Network.create(keys[0], encoder, self.hidden, outputs)
        critic = Network.create(keys[1], encoder, self.hidden, 1)
        seen = Moments.blank(*encoder.shape)
        if isinstance(self.start, Actor | QPolicy):
            actor, seen = self.start.network, Moments.fixed(encoder)
        optimiser = _optimiser(0.0).init((actor.params, critic.params))
        return PpoAgent(actor, critic, optimiser, seen, Moments.blank())

    def _behaviour(self, agent: PpoAgent, hparams: Hparams) -> Policy:
        if self.spec.num_actions is not None:
            return QPolicy(agent.actor, temperature=1.0)
        return _Unsquashed(agent.actor)

    def _likelihood(
        self, actor: Network, observations: Array, actions: Array
    ) -> tuple[Array, Array]:
        """Each action's log-probability and each distribution's entropy, less constants."""
        outputs = actor.of_batch(observations)
        if self.spec.num_actions is not None:
            logs = jax.nn.log_softmax(outputs)
            taken = jax.nn.one_hot(actions[:, 0], actor.outputs)
            return jnp.sum(logs * taken, axis=1), -jnp.sum(jnp.exp(logs) * logs, axis=1)
        mean, log_std = jax.vmap(gaussian_of)(outputs)
        errors = (actions - mean) * jnp.exp(-log_std)
        return -jnp.sum(0.5 * errors**2 + log_std, axis=1), log_std.sum(axis=1)

    def _samples(
        self, agent: PpoAgent, steps: Transition, hparams: Hparams
    ) -> tuple[PpoAgent, _Samples]:
        """An iteration's steps as one batch, and the agent with their moments added."""
        flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)

        def values(observations: Array) -> Array:
            standard = agent.critic.of_batch(observations).reshape(steps.reward.shape)
            return agent.returns.mean + jnp.sqrt(agent.returns.variance) * standard

        now, rates = values(flat.observation), (hparams["discount"], hparams["gae_lambda"])
        gains = advantages(steps, now, values(flat.next_observation), *rates).ravel()
        returns = agent.returns.add(targets := now.ravel() + gains)
        samples = _Samples(
            flat.observation,
            flat.action,
            self._likelihood(agent.actor, flat.observation, flat.action)[0],
            (gains - gains.mean()) / (gains.std() + 1e-8),
            (targets - returns.mean) / (jnp.sqrt(returns.variance) + 1e-8),
        )
        seen = agent.observations.add(flat.observation)
        encoder = seen.standardising(agent.actor.encoder)  # type: ignore[arg-type]
        actor, critic = (one.replace(encoder=encoder) for one in (agent.actor, agent.critic))
        return PpoAgent(actor, critic, agent.optimiser, seen, returns), samples

    def _improve(
        self, key: PRNGKeyArray, agent: PpoAgent, replay: Replay, hparams: Hparams
    ) -> tuple[PpoAgent, Info]:
        agent, samples = self._samples(agent, replay.transitions, hparams)
        done = replay.written / self.rollout_steps - 1
        left = jnp.maximum(1 - done / hparams.get("decay_steps", jnp.inf), 0.01)
        optimiser = _optimiser(left * hparams["learning_rate"])

        def loss(params: Params, batch: _Samples) -> tuple[Array, Info]:
            actor, critic = (
                agent.actor.replace(params=params[0]),
                agent.critic.replace(params=params[1]),
            )
            found, entropy = self._likelihood(actor, batch.observation, batch.action)
            ratio = jnp.exp(jnp.minimum(found - batch.log_probability, 10))
            clipped = jnp.clip(ratio, 1 - hparams["clip"], 1 + hparams["clip"])
            gain = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage).mean()
            error = jnp.mean((critic.of_batch(batch.observation)[:, 0] - batch.target) ** 2)
            total = 0.5 * error - gain - hparams["entropy_bonus"] * entropy.mean()
            return total, {"actor_loss": -gain, "critic_loss": error, "entropy": entropy.mean()}

        def update(carry: tuple[Params, optax.OptState], rows: Array) -> tuple[Any, Info]:
            batch = jax.tree.map(lambda leaf: leaf[rows], samples)
            gradients, info = jax.grad(loss, has_aux=True)(carry[0], batch)
            changes, state = optimiser.update(gradients, carry[1])
            return (optax.apply_updates(carry[0], changes), state), info

        start = (agent.actor.params, agent.critic.params), agent.optimiser
        (params, state), info = jax.lax.scan(update, start, self._minibatch_rows(key))
        actor, critic = (
            agent.actor.replace(params=params[0]),
            agent.critic.replace(params=params[1]),
        )
        return agent.replace(actor=actor, critic=critic, optimiser=state), info

    def _minibatch_rows(self, key: PRNGKeyArray) -> Array:
        """``[updates, rows]``. Only the environments are shuffled: sorting all steps is slow."""
        shuffle = jax.vmap(lambda key: jax.random.permutation(key, self.num_envs))
        envs = shuffle(jax.random.split(key, self.epochs))
        rows = envs[..., None] + self.num_envs * jnp.arange(self.rollout_steps)
        return rows.reshape(self.epochs * self.minibatches, -1)


def _optimiser(rate: Array | float) -> optax.GradientTransformation:
    return optax.flatten(optax.chain(optax.clip_by_global_norm(0.5), optax.adam(rate, eps=1e-5)))


class _Unsquashed(Node):
    """Draws from an actor's Gaussian. The draw could not be recovered from a saturated action."""

    network: Network

    def reset(self, key: PRNGKeyArray) -> None:
        return None

    def act(self, key: PRNGKeyArray, memory: None, observation: Array) -> tuple[None, Array]:
        mean, log_std = gaussian_of(self.network(observation))
        return None, mean + jnp.exp(log_std) * jax.random.normal(key, mean.shape)


class _Squashing(Wrapper):
    """Squashes such a draw into the bounds as ``Actor`` does, and records the draw."""

    def reset(self, key: PRNGKeyArray) -> tuple[State, Array]:
        return self.env.reset(key)

    def step(self, key: PRNGKeyArray, state: State, action: Array) -> tuple[State, Transition]:
        applied = from_unit(jnp.tanh(action), *action_bounds(self.spec))
        state, row = self.env.step(key, state, applied)
        return state, replace(row, action=action)


@dataclass(frozen=True, kw_only=True)
class Ppo(PpoSettings, Recipe):
    """The recipe of ``ppo``."""

    rate_names = tuple(DEFAULTS)
    discrete_actions = None
    decays = plays = True

    @property
    def lanes(self) -> int:
        return self.num_envs or 1

    def steps_each(self, env: Env) -> int:
        return super().steps_each(env) * (self.rollout_steps or 1)

    def defaults(self, env: Env) -> dict[str, Any]:
        spec, slow = spec_of(env), traits_of(env).calls_host and self.model is None
        return {
            "steps": self.steps
            or (200_000 if slow else 1_000_000) * traits_of(env).steps_per_action,
            "num_envs": 16 if slow else 128,
            "rollout_steps": 64 if slow else 32,
            "hidden": (64, 64) if is_small(spec) else (128, 128),
        }

    def device_sizes(self, env: Env, usual: Mapping[str, Any]) -> dict[str, int]:
        rollout = (self.rollout_steps or usual["rollout_steps"]) * traits_of(env).steps_per_action
        slow = traits_of(env).calls_host and self.model is None
        most = 0 if slow else usual["steps"] / rollout / FEWEST_ITERATIONS
        return {"num_envs": scaled_envs(usual["num_envs"], most, factor=64)}

    def learner(self, env: Env) -> PpoLearner:
        if (each := self.steps_each(env)) > (self.steps or 0):
            raise InputError(
                f"`steps` is {self.steps:,}, and one iteration takes {each:,}. Raise it, or lower "
                "`num_envs` or `rollout_steps`."
            )
        sizes = self.pick("num_envs", "rollout_steps", "hidden", "epochs", "minibatches")
        kind: Any = QPolicy if spec_of(env).num_actions else Actor
        sizes["start"] = required_policy(self.init, kind, spec_of(env), self.name)
        return PpoLearner(env=env if self.model is None else _imagined(env, self.model), **sizes)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        rows = self.lanes * (self.rollout_steps or 0)
        return 4 * rows * (sum(self.hidden) + step_size(spec))


def _imagined(env: Env, model: object) -> ModelEnv:
    """The task with the model in place of its simulator. Only its starts and its goal are used."""
    if not isinstance(model, Dynamics):
        raise InputError(
            "`model` must advance one step at a time, as that of fit does. In Python, give what "
            "fmrl_jax.load returns."
        )
    traits, keys = traits_of(env), jax.random.split(jax.random.key(0), MODEL_STARTS)
    if traits.reward_fn is None and follows(model, HasSchema) and not model.schema.rewards:
        raise InputError("Neither the task nor `model` has a reward function. Give `reward_fn`.")
    starts = jax.jit(jax.vmap(env.reset))(keys)[1][:, None]
    goal = {"reward_fn": traits.reward_fn, "done_fn": traits.done_fn}
    return ModelEnv(model, starts, spec=spec_of(env), **goal)  # type: ignore[arg-type]
