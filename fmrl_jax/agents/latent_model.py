"""The networks of TD-MPC2 (Hansen, Su and Wang 2024), which never predict an observation.

Each method takes one example. Actions are scaled to ±1.
"""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from fmrl_jax.agents.networks import Encoder
from fmrl_jax.agents.online import action_bounds
from fmrl_jax.agents.squashing import squashed_draw, to_unit
from fmrl_jax.backend.batching import map_twins
from fmrl_jax.data.windows import Past
from fmrl_jax.envs.spec import EnvSpec
from fmrl_jax.interfaces import Params
from fmrl_jax.nets.mlp import MLP, layer_norm
from fmrl_jax.nets.two_hot import expected_value
from fmrl_jax.pytrees import Node

GROUP = 8
"""The latent state consists of groups of so many shares, each of which sums to one."""
ENCODER_WIDTH = 256


class LatentModel(Node):
    """An encoder, latent dynamics, a reward with terminations, critics and a policy prior."""

    scaling: Encoder
    low: Float[Array, " act"]
    high: Float[Array, " act"]
    params: Params
    """``dynamics`` and ``critics`` are tuples, with the weights of each member."""
    history: int = struct.field(pytree_node=False)
    terminates: bool = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        key: PRNGKeyArray,
        spec: EnvSpec,
        *,
        hidden: tuple[int, ...],
        latent: int,
        bins: int,
        members: int,
        critics: int,
        history: int,
        terminates: bool,
    ) -> "LatentModel":
        scaling = Encoder.create(spec.observation_names, spec.angles)
        model = cls(scaling, *action_bounds(spec), {}, history, terminates)
        (features,) = jax.eval_shape(model.features, model.no_past(), scaling.offset).shape
        keys, actions = iter(jax.random.split(key, 3 + members + critics)), len(model.low)

        def new(inputs: int, outputs: int, widths: tuple[int, ...] = hidden) -> Params:
            return _mlp(widths, outputs).init(next(keys), jnp.zeros(inputs))["params"]

        def new_latent(inputs: int, widths: tuple[int, ...] = hidden) -> Params:
            """With a head of zeros, all states would start as one."""
            params = _mlp((*widths, latent), 0).init(next(keys), jnp.zeros(inputs))["params"]
            layers = dict(params["layers"])
            return {"layers": layers | {"head": layers.pop(f"hidden_{len(widths)}")}}

        params = {
            "encoder": new_latent(features, (min(2 * hidden[0], ENCODER_WIDTH),)),
            "dynamics": tuple(new_latent(latent + actions) for _ in range(members)),
            "reward": new(latent + actions, bins + terminates),
            "critics": tuple(new(latent + actions, bins) for _ in range(critics)),
            "prior": new(latent, 2 * actions),
        }
        return model.replace(params=params)

    def no_past(self) -> Past | None:
        rows = self.history - 1
        return Past.blank(rows, len(self.scaling.offset), len(self.low)) if rows else None

    def features(self, past: Past | None, observation: Float[Array, " obs"]) -> Array:
        """The encoder's input for one example, from the task's units."""
        now = self.scaling(observation)
        if past is None:
            return now
        earlier = (
            jax.vmap(self.scaling)(past.observations),
            to_unit(past.actions, self.low, self.high),
        )
        # Before the start of an episode, the system is taken to have stood still.
        rows = jnp.where(past.mask[:, None], jnp.hstack(earlier), jnp.append(now, 0 * self.low))
        return jnp.append(now, rows)

    def encode(self, features: Array) -> Array:
        return _simplicial(_apply(self.params["encoder"], features))

    def step(self, dynamics: Params, latent: Array, action: Array) -> Array:
        """The next latent state by one member's weights."""
        return _simplicial(_apply(dynamics, _centred(latent), action))

    def outcome(self, latent: Array, action: Array) -> tuple[Array, Array]:
        """The logits of the reward, and the logit of a termination."""
        found = _apply(self.params["reward"], _centred(latent), action)
        return (found[:-1], found[-1]) if self.terminates else (found, found[0] - jnp.inf)

    def map_critics(self, read: Callable[[Array], Array], latent: Array, action: Array) -> Array:
        """What ``read`` makes of each critic's logits."""
        return map_twins(
            lambda one: read(_apply(one, _centred(latent), action)), self.params["critics"]
        )

    def values(self, latent: Array, action: Array) -> Float[Array, " critics"]:
        return self.map_critics(expected_value, latent, action)

    def draw(self, noise: Array | float, latent: Array) -> tuple[Array, Array]:
        """The prior's action for standard normal noise, and its log-density."""
        return squashed_draw(_apply(self.params["prior"], _centred(latent)), noise)

    def with_params(self, **parts: Params) -> "LatentModel":
        return self.replace(params=self.params | parts)

    def two_critics(self, key: PRNGKeyArray) -> "LatentModel":
        """The model with two of its critics, drawn at random."""
        if len(critics := self.params["critics"]) == 2:
            return self
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *critics)
        first, second = jax.random.choice(key, len(critics), (2,), replace=False)
        pair = (jax.tree.map(lambda x, at=at: x[at], stacked) for at in (first, second))
        return self.with_params(critics=tuple(pair))


def _mlp(hidden: tuple[int, ...], outputs: int) -> MLP:
    return MLP(hidden, outputs, "normed", skip=False)


def _apply(params: Params, *inputs: Array) -> Array:
    sizes = {name: len(layer["bias"]) for name, layer in params["layers"].items()}
    hidden = tuple(sizes[f"hidden_{index}"] for index in range(len(sizes) - 1))
    return cast(
        Array, _mlp(hidden, sizes["head"]).apply({"params": params}, jnp.concatenate(inputs))
    )


def _centred(latent: Array) -> Array:
    """Shares with a mean of 0 and a spread near 1. As they are, the action would outweigh them."""
    return GROUP * latent - 1


def _simplicial(x: Array) -> Array:
    """A layer norm, and then a softmax within each group. The norm keeps its powers finite."""
    powers = jnp.exp(layer_norm(x)).reshape(GROUP, -1)
    return (powers / sum(powers)).ravel()
