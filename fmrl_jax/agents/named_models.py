"""The world model that the setting ``model`` names, in ``mpc`` and ``dicl-sac``."""

from collections.abc import Sequence

from fmrl_jax.envs.spec import schema_of
from fmrl_jax.incontext.named import LANGUAGE, make_world_model
from fmrl_jax.incontext.settings import DiclSettings, dicl_keywords
from fmrl_jax.interfaces import Env, WorldModel


def named_model(
    name: str, settings: DiclSettings, env: Env, context: int, horizon: int
) -> WorldModel:
    keywords = dicl_keywords(settings)
    return make_world_model(name, schema_of(env), context=context, horizon=horizon, **keywords)


def prefix_of(model: object) -> str:
    """What comes before the colon of a name. A model that is given as an object has none."""
    return model.partition(":")[0].strip().lower() if isinstance(model, str) else ""


def idle_language_settings(model: object, also: Sequence[str] = ()) -> dict[str, Sequence[str]]:
    """The settings of a language model that this model does not read, and ``also`` these."""
    kind = prefix_of(model)
    idle = ("components", "transform") * (kind not in ("dicl-s", "dicl-sa"))
    idle += (*also, *("digits", "rollout") * (kind not in LANGUAGE))
    return {f'`model="{model}"`' if isinstance(model, str) else "a model of your own": idle}
