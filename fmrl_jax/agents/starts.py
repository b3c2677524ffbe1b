"""What an agent takes over from an earlier run: a model, a policy, or both."""

from typing import Any, Protocol, TypeVar

from fmrl_jax.agents.latent_policies import LatentMPC, LatentPrior
from fmrl_jax.agents.networks import Encoder
from fmrl_jax.agents.policies import Actor, FilteredActor, QPolicy
from fmrl_jax.capabilities import follows
from fmrl_jax.data.choices import counts_of
from fmrl_jax.dynamics import Ensemble
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.errors import InputError
from fmrl_jax.planning import MPC, GuidedMPC

Kind = TypeVar("Kind")


class WrapsPolicy(Protocol):
    """A policy around another, as those of ``offline`` and ``imitate`` are."""

    @property
    def policy(self) -> object: ...


def model_in(init: object) -> Ensemble | None:
    """A fitted ensemble, or the one that a policy plans in."""
    found = init.simulation.model if isinstance(init, MPC | GuidedMPC | FilteredActor) else init
    return found if isinstance(found, Ensemble) else None


def policy_in(init: object, kind: type[Kind], spec: EnvSpec) -> Kind | None:
    """The part of this kind in a policy, if it has one. One for another task is refused."""
    found: Any = init.policy if follows(init, WrapsPolicy) else init
    found = found.actor if isinstance(found, FilteredActor) else found
    found = found.prior if isinstance(found, LatentMPC) else found
    if not isinstance(found, kind) or not isinstance(found, Actor | QPolicy | LatentPrior):
        return None
    if isinstance(found, LatentPrior):
        sizes = found.model.scaling.shape, len(found.model.low)
    else:
        actions = found.network.outputs if isinstance(found, QPolicy) else len(found.low)
        sizes = found.network.encoder.shape, actions
    wanted = spec.observation_shape, sum(counts_of(spec.num_actions)) or len(spec.action_names)
    if sizes != wanted:
        raise InputError(
            f"The policy of `init` has observations of shape {sizes[0]} and {sizes[1]} actions, "
            f"and the task has {wanted[0]} and {wanted[1]}. Start from a run on a task of these "
            "sizes."
        )
    return found  # type: ignore[return-value]


def required_policy(init: object, kind: type[Kind], spec: EnvSpec, agent: str) -> Kind | None:
    """The same, for an agent that can take over nothing else. Without an ``init`` it is None."""
    if (found := policy_in(init, kind, spec)) is None and init is not None:
        raise unusable(init, agent)
    return found


def first_encoder(spec: EnvSpec, start: object) -> Encoder:
    """That of the policy which an agent starts from, whose angles may be others, or a new one."""
    if isinstance(start, Actor | QPolicy) and isinstance(start.network.encoder, Encoder):
        return start.network.encoder
    return Encoder.create(spec.observation_names, spec.angles)


def unusable(init: object, agent: str) -> InputError:
    return InputError(
        f"{agent} cannot start from the {type(init).__name__} of `init`. A model serves pets, mbpo "
        "and offline, an actor sac, mbpo, dicl-sac and ppo, and a run of dqn or tdmpc that agent. "
        "In Python, give what fmrl_jax.load returns."
    )
