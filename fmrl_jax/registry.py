"""Names for networks, tasks, world models and what a folder may store.

A built-in entry is one line here, and its module is imported when the name is first used. Other
code adds names with ``register``. Nothing here imports JAX.
"""

import pkgutil
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Literal, Self

from fmrl_jax.errors import InputError, reason_of

PLUGINS = "fmrl_jax.plugins"
"""The entry point of installed packages: a module, or a function, that calls ``register``."""


class Registry(Mapping[str, Any]):
    """Things of one kind by name. An entry that is a text, ``MODULE:NAME``, is imported on use."""

    def __init__(self, entries: Mapping[str, str]) -> None:
        self._entries: dict[str, Any] = dict(entries)

    def __contains__(self, name: object) -> bool:
        if name not in self._entries:
            _load_plugins()
        return name in self._entries

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry

    def __iter__(self) -> Iterator[str]:
        _load_plugins()
        return iter(self._entries)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def add(self, name: str, entry: object) -> None:
        """Refuses a name that stands for something else, since folders may refer to it."""
        if name in self._entries and _address(self._entries[name]) != _address(entry):
            raise InputError(
                f"{name!r} is already the name of {_address(self._entries[name])}. Choose another."
            )
        self._entries[name] = entry

    def name_of(self, value: object) -> str | None:
        """The name of a class or function, found without importing any entry."""
        for name in self:
            entry = self._entries[name]
            named = isinstance(entry, str) and hasattr(value, "__qualname__")
            if entry is value or (named and entry == _address(value)):
                return name
        return None


NETWORKS = Registry(
    {
        "mlp": "fmrl_jax.dynamics.networks.mlp:MLP",
        "gru": "fmrl_jax.dynamics.networks.gru:GRU",
        "context": "fmrl_jax.dynamics.networks.context:ContextNetwork",
        "state-space": "fmrl_jax.dynamics.networks.state_space:StateSpace",
    }
)
"""A network of one of these classes is stored by its name and its fields."""
TASKS = Registry(
    {
        "cartpole-swingup": "fmrl_jax.envs.tasks.cartpole:CartpoleSwingup",
        "halfcheetah": "fmrl_jax.envs.tasks.halfcheetah:HalfCheetah",
        "hopper": "fmrl_jax.envs.tasks.hopper:Hopper",
        "walker2d": "fmrl_jax.envs.tasks.walker2d:Walker2d",
        "swimmer": "fmrl_jax.envs.tasks.swimmer:Swimmer",
        "pendulum": "fmrl_jax.envs.tasks.pendulum:Pendulum",
        "brax:": "fmrl_jax.envs.tasks.brax_task:BraxTask",
        "gym:": "fmrl_jax.envs.tasks.gym_task:GymTask",
        "minatar:": "fmrl_jax.envs.tasks.minatar:MinAtarTask",
        "atari:": "fmrl_jax.envs.tasks.atari:AtariTask",
        "playground:": "fmrl_jax.envs.tasks.playground:PlaygroundTask",
        "dmc:": "fmrl_jax.envs.tasks.dmc:DmcTask",
    }
)
"""A name that ends in a colon is that of a family, and what follows it picks the task."""
WORLD_MODELS = Registry(
    {
        "persistence": "fmrl_jax.incontext.named:persistence",
        "mean": "fmrl_jax.incontext.named:mean",
        "linear": "fmrl_jax.incontext.named:linear",
        "kernel": "fmrl_jax.incontext.named:kernel",
        "ensemble": "fmrl_jax.incontext.named:ensemble",
        "vicl:": "fmrl_jax.incontext.named:vicl",
        "dicl-s:": "fmrl_jax.incontext.named:dicl_s",
        "dicl-sa:": "fmrl_jax.incontext.named:dicl_sa",
        "tsfm:": "fmrl_jax.incontext.named:tsfm",
        "hybrid:": "fmrl_jax.incontext.named:hybrid",
    }
)
"""A name that ends in a colon is followed by that of a pretrained model."""
OBJECTIVES = Registry(
    dict.fromkeys(
        ("identity", "heuristic", "implicit"), "fmrl_jax.rewards.dynamics:RewardEnsembleLearner"
    )
)
"""The learners of ensembles for the values of ``loss`` that other methods bring."""
CLASSES = Registry(
    {
        "architecture": "fmrl_jax.dynamics.networks.mlp:MLP",
        "actor": "fmrl_jax.agents.policies:Actor",
        "actor-value": "fmrl_jax.agents.policies:ActorValue",
        "adapted": "fmrl_jax.adapters.forecaster:Adapted",
        "adapter": "fmrl_jax.adapters.adapter:Adapter",
        "calibration": "fmrl_jax.dynamics.calibration:Calibration",
        "calibrated": "fmrl_jax.dynamics.calibrated:Calibrated",
        "column": "fmrl_jax.transforms.features:Column",
        "context-kernel": "fmrl_jax.incontext.kernel:ContextKernel",
        "context-linear": "fmrl_jax.incontext.baselines:ContextLinear",
        "context-mean": "fmrl_jax.incontext.baselines:ContextMean",
        "context-mpc": "fmrl_jax.planning.context_mpc:ContextMPC",
        "coordinates": "fmrl_jax.dynamics.coordinates:Coordinates",
        "design": "fmrl_jax.adapters.adapter:Design",
        "dicl": "fmrl_jax.incontext.dicl:DICL",
        "encoder": "fmrl_jax.agents.networks:Encoder",
        "ensemble": "fmrl_jax.dynamics.ensemble:Ensemble",
        "env-spec": "fmrl_jax.envs.spec:EnvSpec",
        "error-paths": "fmrl_jax.adapters.calibration:ErrorPaths",
        "features": "fmrl_jax.transforms.features:Features",
        "filter-noise": "fmrl_jax.planning.observer:Noise",
        "filtered-actor": "fmrl_jax.agents.policies:FilteredActor",
        "guided-mpc": "fmrl_jax.planning.mpc:GuidedMPC",
        "host-family": "fmrl_jax.pretrained.series_loading:HostFamily",
        "hybrid": "fmrl_jax.incontext.series:Hybrid",
        "image-encoder": "fmrl_jax.agents.networks:ImageEncoder",
        "iq-policy": "fmrl_jax.imitation.policy:IqPolicy",
        "language-model": "fmrl_jax.pretrained.language_model:LanguageModel",
        "latent-model": "fmrl_jax.agents.latent_model:LatentModel",
        "latent-mpc": "fmrl_jax.agents.latent_policies:LatentMPC",
        "latent-prior": "fmrl_jax.agents.latent_policies:LatentPrior",
        "linear-family": "fmrl_jax.adapters.baselines:LinearFamily",
        "linear": "fmrl_jax.dynamics.baselines:Linear",
        "model-env": "fmrl_jax.dynamics.model_env:ModelEnv",
        "mpc": "fmrl_jax.planning.mpc:MPC",
        "network": "fmrl_jax.agents.networks:Network",
        "past": "fmrl_jax.data.windows:Past",
        "persistence": "fmrl_jax.incontext.baselines:Persistence",
        "planner": "fmrl_jax.planning.planners:NamedPlanner",
        "q-policy": "fmrl_jax.agents.policies:QPolicy",
        "row-policy": "fmrl_jax.rewards.policies:RowPolicy",
        "scaler": "fmrl_jax.transforms.scaling:Scaler",
        "schema": "fmrl_jax.data.trajectories:Schema",
        "series-forecaster": "fmrl_jax.adapters.forecaster:SeriesForecaster",
        "series-model": "fmrl_jax.pretrained.series_model:SeriesModel",
        "simulation": "fmrl_jax.dynamics.simulation:Simulation",
        "table-model": "fmrl_jax.rewards.policies:TableModel",
        "tracker": "fmrl_jax.planning.tracker:Tracker",
        "tsfm": "fmrl_jax.incontext.series:TSFM",
        "ttm": "fmrl_jax.pretrained.ttm:TinyTimeMixer",
    }
)
"""The dataclasses that a folder may name. These names and their fields are part of its format."""
FUNCTIONS = Registry(
    {
        "cartpole-reward": "fmrl_jax.envs.goals:cartpole_reward",
        "cem": "fmrl_jax.planning.planners:cem",
        "hopper-done": "fmrl_jax.envs.goals:hopper_done",
        "ica": "fmrl_jax.transforms.components:ICA.fit",
        "mppi": "fmrl_jax.planning.planners:mppi",
        "never-done": "fmrl_jax.envs.goals:never_done",
        "pca": "fmrl_jax.transforms.components:PCA.fit",
        "pendulum-reward": "fmrl_jax.envs.goals:pendulum_reward",
        "random-shooting": "fmrl_jax.planning.planners:random_shooting",
        "walker2d-done": "fmrl_jax.envs.goals:walker2d_done",
    }
)
"""The functions that a folder may name."""
_KINDS = {
    "network": NETWORKS,
    "task": TASKS,
    "world-model": WORLD_MODELS,
    "class": CLASSES,
    "function": FUNCTIONS,
}


def register(
    kind: Literal["network", "task", "world-model", "class", "function"], name: str, entry: object
) -> None:
    """Give a name to something of your own, so that commands and folders can refer to it.

    Args:
        kind: What it is. A ``class`` is a dataclass that ``save`` may store, and a ``function``
            one that a stored model may hold, such as a reward.
        name: The name. It must not stand for anything else yet.
        entry: The class, function or object, or ``MODULE:NAME`` to import it on first use.
    """
    if kind not in _KINDS:
        raise InputError(f"`kind` is {kind!r}. Choose from {', '.join(_KINDS)}.")
    _KINDS[kind].add(name, entry)


class Given(str):
    """The name of an object that a caller gave where a name was expected. It carries the object.

    Settings that hold one can be printed and stored like any others.
    """

    value: Any

    def __new__(cls, value: object) -> Self:
        name = super().__new__(cls, _address(value))
        name.value = value
        return name

    def __deepcopy__(self, memo: object) -> Self:
        return self


def import_named(argument: str, name: str | None) -> Any:
    """What ``module:name`` or ``path/file.py:name`` stands for. The current folder comes first.

    The name must come from the user, and never from a folder. ``argument`` is for the refusal.
    """
    if name is None or isinstance(name, Given):
        return name and name.value
    module, _, attribute = name.rpartition(":")
    folder = Path(module).parent if module.endswith(".py") else Path()
    sys.path.insert(0, place := str(folder.resolve()))
    try:
        return pkgutil.resolve_name(f"{Path(module).name.removesuffix('.py')}:{attribute}")
    except Exception as error:  # The user's module may raise anything.
        raise InputError(
            f"`{argument}` {name} cannot be imported ({reason_of(error, with_type=True)}). Write "
            "MODULE:NAME, such as mine:thing for what mine.py calls thing."
        ) from error
    finally:
        sys.path.remove(place)


def instantiate(argument: str, value: Any, protocol: type) -> Any:
    """The value if it follows the protocol, or what it makes when it is called with no argument."""
    if isinstance(value, type) or (callable(value) and not isinstance(value, protocol)):
        try:
            return value()
        except InputError:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"`{argument}` {_address(value)} failed when called with no argument "
                f"({reason_of(error, with_type=True)}). Name an object, or a class or function "
                "that makes one."
            ) from error
    return value


def _address(value: object) -> str:
    """``MODULE:NAME`` of a class or function, or of an object's class."""
    if isinstance(value, str):
        return value
    named: Any = value if hasattr(value, "__qualname__") else type(value)
    return f"{named.__module__}:{named.__qualname__}"


@cache
def _load_plugins() -> None:
    for point in metadata.entry_points(group=PLUGINS):
        try:
            if callable(plugin := point.load()):
                plugin()
        except Exception as error:  # One broken package must not stop every command.
            reason = reason_of(error, with_type=True)
            warnings.warn(f"The plugin {point.name} did not load ({reason}).", stacklevel=2)
