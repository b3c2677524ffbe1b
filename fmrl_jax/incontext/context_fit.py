"""A world model as a planner needs it: fitted once, and then asked about many plans."""

from typing import Protocol, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from fmrl_jax.backend.batching import solves_in_turn
from fmrl_jax.backend.precision import full_precision
from fmrl_jax.data.windows import Past
from fmrl_jax.incontext.base import Context, InContextModel, PlanPredictor
from fmrl_jax.interfaces import WorldModel
from fmrl_jax.pytrees import Node
from fmrl_jax.transforms.scaling import Scaler


@runtime_checkable
class MayIgnorePlans(Protocol):
    """A world model that says whether its forecasts depend on the future actions."""

    @property
    def follows_plans(self) -> bool: ...


def follows_plans(model: object) -> bool:
    """Whether a model's forecasts depend on the future actions. Unless it says so, they do."""
    return not isinstance(model, MayIgnorePlans) or bool(model.follows_plans)


class ContextFit(Node):
    """What an ``InContextModel`` has fitted to some experience. For other models it is empty.

    Checkpoints of ``train mpc`` hold these fields in this order.
    """

    feature_scaler: Scaler | None = None
    action_scaler: Scaler | None = None
    params: PyTree = None

    @classmethod
    @full_precision
    def fit(cls, model: WorldModel, experience: Past, horizon: int) -> "ContextFit":
        """Fit the model. In ``experience``, a row's mask says whether it led to the next row."""
        if not isinstance(model, InContextModel):
            return cls()
        rows, actions = model._features(experience.observations), experience.actions[:-1]
        scalers = Scaler.fit(rows), Scaler.fit(actions)
        standard = scalers[0].transform(rows), scalers[1].transform(actions)
        fit_in_turn = solves_in_turn(lambda model, *past: model._fit_context(*past, horizon))
        return cls(*scalers, fit_in_turn(model, *standard, experience.mask[:-1]))

    def predictor(
        self,
        model: WorldModel,
        key: PRNGKeyArray,
        past: Past,
        observation: Float[Array, " obs"],
        guess: Float[Array, "horizon act"],
    ) -> PlanPredictor:
        """A function from a plan near ``guess`` to the mean observations, in the user's units."""
        observations, actions, _ = past.context(observation)
        if not isinstance(model, InContextModel):
            sizes = {"horizon": len(guess), "num_samples": 1}
            return lambda plan: jnp.asarray(
                model.forecast(key, observations, jnp.vstack([actions, plan]), **sizes).mean
            )
        assert self.feature_scaler is not None
        assert self.action_scaler is not None
        scaler, standard = self.feature_scaler, self.action_scaler.transform
        rows = scaler.transform(model._features(observations))
        context = Context(rows, standard(actions), jnp.asarray(past.mask))
        predict = full_precision(model._predictor)(key, self.params, context, standard(guess))

        @full_precision
        def in_user_units(plan: Array) -> Array:
            return model._restore(scaler.inverse(predict(standard(plan))), observations)

        return in_user_units
