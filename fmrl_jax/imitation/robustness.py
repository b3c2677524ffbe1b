"""What changes to its observations cost a policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float
from scipy.signal import lfilter

from fmrl_jax.agents.policies import QPolicy
from fmrl_jax.agents.returns import episode_returns
from fmrl_jax.agents.training import check_seed
from fmrl_jax.data.files.frames import images_at, picture
from fmrl_jax.envs.collection import collect_episodes, measure_range
from fmrl_jax.envs.make import TaskLike, make_env
from fmrl_jax.envs.spec import spec_of
from fmrl_jax.errors import InputError
from fmrl_jax.extras import located
from fmrl_jax.imitation.changes import IMAGE_CHANGES, Change, Disturbed, StaticPolicy
from fmrl_jax.imitation.policy import IqPolicy
from fmrl_jax.imitation.settings import RobustnessSettings
from fmrl_jax.interfaces import Env, Policy
from fmrl_jax.pretrained.vision import FeatureDistance, load_resnet
from fmrl_jax.settings import make_settings, refuse_idle
from fmrl_jax.transforms.frequencies import highest_frequency

STRENGTHS: dict[str, Sequence[float]] = {
    "brightness": (0.02, 0.05, 0.1, 0.25),
    "contrast": (0.1, 0.25, 0.5, 0.75),
    "blur": (0.35, 0.5, 1.0, 2.0),
    "shift": (0.25, 0.5, 1.0, 2.0),
    "rotation": (1.0, 2.5, 5.0, 10.0),
    "compression": (1.0, 3.0, 10.0, 30.0),
    "noise": (0.01, 0.02, 0.05, 0.1, 0.2),
}
PICTURES, VALUED_STEPS = 16, 4096
Played: TypeAlias = dict[str, np.ndarray]
Returns: TypeAlias = Float[np.ndarray, "..."] | float


def impact(clean: Returns, changed: Returns, random: Returns) -> Float[np.ndarray, "..."]:
    """The share of a policy's lead over random actions that a change costs.

    The paper divides by the clean return, which turns the sign where that is negative.

    Args:
        clean: The policy's return on unchanged observations.
        changed: Its return under the change.
        random: The return of random actions. Arrays of the three are broadcast together.

    Returns:
        0 for no loss and 1 for a fall to random actions; NaN where the policy has no lead.

    Examples:
        >>> float(impact(-5.0, -13.0, -21.0))
        0.5
    """
    return (clean - changed) / np.where(clean > random, clean - random, np.nan)


def measure_robustness(
    policy: Policy,
    env: TaskLike,
    seed: int = 0,
    *,
    discount: float | None = None,
    **settings: int | str | Sequence[int] | Sequence[str],
) -> dict[str, Any]:
    """Play a policy on changed observations, as ``fmrl robustness`` does.

    Images lose each frequency in turn and meet natural changes. Vectors get noise.

    Args:
        policy: Any policy for the task.
        env: The task, or whatever else ``make_env`` takes, such as its name.
        seed: Of the episodes, which start alike under every change.
        discount: The one that a ``QPolicy`` or ``IqPolicy`` was trained with. Given it, the metrics
            also have ``greatest_q`` and ``discounted_return``.
        **settings: ``episodes``, ``changes``, ``frequencies``, ``mask`` and ``vision_model``, as
            the command's flags.

    Returns:
        ``metrics`` has the clean ``return`` and the mean ``impact``. ``changes`` has a row for
        each ``change`` and ``strength``, with its ``return`` and ``impact``. ``random`` has the
        ``return`` of random actions.
    """
    check_seed(seed)
    study = Study(make_env(env), make_settings(RobustnessSettings, settings), seed)
    if jax.tree_util.all_leaves([policy]):
        policy = StaticPolicy(partial(policy.reset), partial(policy.act))
    changed = np.stack([study.returns_under(policy, trial) for trial in study.trials])
    return study.summarise(policy, changed, discount) | {"random": study.baseline()}


@dataclass(frozen=True)
class Trial:
    """One change at one strength."""

    name: str
    strength: float
    change: Change


class Study:
    """The trials that some settings ask for in a task, which any number of policies can take."""

    def __init__(
        self, env: Env, settings: RobustnessSettings, seed: int, task: str = "the task"
    ) -> None:
        if not spec_of(env).has_reward:
            raise InputError(f"{task} has no reward to lose. Give yours with `reward_fn`.")
        self.env, self.settings, self.seed = env, settings, seed
        self.trials = _trials(settings, env, task)
        self.pictures: list[np.ndarray] = []
        """Some of the first policy's images as they are, and then under each trial."""

    def returns_under(self, policy: Policy, trial: Trial) -> Float[np.ndarray, " episodes"]:
        return episode_returns(self._play(Disturbed(policy, trial.change)))

    def baseline(self) -> dict[str, float]:
        """The metrics of random actions."""
        return {"return": self._random_returns.mean(), "return_std": self._random_returns.std()}

    def summarise(
        self, policy: Policy, changed: Float[np.ndarray, "trials episodes"], discount: float | None
    ) -> dict[str, Any]:
        """The ``metrics`` and ``changes`` of a policy that earned these returns in the trials."""
        clean = episode_returns(played := self._play(policy))
        # The episodes are paired, so an impact's error is that of their differences.
        impacts = impact(clean.mean(), changed - clean + clean.mean(), self._random_returns.mean())
        errors = impacts.std(axis=1) / np.sqrt(len(clean) - 1 or np.nan)
        rows: list[dict[str, Any]] = [
            {"change": trial.name, "strength": trial.strength, "return": earned.mean()}
            | {"impact": lost.mean(), "impact_error": error}
            | {"paper_impact": 1 - earned.mean() / clean.mean() if clean.mean() > 0 else None}
            for trial, earned, lost, error in zip(
                self.trials, changed, impacts, errors, strict=True
            )
        ]
        if spec_of(self.env).image_shape:
            self.pictures = self.pictures or self._pictures(played)
            for row, distance in zip(rows, self._distances, strict=False):
                row["feature_distance"] = distance
        means = {
            f"impact_{name}": np.mean([row["impact"] for row in rows if row["change"] == name])
            for name in dict.fromkeys(trial.name for trial in self.trials)
        }
        metrics = {"return": clean.mean(), "return_std": clean.std(), "impact": impacts.mean()}
        return {"metrics": metrics | means | _values(policy, played, discount), "changes": rows}

    def _play(self, policy: Policy | None) -> Played:
        key = jax.random.key(self.seed)
        return collect_episodes(self.env, key, episodes=self.settings.episodes, policy=policy)

    def _pictures(self, played: Played) -> list[np.ndarray]:
        _, seen = _observations(played, PICTURES)
        apply = jax.jit(jax.vmap(lambda change, one: change(jax.random.key(0), one), (None, 0)))
        changed = (apply(trial.change, seen) for trial in self.trials)
        return [picture(images, spec_of(self.env).stack) for images in (seen, *changed)]

    @cached_property
    def _random_returns(self) -> np.ndarray:
        return episode_returns(self._play(None))

    @cached_property
    def _distances(self) -> list[float]:
        if self.settings.vision_model.lower() == "none":
            return []
        measure = jax.jit(jax.vmap(FeatureDistance(self.settings.vision_model)))
        return [float(measure(self.pictures[0], other).mean()) for other in self.pictures[1:]]


def _trials(settings: RobustnessSettings, env: Env, task: str) -> list[Trial]:
    spec = spec_of(env)
    known = IMAGE_CHANGES if spec.image_shape else ("noise",)
    names = {name.strip().lower() for name in settings.changes} or set(known)
    if unknown := names - set(known):
        raise InputError(f"{task} has no change {min(unknown)!r}. Choose from {', '.join(known)}.")
    if settings.frequencies and "frequency" not in names:
        raise InputError("`frequencies` applies to the change 'frequency' of images. Leave it out.")
    refuse_idle(settings, RobustnessSettings, {"vectors": ("mask",) * (not spec.image_shape)})
    if not spec.image_shape:
        extent = np.array(spec.observation_range or measure_range(env), np.float32)
        return [Trial("noise", x, Change(0, x * extent)) for x in STRENGTHS["noise"]]
    highest = highest_frequency(spec.image_shape, settings.mask)
    if not all(1 <= frequency <= highest for frequency in settings.frequencies):
        raise InputError(f"`frequencies` is out of range. These images have 1 to {highest}.")
    if settings.vision_model.lower() != "none":
        load_resnet(located(settings.vision_model))
    strengths = STRENGTHS | {"frequency": sorted({*settings.frequencies}) or range(1, highest + 1)}
    return [
        Trial(name, strength, Change(np.int32(kind), np.float32(strength), settings.mask))
        for kind, name in enumerate(known)
        for strength in strengths[name]
        if name in names
    ]


def _observations(played: Played, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Some rows, evenly spread, and their observations."""
    rows = np.linspace(0, len(played["rewards"]) - 1, count).astype(int)
    seen = played["observations"][rows]
    return rows, images_at(played["frames"], seen) if "frames" in played else seen


def _values(policy: Policy, played: Played, discount: float | None) -> dict[str, float]:
    """The mean greatest Q-value, and what those steps went on to earn. Cloning has no values."""
    if discount is None or not isinstance(policy, IqPolicy | QPolicy):
        return {}
    rows, seen = _observations(played, min(VALUED_STEPS, len(played["rewards"])))
    ends = np.flatnonzero(played["terminals"] | played["timeouts"])
    episodes = np.split(played["rewards"].astype(float), ends[:-1] + 1)
    earned = np.concatenate([lfilter([1], [1, -discount], x[::-1])[::-1] for x in episodes])
    values = jax.lax.map(policy.greatest_value, seen, batch_size=64)
    return {"greatest_q": float(np.mean(values)), "discounted_return": earned[rows].mean()}
