"""The public logs of machines, with their official splits."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fmrl_jax.data import Trajectories, load_trajectories
from fmrl_jax.data.segments import take_rows


@dataclass(frozen=True)
class Machine:
    train: Trajectories
    tests: dict[str, Trajectories]
    context: int
    """The first rows of a test that a model may read. It is scored on the rest."""
    known: dict[str, Any] = field(default_factory=dict)
    """What an engineer would know, as settings of ``fit``."""


def _rows(data: Trajectories, start: int, stop: int | None = None) -> Trajectories:
    chosen = np.zeros(len(data.observations), bool)
    chosen[start:stop] = True
    return take_rows(data, chosen)


def silverbox(folder: Path) -> Machine:
    data = load_trajectories(folder / "SNLS80mV.mat", observations=["V2"], actions=["V1"])
    tests = {"multisine": _rows(data, 105_712, 127_400), "arrow": _rows(data, 100, 40_575)}
    return Machine(_rows(data, 40_650, 105_712), tests, 50)


def tanks(folder: Path) -> Machine:
    import pandas as pd

    table = pd.read_csv(folder / "cascaded_tanks.csv")
    train, test = (
        load_trajectories({"y": table[f"y{part}"], "u": table[f"u{part}"]}, actions=["u"])
        for part in ("Est", "Val")
    )
    return Machine(train, {"test": test}, 50, {"bounds": ("y=0,10",)})


def emps(folder: Path) -> Machine:
    train, test = (
        load_trajectories(folder / name, observations=["qm"], actions=["vir"])
        for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat")
    )
    return Machine(train, {"test": test}, 20, {"integrators": ("qm",)})


def reactor(folder: Path) -> Machine:
    columns: Any = {"observations": ["column_2", "column_3"], "actions": ["column_1"]}
    data = load_trajectories(folder / "cstr.dat", **columns)
    return Machine(_rows(data, 0, 5000), {"test": _rows(data, 5000)}, 50)


def building(folder: Path) -> Machine:
    actions = ["Aqara_supply", "temperature_2m (°C)", "global_tilted_irradiance (W/m²)"]
    data = load_trajectories(folder / "building.csv", observations=["Aqara_room"], actions=actions)
    edge = 2 * len(data.observations) // 3
    return Machine(_rows(data, 0, edge), {"test": _rows(data, edge)}, 50)


MACHINES: dict[str, Callable[[Path], Machine]] = {
    read.__name__: read for read in (silverbox, tanks, emps, reactor, building)
}
