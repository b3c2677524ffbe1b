"""A world model as a planner needs it: fitted once, and then asked about many plans."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from fmrl_jax.data.windows import Past
from fmrl_jax.incontext.base import InContextModel, Outlook
from fmrl_jax.interfaces import WorldModel
from fmrl_jax.transforms.scaling import Scaler


class Primed(struct.PyTreeNode):
    """What an ``InContextModel`` has learned of some experience. Other models learn nothing.

    In that experience, a row's mask says whether its action led to the next row.
    """

    features: Any = None
    actions: Any = None
    lesson: Any = None

    @classmethod
    def of(cls, model: WorldModel, experience: Past, horizon: int) -> "Primed":
        if not isinstance(model, InContextModel):
            return cls()
        rows, actions = model._features(experience.observations), experience.actions[:-1]
        scalers = Scaler.fit(rows), Scaler.fit(actions)
        standard = scalers[0].transform(rows), scalers[1].transform(actions)
        # A CPU shares a batch of large factorisations among the threads that run programs, and
        # waits for them. Two devices that do so at once wait for ever. So fits take turns.
        learn = jax.custom_batching.sequential_vmap(
            lambda model, *past: model._learn(*past, horizon)
        )
        with jax.default_matmul_precision("highest"):
            return cls(*scalers, learn(model, *standard, experience.mask[:-1]))

    def outlook(
        self, model: WorldModel, key: PRNGKeyArray, past: Past, observation: Array, guess: Array
    ) -> Outlook:
        """The mean observations under plans near ``guess``, in the user's units."""
        observations, actions, _ = past.context(observation)
        if not isinstance(model, InContextModel):
            sizes = {"horizon": len(guess), "num_samples": 1}
            return lambda plan: jnp.asarray(
                model.forecast(key, observations, jnp.vstack([actions, plan]), **sizes).mean
            )
        rows, standard = (
            self.features.transform(model._features(observations)),
            self.actions.transform,
        )
        with jax.default_matmul_precision("highest"):
            path = model._outlook(
                key, self.lesson, rows, standard(actions), past.mask, standard(guess)
            )

        @jax.default_matmul_precision("highest")
        def restored(plan: Array) -> Array:
            return model._restore(self.features.inverse(path(standard(plan))), observations)

        return restored
