"""What ``fmrl train`` takes for each algorithm. Nothing here imports JAX."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from tyro.conf import Positional, arg

from fmrl_jax.agents.settings import (
    DiclSacSettings,
    DqnSettings,
    MbpoSettings,
    MpcSettings,
    OfflineSettings,
    PetsSettings,
    PpoSettings,
    SacSettings,
    TdmpcSettings,
)
from fmrl_jax.agents.table import AGENTS
from fmrl_jax.commands.common.config import (
    ColumnConfig,
    GoalConfig,
    Out,
    Physics,
    Randomise,
    SweepConfig,
)
from fmrl_jax.errors import InputError


@dataclass(frozen=True)
class TrainConfig(SweepConfig, GoalConfig):
    """Learn a controller, by tdmpc, sac, ppo, dqn, pets, mbpo, mpc, offline or dicl-sac."""

    task: Annotated[Positional[str], arg(metavar="TASK")]
    """cartpole-swingup, halfcheetah, hopper, walker2d, swimmer, pendulum, brax:NAME, gym:ID,
    minatar:GAME, atari:GAME, dmc:DOMAIN-TASK, playground:NAME, an MJCF file, or MODULE:NAME of
    your own Env."""
    _: KW_ONLY
    steps: int | None = None
    """The length of training."""
    noise: float = 0.0
    """The task's observation noise, as a share of each dimension's range."""
    physics: Physics = "auto"
    """The engine of a MuJoCo task. auto takes mujoco, the C library, on a CPU where that is
    quicker, and otherwise mjx."""
    action_repeat: int = 1
    """Hold each action for this many steps of the simulator. `steps` counts the simulator's steps,
    and other settings count actions."""
    randomise: Randomise = ()
    """Randomise the task in each episode, such as mass=0.5,2. The range is a log-uniform factor on
    mass, damping, friction, armature, gear or gravity; pendulum has mass, length and gravity.
    mass:BODY scales one body, and mass:each draws a factor for every body. noise and offset take
    shares of each observation's range, and delay takes steps."""
    eval_every: int | None = None
    """Also evaluate the policy, without exploration, at this interval of `steps` and at the end."""
    eval_episodes: int | None = None
    """Episodes in each such evaluation (5). The final score uses others."""
    test_episodes: int = 10
    """Episodes of the final score, which training never saw."""
    seed: int = 0
    """The first seed of training."""
    seeds: int = 1
    """How many seeds to run side by side."""
    sweep: Annotated[tuple[str, ...], arg(metavar="NAME=V1,V2 [...]")] = ()
    """Try several values of other settings, such as learning_rate=0.01,0.003, or give a TOML file
    with a grid or a random search. Each combination runs with every seed."""
    out: Out = None
    """The run folder. The same command again resumes it, and adds any further seeds, swept values
    or steps. By default a new one under runs/."""
    checkpoint_every: Annotated[float, arg(metavar="SECONDS")] = 60.0
    """The longest time between checkpoints."""


@dataclass(frozen=True, kw_only=True)
class SacConfig(SacSettings, TrainConfig):
    __doc__ = SacSettings.__doc__


@dataclass(frozen=True, kw_only=True)
class TdmpcConfig(TdmpcSettings, TrainConfig):
    __doc__ = TdmpcSettings.__doc__


@dataclass(frozen=True, kw_only=True)
class PpoConfig(PpoSettings, TrainConfig):
    __doc__ = PpoSettings.__doc__

    model: Annotated[str | None, arg(metavar="RUN")] = None
    network: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """The network of `model`, if it is your own. A folder stores no code, so name it again."""


@dataclass(frozen=True, kw_only=True)
class DqnConfig(DqnSettings, TrainConfig):
    __doc__ = DqnSettings.__doc__


@dataclass(frozen=True, kw_only=True)
class PetsConfig(PetsSettings, TrainConfig):
    __doc__ = PetsSettings.__doc__


@dataclass(frozen=True, kw_only=True)
class MbpoConfig(MbpoSettings, TrainConfig):
    __doc__ = MbpoSettings.__doc__


@dataclass(frozen=True, kw_only=True)
class MpcConfig(MpcSettings, TrainConfig):
    __doc__ = MpcSettings.__doc__

    model: Annotated[str, arg(metavar="MODEL")] = MpcSettings.model
    network: Annotated[str | None, arg(metavar="MODULE:NAME")] = None
    """If `model` is a run folder with a network of your own, name that network again."""


@dataclass(frozen=True, kw_only=True)
class DiclSacConfig(DiclSacSettings, TrainConfig):
    __doc__ = DiclSacSettings.__doc__

    model: Annotated[str, arg(metavar="MODEL")] = DiclSacSettings.model


@dataclass(frozen=True)
class OfflineConfig(OfflineSettings, ColumnConfig, TrainConfig):
    __doc__ = OfflineSettings.__doc__

    task: Annotated[Positional[str], arg(metavar="TASK")] = ""
    """The task that gives the reward and the final score. Without one, the return is estimated in
    the learned model."""
    _: KW_ONLY
    data: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """The recordings to learn from, with their actions."""


class Algorithms(Mapping[str, type[TrainConfig]]):
    """The config of each agent in the table. One that is not given here is made from its recipe."""

    def __init__(self, configs: dict[str, type[TrainConfig]]) -> None:
        self._configs = configs

    def __getitem__(self, name: str) -> type[TrainConfig]:
        if name not in self._configs:
            recipe = AGENTS[name]
            # Under the recipe's name and module, it finds its flags' help in the recipe's source.
            namespace = {"__doc__": recipe.__doc__, "__module__": recipe.__module__}
            kind = type(recipe.__name__, (recipe, TrainConfig), namespace)
            self._configs[name] = dataclass(frozen=True)(kind)
        return self._configs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(AGENTS)

    def __len__(self) -> int:
        return len(AGENTS)

    def for_parsing(self, chosen: Collection[str]) -> dict[str, type]:
        """The configs, with only a docstring for an agent that would be imported in vain."""
        return {
            name: self[name]
            if name in chosen or name in self._configs
            else type(name, (), {"__doc__": AGENTS.summary(name)})
            for name in self
        }

    def name_of(self, config: TrainConfig) -> str:
        names: dict[type, str] = {kind: name for name, kind in self._configs.items()}
        for kind in type(config).__mro__:
            if kind in names:
                return names[kind]
        raise InputError("train takes the config of one algorithm, such as SacConfig.")


ALGORITHMS = Algorithms(
    {
        "tdmpc": TdmpcConfig,
        "sac": SacConfig,
        "ppo": PpoConfig,
        "dqn": DqnConfig,
        "pets": PetsConfig,
        "mbpo": MbpoConfig,
        "mpc": MpcConfig,
        "offline": OfflineConfig,
        "dicl-sac": DiclSacConfig,
    }
)
