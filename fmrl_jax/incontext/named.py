"""The world model that a name such as ``linear`` or ``dicl-s:gpt2`` stands for.

The functions at the end are the built-in entries of ``registry.WORLD_MODELS``.
"""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fmrl_jax.data import Schema
from fmrl_jax.dynamics.coordinates import action_size
from fmrl_jax.dynamics.networks import make_network
from fmrl_jax.errors import InputError
from fmrl_jax.extras import is_folder, located
from fmrl_jax.incontext.backtests import FEWEST_ROWS
from fmrl_jax.incontext.baselines import ContextLinear, ContextMean, Persistence
from fmrl_jax.incontext.dicl import DICL
from fmrl_jax.incontext.ensemble import ContextEnsemble
from fmrl_jax.incontext.kernel import ContextKernel
from fmrl_jax.incontext.series import TSFM, Hybrid
from fmrl_jax.incontext.settings import DiclSettings, InContextSettings, dicl_keywords
from fmrl_jax.interfaces import DynamicsNetwork, WorldModel
from fmrl_jax.pretrained import LanguageModel, SeriesModel, load_series_model
from fmrl_jax.pretrained.loaded import forget_if_changed
from fmrl_jax.registry import FUNCTIONS, WORLD_MODELS, Given, import_named, instantiate
from fmrl_jax.settings import make_settings

LANGUAGE = ("vicl", "dicl-s", "dicl-sa")
"""The kinds whose ID is a language model."""
SERIES = ("tsfm", "hybrid")
"""The kinds whose ID is a time-series model."""
OWN, FOLDER = "MODULE:NAME", "folder"
"""The kinds of the names that are not registered."""


@dataclass(frozen=True)
class ModelRequest:
    """What a world model is made for.

    The entry of ``fmrl_jax.register("world-model", name, entry)`` is a function that takes this
    and returns a ``WorldModel``, or raises ``InputError`` if it cannot serve. A model that needs
    none of it may be registered as the object, or as a class or function that takes no argument.

    Attributes:
        identifier: What follows the colon, if the registered name ends in one.
        schema: The names and kinds of the columns.
        context: The most rows that the model will be shown, or None if that is not known.
        horizon: The most steps that it will predict.
        network: The architecture, for a model that trains one.
        settings: The values of ``components``, ``transform``, ``digits`` and ``rollout``.
    """

    identifier: str
    schema: Schema
    context: int | None
    horizon: int
    network: str | DynamicsNetwork
    settings: DiclSettings


def make_world_model(
    name: str,
    schema: Schema,
    *,
    context: int | None = None,
    horizon: int = 1,
    network: str | DynamicsNetwork = "auto",
    allow_broken: bool = False,
    **settings: int | str | None,
) -> WorldModel:
    """Make the world model of a name, as the commands do.

    Args:
        name: ``persistence``, ``mean``, ``linear``, ``kernel`` or ``ensemble``; ``vicl:ID``,
            ``dicl-s:ID`` or ``dicl-sa:ID`` with a language model; ``tsfm:ID`` or ``hybrid:ID``
            with a time-series model; a registered name; or ``MODULE:NAME`` of an entry of your
            own (see ``ModelRequest``).
        schema: The columns of the rows that it will read, such as ``trajectories.schema``.
        context: The most rows that it will be shown. A model that cannot take them is refused.
        horizon: The most steps that it will predict.
        network: The architecture of ``ensemble``.
        allow_broken: Accept a language model whose logits are not finite. It forecasts NaN.
        **settings: ``components``, ``transform``, ``digits`` and ``rollout`` of a language model.

    Returns:
        The model, ready to forecast.

    Examples:
        >>> schema = Schema(observations=("x", "phase"), angles=("phase",))
        >>> make_world_model("linear", schema).angle_indices
        (1,)
    """
    kind = kind_of(name)
    if kind == FOLDER:
        raise InputError(f"{name} is a folder. Open its model with fmrl_jax.load.")
    identifier, dicl = identifier_of(name), make_settings(DiclSettings, settings)
    request = ModelRequest(identifier, schema, context, horizon, network, dicl)
    entry = _entry(name, kind)
    model = entry(request) if _takes_request(entry) else instantiate("model", entry, WorldModel)
    if not isinstance(model, WorldModel):
        raise InputError(f"{name} is not a world model: it has no method forecast.")
    forecaster = model.forecaster if isinstance(model, DICL) else None
    if isinstance(forecaster, LanguageModel) and not allow_broken:
        forecaster.require_finite()
    return model


def from_settings(
    name: str,
    settings: InContextSettings,
    schema: Schema,
    context: int,
    horizon: int,
    allow_broken: bool = False,
) -> WorldModel:
    """``make_world_model`` with the settings of a comparison, or of the estimate of a return."""
    options = {"network": settings.network, "allow_broken": allow_broken, **dicl_keywords(settings)}
    return make_world_model(name, schema, context=context, horizon=horizon, **options)


def refuse_idle_network(network: str | DynamicsNetwork | None, names: Iterable[str]) -> None:
    """Refuse a network if none of the named models would be told of it."""

    def reads_it(name: str) -> bool:
        kind = kind_of(name)
        return kind == "ensemble" or (not is_built_in(name) and _takes_request(_entry(name, kind)))

    if network not in ("auto", None) and not any(map(reads_it, names)):
        raise InputError(
            "`network` applies to the model ensemble, and to a run folder that holds a network of "
            "your own. Leave it out."
        )


def is_built_in(name: str) -> bool:
    """Whether a name stands for a folder or a model of this package, and not the user's code."""
    if (kind := kind_of(name)) in (OWN, FOLDER):
        return kind == FOLDER
    entry = _entry(name, kind)
    return inspect.isfunction(entry) and entry.__module__.startswith("fmrl_jax.")


def kind_of(name: str) -> str:
    """A registered name without its ID, ``OWN`` or ``FOLDER``. An unknown name is refused."""
    if isinstance(name, Given):
        return OWN
    prefix, colon, identifier = (part.strip() for part in name.partition(":"))
    for kind in (prefix, prefix.lower()):
        if not colon and kind in WORLD_MODELS:
            return kind
        if f"{kind}:" in WORLD_MODELS:
            if not identifier:
                raise InputError(f"{name} needs {_example_of(kind)}")
            return kind
    if is_folder(name):
        return FOLDER
    if colon and all(map(str.isidentifier, name.rpartition(":")[2].split("."))):
        return OWN
    raise InputError(f"{name} is neither a model nor a run folder. {_choices()}")


def identifier_of(name: str) -> str:
    """What follows the colon in a registered name, or nothing."""
    return "" if kind_of(name) in (OWN, FOLDER) else name.partition(":")[2].strip()


def _entry(name: str, kind: str) -> Any:
    if kind != OWN:
        return WORLD_MODELS[kind + ":" * (":" in name)]
    try:
        return import_named("model", name)
    except InputError as error:  # It may as well be a misspelt dicl-s:ID.
        reason = str(error).removeprefix("`model` ")
        raise InputError(
            f"{reason} It is neither a model nor a run folder. {_choices()}"
        ) from error


def _takes_request(entry: object) -> bool:
    if not callable(entry) or isinstance(entry, type | WorldModel):
        return False
    return any(one.default is one.empty for one in inspect.signature(entry).parameters.values())


def _choices() -> str:
    names = (name + "ID" * name.endswith(":") for name in WORLD_MODELS)
    return f"Choose from {', '.join(names)}."


def _example_of(kind: str) -> str:
    if kind in LANGUAGE:
        return f"a language model, as in {kind}:openai-community/gpt2"
    if kind in SERIES:
        return f"a time-series model, as in {kind}:amazon/chronos-2"
    return f"an ID, as in {kind}:ID"


def persistence(request: ModelRequest) -> WorldModel:
    return Persistence(**_columns(request.schema))


def mean(request: ModelRequest) -> WorldModel:
    return ContextMean(**_columns(request.schema))


def linear(request: ModelRequest) -> WorldModel:
    return ContextLinear(**_columns(request.schema))


def kernel(request: ModelRequest) -> WorldModel:
    return ContextKernel(**_columns(request.schema))


def ensemble(request: ModelRequest) -> WorldModel:
    if request.context is not None and request.context < FEWEST_ROWS:
        raise InputError(f"ensemble needs a `context` of {FEWEST_ROWS} or more to train on.")
    return ContextEnsemble(request.schema, make_network(request.network))


def vicl(request: ModelRequest) -> WorldModel:
    return DICL(_language_model(request), transform=None, **_columns(request.schema))


def dicl_s(request: ModelRequest) -> WorldModel:
    return _dicl("dicl-s", request, action_features=0)


def dicl_sa(request: ModelRequest) -> WorldModel:
    schema = request.schema
    if not schema.actions:
        raise InputError(
            f"dicl-sa:{request.identifier} needs actions. Name them with `actions`, or use dicl-s."
        )
    return _dicl("dicl-sa", request, action_features=action_size(schema))


def tsfm(request: ModelRequest) -> WorldModel:
    return TSFM(_series_model(request.identifier), **_columns(request.schema))


def hybrid(request: ModelRequest) -> WorldModel:
    return Hybrid(_series_model(request.identifier), **_columns(request.schema))


def _columns(schema: Schema) -> dict[str, Any]:
    angles = tuple(schema.observations.index(angle) for angle in schema.angles)
    return {"angle_indices": angles, "num_actions": schema.num_actions}


def _dicl(kind: str, request: ModelRequest, action_features: int) -> DICL:
    schema, components = request.schema, request.settings.components
    features = len(schema.observations) + len(schema.angles) + action_features
    if (components or 1) > features:
        raise InputError(
            f"`components` is {components}, and {kind}:{request.identifier} has {features} "
            "features. Ask for no more than that."
        )
    return DICL(
        _language_model(request),
        transform=FUNCTIONS[request.settings.transform],
        components=components,
        use_actions=action_features > 0,
        **_columns(schema),
    )


def _language_model(request: ModelRequest) -> LanguageModel:
    forget_if_changed(name := located(request.identifier))
    model = LanguageModel(name, request.settings.digits, request.settings.rollout)
    model.check(request.context or 1, request.horizon)
    return model


def _series_model(identifier: str) -> SeriesModel:
    if (model := load_series_model(identifier)).needs_head:
        raise InputError(
            f"{identifier} was published without a head for forecasting, and only "
            "fmrl forecast trains one. Choose another model, such as amazon/chronos-2."
        )
    return model
