"""Learning a policy from demonstrations, with the defaults of ``fmrl imitate``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from fmrl_jax.agents.dqn import augmentation
from fmrl_jax.agents.recipe import OnlineRecipe, agent_defaults, agent_floats, agent_sizes
from fmrl_jax.agents.training import Setting, Setup, prepare, train_policy
from fmrl_jax.data import Trajectories
from fmrl_jax.envs.demonstrations import Demonstrations, load_demonstrations
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.spec import EnvSpec, one_choice, spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.imitation.learners import OfflineImitationLearner, OnlineImitationLearner
from fmrl_jax.imitation.settings import ImitationSettings
from fmrl_jax.interfaces import Env, Learner, Policy
from fmrl_jax.runs import Trainer
from fmrl_jax.settings import make_settings

OFFLINE_STEPS, ATARI_OFFLINE_STEPS = 3000, 10_000
SMALL_NETWORK = {"hidden": (256,), "learning_rate": 2e-3, "temperature": 0.1}
"""The defaults that go with Atari's small network."""
_ONLINE_SIZES = ("num_envs", "random_steps", "buffer_size", "updates")
_VALUE_RATES = ("actor_learning_rate", "discount", "target_rate", "temperature", "reward_penalty")
Demos: TypeAlias = Demonstrations | Trajectories | Mapping[str, Any]


def imitate(
    demonstrations: Demos,
    env: TaskLike,
    steps: int | None = None,
    seed: int = 0,
    *,
    trainer: Trainer | None = None,
    **settings: Setting,
) -> Policy:
    """Learn a policy from demonstrations, as ``fmrl imitate`` does. No reward is read.

    Args:
        demonstrations: Episodes with their actions: the arrays of ``collect_episodes``,
            ``Trajectories``, or what ``load_demonstrations`` gives.
        env: The task that they show, or whatever else ``make_env`` takes, such as its name.
        steps: Steps of the task, or updates for a method that takes none.
        seed: Of the weights, the episodes and the batches.
        trainer: With a folder, it adds checkpoints and a log.
        **settings: The command's other flags for the method, such as ``method="bc"``,
            ``offline=True`` or ``harmonic=True``.

    Returns:
        The policy that the command stores for this seed. IQ-Learn's is an ``IqPolicy``.

    Raises:
        DivergedError: If a loss became infinite or NaN.
    """
    env = make_env(env)
    recipe, demos = _read(demonstrations, env, steps, settings)
    return train_policy(recipe, env, demos.buffer, seed, trainer)


def prepare_imitator(
    demonstrations: Demos, env: TaskLike, steps: int | None = None, **settings: Setting
) -> Setup:
    """Make what ``imitate`` would train, for many seeds or a sweep of your own.

    Args:
        demonstrations: As for ``imitate``.
        env: The task, or its name.
        steps: Steps of the task, or updates for a method that takes none.
        **settings: As for ``imitate``.

    Returns:
        The learner, its hparams and its number of steps, with the demonstrations as ``data``.
    """
    env = make_env(env)
    recipe, demos = _read(demonstrations, env, steps, settings)
    return prepare(recipe, env, jax.device_put(demos.buffer))


@dataclass(frozen=True, kw_only=True)
class Imitation(ImitationSettings, OnlineRecipe):
    """The recipe of every method of imitation."""

    rate_names = ("learning_rate", *_VALUE_RATES)
    decays = scales_envs = True

    @property
    def name(self) -> str:
        return self.method

    @property
    def plays(self) -> bool:  # type: ignore[override]
        return self.method != "bc" and not self.offline

    def check_task(self, spec: EnvSpec, task: str) -> None:
        if not spec.action_names:
            raise InputError(f"{task} has no actions, so there is nothing to imitate.")
        if spec.num_actions is not None:
            one_choice(spec, "Imitation")
        if self.method == "sqil" and self.offline:
            raise InputError(
                'SQIL learns from its own steps. Leave out `offline`, or use `method="iq"`.'
            )

    def idle_settings(self, spec: EnvSpec) -> Mapping[str, Sequence[str]]:
        cloning, discrete = self.method == "bc", spec.num_actions is not None
        return {
            '`method="bc"`': (_ONLINE_SIZES + _VALUE_RATES) * cloning,
            "cloning of continuous actions": ("layer_norm",) * (cloning and not discrete),
            '`method="sqil"`': ("reward_penalty",) * (self.method == "sqil"),
            "`offline`": _ONLINE_SIZES * self.offline,
            "`offline` with discrete actions": ("target_rate",) * (self.offline and discrete),
            "discrete actions": ("actor_learning_rate",) * discrete,
            "a task that is not Atari's": ("atari_network",) * (spec.stack == 1),
        }

    def default_steps(self, spec: EnvSpec) -> int:
        if not self.plays:
            return ATARI_OFFLINE_STEPS if self._is_small(spec) else OFFLINE_STEPS
        return 10_000 if not spec.image_shape else 50_000 if spec.stack > 1 else 100_000

    def defaults(self, env: Env) -> dict[str, Any]:
        usual = super().defaults(env) | agent_defaults(spec := spec_of(env))
        usual["temperature"] = 0.5 if spec.image_shape else 0.1
        usual |= SMALL_NETWORK if self._is_small(spec) else {}
        return {k: v for k, v in usual.items() if self.plays or k not in _ONLINE_SIZES}

    def learner(self, env: Env) -> Learner:
        spec = spec_of(env)
        shared = agent_sizes(self) | self.pick("method")
        shared["atari_network"] = "small" if self._is_small(spec) else "dqn"
        shared["transform"] = augmentation(self, spec)
        if not self.plays:
            return OfflineImitationLearner(spec=spec, **shared)
        shared |= self.online_sizes(env) | self.pick("updates")
        return OnlineImitationLearner(env=env, **shared)

    def working_floats(self, spec: EnvSpec, episodes: int) -> int:
        return agent_floats(self, spec)

    def _is_small(self, spec: EnvSpec) -> bool:
        return spec.stack > 1 and self.atari_network != "dqn"


def _read(
    demos: Demos, env: Env, steps: int | None, settings: Mapping[str, Setting]
) -> tuple[Imitation, Demonstrations]:
    recipe = make_settings(Imitation, {"steps": steps, **settings}).for_task(env)
    if not isinstance(demos, Demonstrations):
        return recipe, load_demonstrations(demos, spec_of(env), episodes=recipe.episodes)
    if recipe.episodes not in (None, demos.episodes):
        raise InputError("These demonstrations are loaded. Give `episodes` to load_demonstrations.")
    return recipe, demos
